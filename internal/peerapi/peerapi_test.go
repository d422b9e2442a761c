package peerapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"go.uber.org/goleak"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/pki"
	"etcd-manager/test/need"
)

const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCA(t *testing.T) *pki.Authority {
	t.Helper()
	dir := t.TempDir()
	if err := pki.Init(dir); err != nil {
		t.Fatal(err)
	}
	return must(pki.Load(pki.Options{Dir: dir, Managers: true, Duration: 48 * time.Hour, MinTimeLeft: time.Hour}))
}

// open listens on a free port, without TLS if ca is nil, and answers "echo".
func open(t *testing.T, ca *pki.Authority, cluster string) *Transport {
	t.Helper()
	var server, client *tls.Config
	if ca != nil {
		server, client = ca.ManagerTLS(cluster, "a")
	}
	tr := must(Listen(netip.MustParseAddrPort("127.0.0.1:0"), cluster, server, client))
	t.Cleanup(func() { _ = tr.Close() })
	Handle(tr, "echo", func(_ context.Context, s string) (string, error) { return s, nil })
	return tr
}

func serve(ctx context.Context, t *testing.T, tr *Transport) (stop func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := tr.Serve(ctx); err != nil {
			t.Error(err)
		}
	}()
	stop = func() { _ = tr.Close(); <-done }
	t.Cleanup(stop)
	return stop
}

