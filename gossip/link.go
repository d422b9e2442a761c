package gossip

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"etcd-manager/internal/peerapi"
	"etcd-manager/internal/wait"
)

// The first byte of a gossip connection says what follows.
const (
	kindPackets byte = 'P' // Packets, one way, each after its length as two bytes.
	kindStream  byte = 'S' // One of memberlist's own exchanges.
)

const (
	queueLength = 32
	senderIdle  = time.Minute
)

type dialFunc func(context.Context, netip.AddrPort) (net.Conn, error)

// link is memberlist's transport. Packets behave as on UDP: sending never
// blocks, and what cannot be delivered is dropped.
type link struct {
	self    netip.AddrPort
	dial    dialFunc
	packets chan *memberlist.Packet
	streams chan net.Conn

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	queues map[netip.AddrPort]chan []byte
}

func newLink(ctx context.Context, self netip.AddrPort, dial dialFunc, incoming <-chan net.Conn) *link {
	l := &link{
		self:    self,
		dial:    dial,
		packets: make(chan *memberlist.Packet),
		streams: make(chan net.Conn),
		queues:  map[netip.AddrPort]chan []byte{},
	}
	// The link outlives the daemon's context, to say goodbye.
	l.ctx, l.cancel = context.WithCancel(context.WithoutCancel(ctx))
	l.running.Go(func() {
		for {
			select {
			case c := <-incoming:
				l.spawn(func() { l.receive(l.own(c)) })
			case <-l.ctx.Done():
				return
			}
		}
	})
	return l
}

func (l *link) spawn(work func()) { l.running.Go(func() { wait.LogPanic(l.ctx, work) }) }

func (l *link) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return l.self.Addr().AsSlice(), int(l.self.Port()), nil
}

func (l *link) PacketCh() <-chan *memberlist.Packet { return l.packets }
func (l *link) StreamCh() <-chan net.Conn           { return l.streams }

func (l *link) Shutdown() error {
	l.mu.Lock() // No sender starts after this.
	l.cancel()
	l.mu.Unlock()
	l.running.Wait()
	return nil
}

func (l *link) DialTimeout(addr string, timeout time.Duration) (net.Conn, error) {
	to, err := netip.ParseAddrPort(addr)
	if err != nil {
		return nil, err
	}
	return l.open(to, kindStream, timeout)
}

func (l *link) open(to netip.AddrPort, kind byte, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(l.ctx, timeout)
	defer cancel()
	var c net.Conn
	// memberlist dials from goroutines of its own, which recover from no panic.
	err := wait.Contain(func() (err error) {
		c, err = l.dial(ctx, to)
		return err
	})
	if err != nil {
		return nil, err
	}
	c = l.own(c)
	if err := write(c, []byte{kind}); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

func (l *link) WriteTo(packet []byte, addr string) (time.Time, error) {
	to, err := netip.ParseAddrPort(addr)
	if err != nil {
		return time.Time{}, err
	}
	if len(packet) > math.MaxUint16 {
		return time.Time{}, fmt.Errorf("a gossip packet of %d bytes is too large", len(packet))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return time.Time{}, net.ErrClosed
	}
	queue, ok := l.queues[to]
	if !ok {
		queue = make(chan []byte, queueLength)
		l.queues[to] = queue
		l.spawn(func() { l.send(to, queue) })
	}
	select {
	case queue <- peerapi.Frame(packet):
	default:
	}
	return time.Now(), nil
}

// send lasts as long as one connection. The next packet starts another.
func (l *link) send(to netip.AddrPort, queue <-chan []byte) {
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.queues, to)
	}()
	c, err := l.open(to, kindPackets, streamTimeout)
	if err != nil {
		return
	}
	defer c.Close()
	// Nothing comes back, but a read sees a hang-up before a packet is lost to it.
	hungUp := make(chan struct{})
	l.running.Go(func() {
		_, _ = c.Read(make([]byte, 1))
		close(hungUp)
	})
	for {
		select {
		case data := <-queue:
			if write(c, data) != nil {
				return
			}
		case <-hungUp:
			return
		case <-time.After(senderIdle):
			return
		}
	}
}

func (l *link) receive(c net.Conn) {
	var kind [1]byte
	_ = c.SetReadDeadline(time.Now().Add(streamTimeout))
	_, _ = io.ReadFull(c, kind[:]) // A failure leaves no known kind.
	switch kind[0] {
	case kindPackets:
		l.receivePackets(c)
	case kindStream:
		select {
		case l.streams <- c:
			return
		case <-l.ctx.Done():
		}
	}
	_ = c.Close()
}

func (l *link) receivePackets(c net.Conn) {
	for {
		_ = c.SetReadDeadline(time.Now().Add(2 * senderIdle))
		packet, err := peerapi.ReadFrame(c, math.MaxUint16)
		if err != nil {
			return
		}
		select {
		case l.packets <- &memberlist.Packet{Buf: packet, From: c.RemoteAddr(), Timestamp: time.Now()}:
		case <-l.ctx.Done():
			return
		}
	}
}

func write(c net.Conn, data []byte) error {
	_ = c.SetWriteDeadline(time.Now().Add(streamTimeout))
	_, err := c.Write(data)
	return err
}

// own makes a connection end with the link.
func (l *link) own(c net.Conn) net.Conn {
	return &ownedConn{Conn: c, disown: context.AfterFunc(l.ctx, func() { _ = c.Close() })}
}

type ownedConn struct {
	net.Conn
	disown func() bool
}

func (c *ownedConn) Close() error {
	c.disown()
	return c.Conn.Close()
}
