package peerapi

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// conn is a connection in either direction.
type conn struct {
	net.Conn // TLS on top of raw, once the handshake has begun.
	raw      net.Conn
	source   netip.Addr
	born     time.Time
	busy     atomic.Bool // A handler is at work.
	closed   atomic.Bool
	expiry   atomic.Pointer[time.Timer]
}

func newConn(raw net.Conn) *conn {
	return &conn{Conn: raw, raw: raw, source: addrPort(raw.RemoteAddr()).Addr(), born: time.Now()}
}

// Close never blocks, as TLS's farewell could. Every message has its own
// framing, so a cut one is noticed without it.
func (c *conn) Close() error {
	c.closed.Store(true)
	if timer := c.expiry.Load(); timer != nil {
		timer.Stop()
	}
	return c.raw.Close()
}

func (c *conn) expireAfter(d time.Duration) {
	c.expiry.Store(time.AfterFunc(d, func() { _ = c.Close() }))
}

// within runs f, and closes the connection under it if the context ends first.
func (c *conn) within(ctx context.Context, f func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	err := f()
	if !stop() {
		return ctx.Err()
	}
	return err
}

// pool bounds a set of incoming connections. Refusing newcomers would let a
// flood lock real peers out, so a full pool closes the oldest connection of the
// address that holds the most: a flood then displaces only itself.
type pool struct {
	limit int
	mu    sync.Mutex
	conns []*conn // Oldest first.
}

func (p *pool) add(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = append(slices.DeleteFunc(p.conns, func(c *conn) bool { return c.closed.Load() }), c)
	if len(p.conns) > p.limit {
		_ = p.victim().Close()
	}
}

// victim spares calls in progress, unless their address has no other connection.
func (p *pool) victim() *conn {
	held := map[netip.Addr]int{}
	for _, c := range p.conns {
		held[c.source]++
	}
	victim := p.conns[0]
	for _, c := range p.conns {
		more := held[c.source] - held[victim.source]
		if more > 0 || more == 0 && victim.busy.Load() && !c.busy.Load() {
			victim = c
		}
	}
	return victim
}

func (p *pool) remove(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
}

func (p *pool) closeAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.conns {
		_ = c.Close()
	}
	p.conns = nil
}