func echo(ctx context.Context, from, to *Transport) error {
	got, err := Call[string, string](ctx, from, to.Addr(), "echo", "hi")
	if err == nil && got != "hi" {
		return fmt.Errorf("echo said %q", got)
	}
	return err
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func TestCalls(t *testing.T) {
	for name, ca := range map[string]*pki.Authority{"tls": newCA(t), "insecure": nil} {
		t.Run(name, func(t *testing.T) {
			a, b := open(t, ca, "etcd"), open(t, ca, "etcd")
			Handle(b, "fail", func(context.Context, string) (string, error) { return "", errors.New("disk\nfull") })
			Handle(b, "panic", func(context.Context, string) (string, error) { panic("oops") })
			Handle(b, "huge", func(context.Context, string) (string, error) { return strings.Repeat("x", maxReply), nil })
			Handle(b, "number", func(_ context.Context, n int) (int, error) { return n, nil })
			serve(t.Context(), t, b)
			for route, want := range map[string]string{"fail": "disk full", "panic": "oops", "huge": "limit", "number": "reading the request", "new": "older release"} {
				_, err := Call[string, string](t.Context(), a, b.Addr(), route, "")
				wantError(t, err, want)
				if _, ok := errors.AsType[*RemoteError](err); !ok {
					t.Errorf("%s: %v is not a RemoteError", route, err)
				}
			}
			_, err := Call[string, string](t.Context(), a, b.Addr(), "echo", strings.Repeat("x", maxRequest))
			wantError(t, err, "limit")
			if err := echo(t.Context(), a, b); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestStrangersAreRefused(t *testing.T) {
	ours, theirs := newCA(t), newCA(t)
	// These two trust the server, so that it is the server that has to refuse.
	anonymous, forged := open(t, ours, "etcd"), open(t, theirs, "etcd")
	anonymous.client = &tls.Config{InsecureSkipVerify: true}
	forged.client = &tls.Config{InsecureSkipVerify: true, Certificates: forged.client.Certificates, GetClientCertificate: forged.client.GetClientCertificate}
	secure, plain := open(t, ours, "etcd"), open(t, nil, "etcd")
	serve(t.Context(), t, secure)
	serve(t.Context(), t, plain)
	for name, c := range map[string]struct {
		from, to *Transport
		want     string
	}{
		"no certificate":            {anonymous, secure, "handshake"},
		"another CA's certificate":  {forged, secure, "handshake"},
		"another CA":                {open(t, theirs, "etcd"), secure, "handshake"},
		"another cluster":           {open(t, ours, "etcd-events"), secure, "handshake"},
		"another cluster, insecure": {open(t, nil, "etcd-events"), plain, `manages cluster "etcd"`},
		"insecure caller":           {plain, secure, "--insecure"},
		"insecure server":           {secure, plain, "--insecure"},
	} {
		t.Run(name, func(t *testing.T) {
			wantError(t, echo(t.Context(), c.from, c.to), c.want)
			_, err := c.from.DialGossip(t.Context(), c.to.Addr())
			wantError(t, err, c.want)
		})
	}
}

func TestOnlyTheCallersDeadlineEndsACall(t *testing.T) {
	a, b := open(t, nil, "etcd"), open(t, nil, "etcd")
	b.timeouts.request, b.timeouts.idle = 500*time.Millisecond, 500*time.Millisecond
	ended := make(chan struct{})
	Handle(b, "work", func(ctx context.Context, d time.Duration) (bool, error) {
		select {
		case <-time.After(d):
		case <-ctx.Done():
			close(ended)
		}
		return true, ctx.Err()
	})
	serve(t.Context(), t, b)
	if ok, err := Call[time.Duration, bool](t.Context(), a, b.Addr(), "work", time.Second); !ok {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := Call[time.Duration, bool](ctx, a, b.Addr(), "work", time.Hour); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	<-ended
}

func TestStreams(t *testing.T) {
	a, b := open(t, nil, "etcd"), open(t, nil, "etcd")
	data := bytes.Repeat([]byte("snapshot"), maxReply/4)
	HandleStream(b, "get", func(_ context.Context, kind string) (io.ReadCloser, error) {
		switch kind {
		case "missing":
			return nil, errors.New("no such snapshot")
		case "broken":
			return io.NopCloser(io.MultiReader(bytes.NewReader(data), iotest.ErrReader(errors.New("bad sector")))), nil
		case "stalled":
			r, _ := io.Pipe()
			return r, nil
		}
		return io.NopCloser(bytes.NewReader(data)), nil
	})
	stop := serve(t.Context(), t, b)
	get := func(kind string, meanwhile func()) ([]byte, error) {
		r, err := Stream(t.Context(), a, b.Addr(), "get", kind)
		if err != nil {
			return nil, err
		}
		defer r.Close()
		meanwhile()
		return io.ReadAll(r)
	}
	if got, err := get("whole", func() {}); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("got %d bytes, %v", len(got), err)
	}
	a.timeouts.idle = 2 * time.Second
	for kind, want := range map[string]string{"missing": "no such snapshot", "broken": "bad sector", "stalled": errStalled.Error()} {
		_, err := get(kind, func() {})
		wantError(t, err, want)
	}
	if _, err := get("stalled", stop); err == nil {
		t.Error("a stream whose server stopped ended like a whole one")
	}
}

func TestRestartOnTheSamePort(t *testing.T) {
	a, b := open(t, nil, "etcd"), open(t, nil, "etcd")
	stop := serve(t.Context(), t, b)
	if err := echo(t.Context(), a, b); err != nil {
		t.Fatal(err)
	}
	_, err := Listen(b.Addr(), "etcd", nil, nil)
	wantError(t, err, "--grpc-port")
	time.AfterFunc(50*time.Millisecond, stop)
	again := must(Listen(b.Addr(), "etcd", nil, nil))
	Handle(again, "echo", func(_ context.Context, s string) (string, error) { return s, nil })
	serve(t.Context(), t, again)
	need.Eventually(t, patience, "the successor", func(ctx context.Context) error { return echo(ctx, a, again) })
}

func TestConnectionsDoNotOutliveTrust(t *testing.T) {
	ca := newCA(t)
	for _, end := range []string{"server", "caller"} {
		t.Run(end, func(t *testing.T) {
			a, b := open(t, ca, "etcd"), open(t, ca, "etcd")
			var dropped atomic.Bool
			verify := func(tls.ConnectionState) error {
				if dropped.Load() {
					return errors.New("CA dropped")
				}
				return nil
			}
			if end == "server" {
				b.timeouts.age, b.timeouts.handshake = 300*time.Millisecond, 2*time.Second
				b.server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, verify(tls.ConnectionState{}) }
			} else {
				a.timeouts.age = 300 * time.Millisecond
				a.client.VerifyConnection = verify
			}
			serve(t.Context(), t, b)
			if err := echo(t.Context(), a, b); err != nil {
				t.Fatal(err)
			}
			gossip := must(a.DialGossip(t.Context(), b.Addr()))
			defer gossip.Close()
			defer (<-b.Gossip()).Close()
			dropped.Store(true)
			need.Eventually(t, patience, "calls to fail", func(ctx context.Context) error {
				if echo(ctx, a, b) == nil || ctx.Err() != nil {
					return errors.New("still answered")
				}
				return nil
			})
			waitForHangUp(t, gossip)
		})
	}
}

func FuzzHello(f *testing.F) {
	f.Add(hello{protoCalls, "etcd"}.encode())
	f.Add([]byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
	f.Add([]byte("EMGR\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		if h, err := readHello(r); err == nil && !bytes.Equal(h.encode(), data[:len(data)-r.Len()]) {
			t.Fatalf("%q was read as %v", data, h)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"a":["b"]}`), int64(-1))
	f.Add([]byte(`{}{}`), int64(4))
	f.Add([]byte(`{"a":["`+strings.Repeat("b", 64)+`"]}`), int64(-1))
	f.Fuzz(func(t *testing.T, data []byte, length int64) {
		_, err := decode[map[string][]string](bytes.NewReader(data), length, 64)
		if (len(data) > 64 || length > 64) != errors.Is(err, fsutil.ErrTooLarge) {
			t.Fatalf("%d bytes, declared as %d: %v", len(data), length, err)
		}
	})
}

func TestAPanicInAHandshakeIsSurvived(t *testing.T) {
	ca := newCA(t)
	a, b := open(t, ca, "etcd"), open(t, ca, "etcd")
	var handshakes atomic.Int32
	get := b.server.GetCertificate
	b.server.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if handshakes.Add(1) == 1 {
			panic("a bug")
		}
		return get(hello)
	}
	serve(t.Context(), t, b)
	wantError(t, echo(t.Context(), a, b), "handshake")
	need.NoError(t, echo(t.Context(), a, b))
}
