// Package rest is how a store without an SDK talks HTTP: retries, limits on silence, and errors that show no secret.
package rest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const (
	// Timeout is the usual limit of a Client.
	Timeout = 30 * time.Second

	tries = 4
	// maxPause bounds a Retry-After, since our callers come back by themselves.
	maxPause = 5 * time.Second
	// smallBody is the most that a request may carry and still be bounded as a whole.
	smallBody = 64 << 10
)

// Client sends requests that are safe to repeat. It honours the proxy variables, and follows no redirect.
type Client struct {
	HTTP *http.Client
	// Limit bounds each try of a small request, and the wait for a download's start.
	Limit   time.Duration
	Backoff wait.Backoff
	// Patience is how long a Patient request is repeated, if the usual tries take less.
	Patience time.Duration
	// Authorize, if set, signs each try. The secret that it returns is taken out of refusals.
	Authorize func(*http.Request) (secret string, err error)
	// Rejected, if set, hears of a 401 so that it can drop a token. The request is then repeated once.
	Rejected func()
}

// NewClient makes a client whose transfers fail once nothing has moved for the limit. TLS may be nil.
func NewClient(limit time.Duration, tls *tls.Config) *Client {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tls, MaxIdleConnsPerHost: 4}
	WatchTransport(transport, limit)
	return &Client{
		HTTP: &http.Client{
			Transport: transport,
			// A token travels in a header that Go would pass on to wherever a redirect led.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		Limit: limit, Patience: 30 * time.Second, Backoff: wait.Backoff{Min: 100 * time.Millisecond, Max: time.Second},
	}
}

// Request is sent anew on each try.
type Request struct {
	Method, URL string
	Header      http.Header
	Body        []byte
	// Stream, if set, replaces Body. It cannot be read twice, so the request gets one try.
	Stream io.Reader
	// Patient marks a part of a large upload, whose failure would waste all the other parts.
	Patient bool
}

// Reply is a success that was read whole.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// Do makes a request, and repeats it after a passing failure. A status outside 2xx is a *Refusal.
func (c *Client) Do(ctx context.Context, r Request) (Reply, error) {
	return retry(ctx, c, r, func(resp *http.Response, _ *time.Timer, release func()) (Reply, error) {
		defer release()
		body, err := fsutil.ReadAll(resp.Body, "the answer", store.MaxReply)
		return Reply{resp.StatusCode, resp.Header, body}, err
	})
}

// reader takes over a success. It must call release when it is done with the body.
type reader[T any] func(resp *http.Response, limit *time.Timer, release func()) (T, error)

func retry[T any](ctx context.Context, c *Client, r Request, read reader[T]) (T, error) {
	backoff, renewed := c.Backoff, false
	deadline := time.Now()
	if r.Patient {
		deadline = deadline.Add(c.Patience)
		backoff.Max *= 4 // Each try sends megabytes to a server that is struggling.
	}
	for try := 1; ; try++ {
		reply, err := attempt(ctx, c, r, read)
		_, again := errors.AsType[*Unreachable](err)
		pause := backoff.Next()
		if refusal, ok := err.(*Refusal); ok { //nolint:errorlint // A wrapped one is of the login, which made its own tries.
			refusal.Repeated, again = try > 1, refusal.passing()
			seconds, _ := strconv.Atoi(refusal.Header.Get("Retry-After"))
			pause = max(pause, min(time.Duration(seconds)*time.Second, maxPause))
			if refusal.Status == http.StatusUnauthorized && c.Rejected != nil && !renewed {
				c.Rejected()
				again, renewed = true, true
			}
		} else if login, ok := errors.AsType[loginError](err); ok {
			return reply, login.error
		}
		if !again || try >= tries && !time.Now().Before(deadline) || r.Stream != nil {
			return reply, err
		}
		if ended := wait.For(ctx, pause); ended != nil {
			return reply, fmt.Errorf("%w (%w)", err, ended)
		}
	}
}

// loginError hides what is inside it from the choice of whether to try again.
type loginError struct{ error }

func attempt[T any](parent context.Context, c *Client, r Request, read reader[T]) (reply T, err error) {
	if err := parent.Err(); err != nil {
		return reply, err
	}
	req, err := http.NewRequestWithContext(parent, r.Method, r.URL, cmp.Or[io.Reader](r.Stream, bytes.NewReader(r.Body)))
	if err != nil {
		return reply, errors.New("the request's URL is malformed") // The URL may hold a signature.
	}
	maps.Copy(req.Header, r.Header.Clone())
	var secret string
	if c.Authorize != nil {
		if secret, err = c.Authorize(req); err != nil {
			return reply, loginError{err}
		}
	}
	ctx, cancel := context.WithCancel(parent)
	limit := time.AfterFunc(c.Limit, cancel)
	defer limit.Stop()
	if len(r.Body) > smallBody || r.Stream != nil {
		limit.Stop()
	}
	resp, err := c.HTTP.Do(req.WithContext(ctx))
	if err != nil {
		defer cancel()
		return reply, unreachable(parent, err)
	}
	release := func() {
		_ = resp.Body.Close() // Closing what was only read loses nothing.
		cancel()
	}
	if resp.StatusCode/100 != 2 {
		defer release()
		body, _ := io.ReadAll(io.LimitReader(resp.Body, smallBody)) // The status stands without it.
		if secret != "" {
			body = bytes.ReplaceAll(body, []byte(secret), []byte("[secret]"))
		}
		return reply, &Refusal{Reply: Reply{resp.StatusCode, resp.Header, body}}
	}
	if reply, err = read(resp, limit, release); errors.Is(err, fsutil.ErrTooLarge) {
		err = fmt.Errorf("%w: check the store's endpoint", err) // Another try would get the same.
	} else if err != nil {
		err = unreachable(parent, err)
	}
	return reply, err
}

// unreachable leaves out the URL, which may hold a signature.
func unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, os.ErrDeadlineExceeded):
		err = errSilent
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = errLost
	}
	return &Unreachable{err}
}
