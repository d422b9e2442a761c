// Package peerapi carries calls and gossip between managers, on one TCP port
// with mutual TLS. It knows nothing of what they say.
package peerapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/wait"
)

// The limits that docs/reference/networking.md states.
const (
	maxHandshakes = 128 // Connections that have not finished the handshake.
	maxAdmitted   = 128
	maxHeader     = 8 << 10
	maxRequest    = 1 << 20
	maxReply      = 8 << 20
	maxErrorText  = 2000
	portWait      = 2 * time.Second
)

// timeouts are fields so that tests can shorten them.
type timeouts struct {
	handshake time.Duration
	request   time.Duration // To receive a request, and again to send its reply.
	idle      time.Duration // Between requests, and between the bytes of a stream.
	age       time.Duration // Certificates are checked only in a handshake, so connections must end.
}

// Transport is one cluster's port, and its connections to other managers.
type Transport struct {
	cluster        string
	server, client *tls.Config
	timeouts       timeouts
	listener       *net.TCPListener
	routes         *http.ServeMux
	calls, gossip  chan net.Conn
	handshaking    *pool
	admitted       *pool
	refusals       refusals
	clients        clients

	closed context.Context
	close  context.CancelFunc
}

// Listen opens the port. With both configurations nil, nothing is encrypted and
// only the cluster's name is checked.
func Listen(addr netip.AddrPort, cluster string, server, client *tls.Config) (*Transport, error) {
	if (server == nil) != (client == nil) {
		return nil, errors.New("the managers' port needs TLS for both directions or for neither")
	}
	listener, err := listen(addr)
	if err != nil {
		return nil, err
	}
	if server != nil {
		server = server.Clone()
		server.NextProtos = []string{string(protoCalls), string(protoGossip)}
		server.SessionTicketsDisabled = true // A resumed session could outlast a dropped CA.
	}
	t := &Transport{
		cluster:     cluster,
		server:      server,
		client:      client,
		timeouts:    timeouts{handshake: 5 * time.Second, request: 10 * time.Second, idle: 2 * time.Minute, age: 10 * time.Minute},
		listener:    listener,
		routes:      http.NewServeMux(),
		calls:       make(chan net.Conn),
		gossip:      make(chan net.Conn),
		handshaking: &pool{limit: maxHandshakes},
		admitted:    &pool{limit: maxAdmitted},
		clients:     clients{peers: map[netip.AddrPort]peerClient{}},
	}
	t.closed, t.close = context.WithCancel(context.Background())
	return t, nil
}

// listen allows a predecessor that was just killed a moment to free the port.
func listen(addr netip.AddrPort) (*net.TCPListener, error) {
	ctx, cancel := context.WithTimeout(context.Background(), portWait)
	defer cancel()
	for {
		listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
		switch {
		case err == nil:
			return listener, nil
		case !errors.Is(err, syscall.EADDRINUSE):
			return nil, fmt.Errorf("opening the managers' port (check --address and --grpc-port): %w", err)
		case wait.For(ctx, 20*time.Millisecond) != nil:
			return nil, fmt.Errorf("opening the managers' port (stop what holds it, or change --grpc-port): %w", err)
		}
	}
}

// Addr is where the transport listens.
func (t *Transport) Addr() netip.AddrPort { return addrPort(t.listener.Addr()) }

func addrPort(addr net.Addr) netip.AddrPort {
	ap := addr.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// Serve answers until the context ends or Close is called, and returns once
// every handler has. Outgoing calls work until Close.
func (t *Transport) Serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.closed, cancel)()

	var accepting, serving sync.WaitGroup
	accepting.Go(func() { t.accept(ctx, &accepting) })
	err := t.httpServer(ctx, &serving).Serve(&callListener{ctx: ctx, t: t})
	if ctx.Err() != nil {
		err = nil
	}
	cancel()
	_ = t.listener.Close()
	accepting.Wait()
	t.admitted.closeAll()
	serving.Wait()
	return err
}

// Close frees the port, and ends Serve and every call in progress.
func (t *Transport) Close() error {
	t.close()
	t.clients.drop(func(netip.AddrPort, peerClient) bool { return true })
	if err := t.listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

func (t *Transport) accept(ctx context.Context, wg *sync.WaitGroup) {
	backoff := wait.Backoff{Min: 5 * time.Millisecond, Max: time.Second}
	for {
		raw, err := t.listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // Out of descriptors, most likely.
			t.refusals.note(ctx, netip.Addr{}, err)
			if wait.For(ctx, backoff.Next()) != nil {
				return
			}
			continue
		}
		backoff.Reset()
		c := newConn(raw)
		t.handshaking.add(c)
		wg.Go(func() {
			if err := wait.Contain(func() error { return t.admit(ctx, c) }); err != nil {
				_ = c.Close()
				t.refusals.note(ctx, c.source, err)
			}
		})
	}
}

// admit shakes hands, and passes the connection to whoever speaks its protocol.
func (t *Transport) admit(ctx context.Context, c *conn) error {
	ctx, cancel := context.WithTimeout(ctx, t.timeouts.handshake)
	defer cancel()
	var proto protocol
	err := c.within(ctx, func() (err error) {
		proto, err = t.answerHello(c)
		return err
	})
	t.handshaking.remove(c)
	if err != nil {
		return err
	}
	t.admitted.add(c)
	next := t.calls
	if proto == protoGossip {
		next = t.gossip
		c.expireAfter(t.timeouts.age + t.timeouts.handshake) // The caller hangs up first.
	}
	select {
	case next <- c:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("nothing here serves %s: %w", proto, ctx.Err())
	}
}

// Gossip yields the gossip connections of admitted peers. The receiver closes them.
func (t *Transport) Gossip() <-chan net.Conn { return t.gossip }

// DialGossip opens a gossip connection, which closes itself when it grows old.
// The context bounds only the dial.
func (t *Transport) DialGossip(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return t.dial(ctx, to, protoGossip)
}

func (t *Transport) dial(ctx context.Context, to netip.AddrPort, proto protocol) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, t.timeouts.handshake)
	defer cancel()
	dialer := net.Dialer{
		Control:         limitSilence,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: time.Second, Count: 3},
	}
	// Peers and firewalls should see the address by which they know us.
	if own := t.Addr().Addr(); !own.IsUnspecified() && own.Is4() == to.Addr().Is4() && own.IsLoopback() == to.Addr().IsLoopback() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(own, 0))
	}
	raw, err := dialer.DialContext(ctx, "tcp", to.String())
	if err != nil {
		return nil, err
	}
	c := newConn(raw)
	if err := c.within(ctx, func() error { return t.sayHello(c, proto) }); err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("handshake with %s: %w", to, err)
	}
	if proto == protoGossip {
		c.expireAfter(t.timeouts.age)
	}
	return c, nil
}

// refusals keeps callers that are turned away from flooding the log.
type refusals struct {
	mu     sync.Mutex
	logged time.Time
	count  int
}

const refusalLogInterval = 10 * time.Minute

func (r *refusals) note(ctx context.Context, from netip.Addr, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count++
	if ctx.Err() != nil || time.Since(r.logged) < refusalLogInterval {
		return
	}
	klog.FromContext(ctx).Info("Refused connections on the managers' port", "count", r.count, "lastFrom", from, "lastReason", clip(err.Error()), "quietFor", refusalLogInterval)
	r.logged, r.count = time.Now(), 0
}
