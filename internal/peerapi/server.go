package peerapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
	"unicode"

	"k8s.io/klog/v2"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/wait"
)

const (
	routePrefix  = "/v1/"
	errorTrailer = "Stream-Error"
	// Escaping can triple a text, and Go reads at most 4 KiB of trailers.
	maxTrailerText = 1000
)

// Handle answers POST /v1/<route> with f, whose context ends when the caller
// gives up. Call it before Serve.
func Handle[Req, Resp any](t *Transport, route string, f func(context.Context, Req) (Resp, error)) {
	handle(t, route, func(ctx context.Context, out *reply, req Req) error {
		resp, err := f(ctx, req)
		if err != nil {
			return err
		}
		body, err := json.Marshal(resp)
		if err != nil {
			return fmt.Errorf("encoding the reply: %w", err)
		}
		if len(body) > maxReply {
			return fmt.Errorf("the reply is larger than the limit of %d bytes", maxReply)
		}
		out.w.Header().Set("Content-Type", "application/json")
		_, err = out.Write(body)
		return err
	})
}

// HandleStream is Handle for a reply of any size. It closes what f returns.
func HandleStream[Req any](t *Transport, route string, f func(context.Context, Req) (io.ReadCloser, error)) {
	handle(t, route, func(ctx context.Context, out *reply, req Req) error {
		source, err := f(ctx, req)
		if err != nil {
			return err
		}
		// Closing also frees a Read that blocks after the caller has gone.
		closeSource := sync.OnceFunc(func() { wait.LogPanic(ctx, func() { _ = source.Close() }) })
		defer closeSource()
		defer context.AfterFunc(ctx, closeSource)()
		out.w.Header().Set("Content-Type", "application/octet-stream")
		out.w.Header().Set("Trailer", errorTrailer)
		out.limit, out.stream = t.timeouts.idle, true
		if _, err := out.Write(nil); err != nil {
			return err
		}
		_, err = io.Copy(out, source)
		return err
	})
}

func handle[Req any](t *Transport, route string, answer func(context.Context, *reply, Req) error) {
	t.routes.HandleFunc("POST "+routePrefix+route, func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		out := &reply{w: w, limit: t.timeouts.request}
		defer out.extend() // For what net/http sends after we return.
		req, err := decode[Req](r.Body, r.ContentLength, maxRequest)
		if err != nil {
			w.Header().Set("Connection", "close")
			status := http.StatusBadRequest
			if errors.Is(err, fsutil.ErrTooLarge) {
				status = http.StatusRequestEntityTooLarge
			}
			out.fail(status, fmt.Errorf("reading the request: %w", err))
			return
		}
		c := ctx.Value(connKey{}).(*conn)
		c.busy.Store(true)
		defer c.busy.Store(false)
		if failure := wait.Contain(func() error { err = answer(ctx, out, req); return nil }); failure != nil {
			klog.FromContext(ctx).Error(failure, "A peer's call failed", "route", route)
			headline, _, _ := strings.Cut(failure.Error(), "\n") // The stack stays in our log.
			err = errors.New(headline)
		}
		if err != nil {
			out.fail(http.StatusInternalServerError, err)
		}
	})
}

// decode reads one JSON message. Its length is -1 if not declared.
func decode[T any](r io.Reader, length, limit int64) (value T, err error) {
	if length > limit {
		return value, fmt.Errorf("it is %w of %d bytes", fsutil.ErrTooLarge, limit)
	}
	data, err := fsutil.ReadAll(r, "it", limit)
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(data, &value)
	return value, err
}

// reply gives each write its own deadline, so that a handler may take minutes
// but a caller that stops reading is dropped.
type reply struct {
	w             http.ResponseWriter
	limit         time.Duration
	stream, begun bool
}

func (r *reply) extend() {
	_ = http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(r.limit))
}

func (r *reply) Write(p []byte) (int, error) {
	r.begun = true
	r.extend()
	n, err := r.w.Write(p)
	if err == nil && r.stream {
		err = http.NewResponseController(r.w).Flush()
	}
	return n, err
}

func (r *reply) fail(status int, err error) {
	text := clip(err.Error())
	if r.begun {
		r.w.Header().Set(errorTrailer, url.QueryEscape("the stream broke off: "+text[:min(len(text), maxTrailerText)]))
		return
	}
	r.extend()
	http.Error(r.w, text, status)
}

// clip makes outside text one short line.
func clip(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text[:min(len(text), maxErrorText)]))
}

type connKey struct{}

// httpServer counts its connections, and so its handlers, in serving.
func (t *Transport) httpServer(ctx context.Context, serving *sync.WaitGroup) *http.Server {
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if time.Since(r.Context().Value(connKey{}).(*conn).born) > t.timeouts.age {
				w.Header().Set("Connection", "close")
			}
			t.routes.ServeHTTP(w, r)
		}),
		DisableGeneralOptionsHandler: true, // It would bypass the check of age.

		ReadTimeout:    t.timeouts.request,
		WriteTimeout:   t.timeouts.request, // Until a reply extends it.
		IdleTimeout:    t.timeouts.idle,
		MaxHeaderBytes: maxHeader,
		ErrorLog:       log.New(io.Discard, "", 0),
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, c)
		},
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				serving.Add(1)
			case http.StateClosed:
				serving.Done()
			}
		},
	}
}

// callListener hands admitted connections to net/http.
type callListener struct {
	ctx context.Context
	t   *Transport
}

func (l *callListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.t.calls:
		return c, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *callListener) Close() error   { return nil }
func (l *callListener) Addr() net.Addr { return l.t.listener.Addr() }
