package s3server

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
)

// Faults say how a Proxy misbehaves. The zero value passes everything on.
type Faults struct {
	// RejectChecksums refuses the optional checksum headers and trailers of
	// newer AWS SDKs, as many S3-compatible servers do.
	RejectChecksums bool
	// RejectConditions answers 501 to If-None-Match.
	RejectConditions bool
	// RefuseDeletes answers 403 to every DELETE.
	RefuseDeletes bool
	// Status, such as 403 or 503, is the answer to every request.
	Status int
	// Hang holds each request until its client gives up, or the faults change.
	Hang bool
	// BytesPerSecond throttles each body, in both directions.
	BytesPerSecond int
	// Intercept, if set, handles each request that the other faults let through.
	Intercept func(w http.ResponseWriter, r *http.Request, server http.Handler)
}

// Proxy stands in front of a Server.
type Proxy struct {
	URL string

	server http.Handler

	mu       sync.Mutex
	faults   Faults
	changed  chan struct{}
	requests map[string]int
}

// Proxy starts one on loopback, until the test ends.
func (s *Server) Proxy(t testing.TB) *Proxy {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	need.NoError(t, err)
	return s.ProxyOn(t, l)
}

// ProxyOn starts one on a listener, such as one in a test's network namespace.
func (s *Server) ProxyOn(t testing.TB, l net.Listener) *Proxy {
	t.Helper()
	target, err := url.Parse(s.URL)
	if err != nil {
		t.Fatal(err)
	}
	quiet, transport := log.New(io.Discard, "", 0), &http.Transport{DisableCompression: true}
	p := &Proxy{URL: "http://" + l.Addr().String(), changed: make(chan struct{}), requests: map[string]int{}}
	p.server = &httputil.ReverseProxy{
		Transport: transport, ErrorLog: quiet, FlushInterval: -1,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Host = r.In.Host // It is signed.
		},
	}
	front := &http.Server{Handler: http.HandlerFunc(p.serve), ErrorLog: quiet}
	go func() { _ = front.Serve(l) }()
	t.Cleanup(func() {
		_ = front.Close()
		p.Set(Faults{Status: http.StatusServiceUnavailable})
		transport.CloseIdleConnections()
	})
	return p
}

// Set replaces the faults.
func (p *Proxy) Set(f Faults) {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.changed)
	p.faults, p.changed = f, make(chan struct{})
}

// Requests counts those that arrived with an HTTP method, refused ones included.
func (p *Proxy) Requests(method string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requests[method]
}

// admit returns the faults that apply to r, once it is no longer held.
func (p *Proxy) admit(r *http.Request) Faults {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests[r.Method]++
	for p.faults.Hang && r.Context().Err() == nil {
		changed := p.changed
		p.mu.Unlock()
		select {
		case <-changed:
		case <-r.Context().Done():
		}
		p.mu.Lock()
	}
	return p.faults
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	f := p.admit(r)
	if f.BytesPerSecond > 0 {
		r.Body = slowBody{r.Body, pace{r.Context(), f.BytesPerSecond}}
		w = slowReply{w, pace{r.Context(), f.BytesPerSecond}}
	}
	switch {
	case r.Context().Err() != nil:
	case f.Status == http.StatusForbidden, f.RefuseDeletes && r.Method == http.MethodDelete:
		refuse(w, r, http.StatusForbidden, "AccessDenied")
	case f.Status != 0:
		refuse(w, r, f.Status, strings.ReplaceAll(http.StatusText(f.Status), " ", ""))
	case f.RejectChecksums && hasOptionalChecksum(r.Header):
		refuse(w, r, http.StatusBadRequest, "InvalidArgument")
	case f.RejectConditions && r.Header.Get("If-None-Match") != "":
		refuse(w, r, http.StatusNotImplemented, "NotImplemented")
	case f.Intercept != nil:
		f.Intercept(w, r, p.server)
	default:
		p.server.ServeHTTP(w, r)
	}
}

func hasOptionalChecksum(h http.Header) bool {
	for name := range h {
		if strings.HasPrefix(name, "X-Amz-Checksum-") || name == "X-Amz-Sdk-Checksum-Algorithm" || name == "X-Amz-Trailer" {
			return true
		}
	}
	return strings.Contains(h.Get("Content-Encoding"), "aws-chunked")
}

func refuse(w http.ResponseWriter, r *http.Request, status int, code string) {
	_, _ = io.Copy(io.Discard, r.Body) // Else the client may see a reset, and not this answer.
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>Refused by the test proxy</Message></Error>", code)
}

type pace struct {
	ctx            context.Context
	bytesPerSecond int
}

func (p pace) after(n int) {
	_ = wait.For(p.ctx, time.Duration(n)*time.Second/time.Duration(p.bytesPerSecond))
}

type slowBody struct {
	io.ReadCloser
	pace
}

func (b slowBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.after(n)
	return n, err
}

type slowReply struct {
	http.ResponseWriter
	pace
}

func (w slowReply) Write(p []byte) (int, error) {
	w.after(len(p))
	return w.ResponseWriter.Write(p)
}

func (w slowReply) Unwrap() http.ResponseWriter { return w.ResponseWriter }
