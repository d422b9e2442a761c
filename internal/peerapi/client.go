package peerapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"time"

	"etcd-manager/internal/fsutil"
)

// RemoteError is a peer's own answer that a call failed. After any other error
// the call may or may not have been carried out.
type RemoteError struct{ Text string }

func (e *RemoteError) Error() string { return e.Text }

// Call sends req to a peer, at most once, and waits for as long as the context
// allows and the peer's machine lives.
func Call[Req, Resp any](ctx context.Context, t *Transport, to netip.AddrPort, route string, req Req) (value Resp, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.closed, cancel)()
	resp, err := post(ctx, t, to, route, req)
	if err != nil {
		return value, fmt.Errorf("calling %s on %s: %w", route, to, err)
	}
	defer resp.Body.Close()
	if value, err = decode[Resp](resp.Body, resp.ContentLength, maxReply); err != nil {
		return value, fmt.Errorf("reading the reply to %s from %s: %w", route, to, err)
	}
	return value, nil
}

var errStalled = errors.New("the peer sent nothing for too long")

// Stream is Call for a reply of any size. A reply that was cut short ends in an
// error, never in io.EOF.
func Stream[Req any](ctx context.Context, t *Transport, to netip.AddrPort, route string, req Req) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.closed, func() { cancel(net.ErrClosed) })
	s := &stream{
		idle:    t.timeouts.idle,
		stalled: time.AfterFunc(t.timeouts.idle, func() { cancel(errStalled) }),
		release: func() { stop(); cancel(nil) },
	}
	defer s.stalled.Stop()
	var err error
	if s.resp, err = post(ctx, t, to, route, req); err != nil { //nolint:bodyclose // Closed with the stream.
		s.release()
		return nil, fmt.Errorf("calling %s on %s: %w", route, to, err)
	}
	return s, nil
}

type stream struct {
	resp    *http.Response
	idle    time.Duration
	stalled *time.Timer // Runs only while we wait for the peer.
	release func()
}

func (s *stream) Read(p []byte) (int, error) {
	s.stalled.Reset(s.idle)
	defer s.stalled.Stop()
	n, err := s.resp.Body.Read(p)
	if errors.Is(err, io.EOF) {
		if escaped := s.resp.Trailer.Get(errorTrailer); escaped != "" {
			text, _ := url.QueryUnescape(escaped)
			err = &RemoteError{clip(text)}
		}
	}
	return n, err
}

func (s *stream) Close() error {
	s.release()
	return s.resp.Body.Close()
}

// post returns only a successful response.
func post[Req any](ctx context.Context, t *Transport, to netip.AddrPort, route string, req Req) (*http.Response, error) {
	if t.closed.Err() != nil {
		return nil, net.ErrClosed
	}
	body, err := json.Marshal(req)
	if err != nil {
		return nil, fmt.Errorf("encoding the request: %w", err)
	}
	if len(body) > maxRequest {
		return nil, fmt.Errorf("the request is %w of %d bytes", fsutil.ErrTooLarge, maxRequest)
	}
	target := url.URL{Scheme: "http", Host: to.String(), Path: routePrefix + route} // TLS is added by dial.
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header.Set("Content-Type", "application/json")
	resp, err := t.clients.get(t, to).RoundTrip(r)
	if err != nil {
		// Its other connections are probably dead too.
		t.clients.drop(func(peer netip.AddrPort, _ peerClient) bool { return peer == to })
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp, nil
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return nil, &RemoteError{"the peer does not know this call: it may run an older release"}
	}
	text, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorText))
	if len(text) == 0 {
		text = []byte(resp.Status)
	}
	return nil, &RemoteError{clip(string(text))}
}

// clients keeps each peer's connections apart, so that they can be dropped together.
type clients struct {
	mu    sync.Mutex
	peers map[netip.AddrPort]peerClient
}

type peerClient struct {
	*http.Transport
	born time.Time
}

func (cs *clients) get(t *Transport, to netip.AddrPort) peerClient {
	cs.drop(func(_ netip.AddrPort, c peerClient) bool { return time.Since(c.born) > t.timeouts.age })
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c, ok := cs.peers[to]; ok {
		return c
	}
	cs.peers[to] = peerClient{born: time.Now(), Transport: &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return t.dial(ctx, to, protoCalls) },
		DisableCompression:     true,
		MaxIdleConnsPerHost:    4,
		IdleConnTimeout:        t.timeouts.idle / 2, // Hang up before the server does.
		MaxResponseHeaderBytes: maxHeader,
	}}
	return cs.peers[to]
}

func (cs *clients) drop(match func(netip.AddrPort, peerClient) bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for peer, c := range cs.peers {
		if match(peer, c) {
			c.CloseIdleConnections() // And those in use, when their call ends.
			delete(cs.peers, peer)
		}
	}
}
