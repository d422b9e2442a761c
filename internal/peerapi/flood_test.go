package peerapi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

func waitForHangUp(t *testing.T, c net.Conn) {
	t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(patience))
	if _, err := io.Copy(io.Discard, c); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection was left open")
	}
}

func TestIdleFloodDisplacesOnlyItself(t *testing.T) {
	ca := newCA(t)
	a, b := open(t, ca, "etcd"), open(t, ca, "etcd")
	b.timeouts.handshake = time.Hour // Only the bound can close them.
	var logged strings.Builder
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&logged)))
	stop := serve(klog.NewContext(t.Context(), logger), t, b)
	var flood []net.Conn
	for i := range 4 * maxHandshakes {
		c := must(net.Dial("tcp", b.Addr().String()))
		defer c.Close()
		flood = append(flood, c)
		if i >= maxHandshakes {
			waitForHangUp(t, flood[i-maxHandshakes])
		}
	}
	if err := echo(t.Context(), a, b); err != nil {
		t.Fatal(err)
	}
	stop()
	if lines := strings.Count(logged.String(), "\n"); lines != 1 {
		t.Errorf("logged %d lines, want 1", lines)
	}
}

func TestAdmittedFloodSparesCallsInProgress(t *testing.T) {
	a, b := open(t, nil, "etcd"), open(t, nil, "etcd")
	b.timeouts.request = time.Hour
	begun, finish, result := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	Handle(b, "long", func(ctx context.Context, _ int) (int, error) {
		close(begun)
		select {
		case <-finish:
		case <-ctx.Done():
		}
		return 0, nil
	})
	serve(t.Context(), t, b)
	go func() {
		_, err := Call[int, int](t.Context(), a, b.Addr(), "long", 0)
		result <- err
	}()
	<-begun
	ended := make(chan error, 3*maxAdmitted)
	for range cap(ended) {
		c := must(a.dial(t.Context(), b.Addr(), protoCalls))
		defer c.Close()
		_ = c.SetReadDeadline(time.Now().Add(patience))
		go func() { _, err := io.Copy(io.Discard, c); ended <- err }()
	}
	// A dial returns before the server has admitted it. Until it has admitted all, any idle connection may go.
	for range cap(ended) + 1 - maxAdmitted {
		if errors.Is(<-ended, os.ErrDeadlineExceeded) {
			t.Fatal("too many connections were left open")
		}
	}
	close(finish)
	if err := errors.Join(<-result, echo(t.Context(), a, b)); err != nil {
		t.Fatal(err)
	}
}

func TestPoolClosesTheGreediestAddress(t *testing.T) {
	p := pool{limit: 3}
	var conns []*conn
	for _, source := range []string{"10.0.0.1", "10.0.0.9", "10.0.0.9", "10.0.0.9", "10.0.0.2"} {
		raw, _ := net.Pipe()
		conns = append(conns, &conn{raw: raw, source: netip.MustParseAddr(source)})
		p.add(conns[len(conns)-1])
	}
	for i, want := range []bool{false, true, true, false, false} {
		if conns[i].closed.Load() != want {
			t.Errorf("connection %d: closed is not %v", i, want)
		}
	}
}

const requestHead = "POST /v1/echo HTTP/1.1\r\nHost: a\r\n"

func TestSlowRequestsAreDropped(t *testing.T) {
	a, b := open(t, nil, "etcd"), open(t, nil, "etcd")
	b.timeouts = timeouts{handshake: 2 * time.Second, request: 300 * time.Millisecond, idle: 300 * time.Millisecond, age: time.Hour}
	serve(t.Context(), t, b)
	silent := must(net.Dial("tcp", b.Addr().String()))
	defer silent.Close()
	for _, sent := range []string{"", requestHead, requestHead + "Content-Length: 9\r\n\r\n1", requestHead + "Content-Length: 2\r\n\r\n\"\""} {
		c := must(a.dial(t.Context(), b.Addr(), protoCalls))
		defer c.Close()
		fmt.Fprint(c, sent)
		waitForHangUp(t, c)
	}
	waitForHangUp(t, silent)
}

func TestOversizedRequestsAreRefused(t *testing.T) {
	a, b := open(t, nil, "etcd"), open(t, nil, "etcd")
	serve(t.Context(), t, b)
	for _, c := range []struct {
		rest string
		want int
	}{
		{"Content-Length: 99999999999\r\n\r\n", http.StatusRequestEntityTooLarge},
		{"Transfer-Encoding: chunked\r\n\r\nffffff\r\n" + strings.Repeat(" ", 2*maxRequest), http.StatusRequestEntityTooLarge},
		{"X: " + strings.Repeat("x", 2*maxHeader), http.StatusRequestHeaderFieldsTooLarge},
	} {
		conn := must(a.dial(t.Context(), b.Addr(), protoCalls))
		go fmt.Fprint(conn, requestHead+c.rest)
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		if resp.StatusCode != c.want {
			t.Errorf("%.30q: got %s, want %d", c.rest, resp.Status, c.want)
		}
		conn.Close()
		resp.Body.Close()
	}
}
