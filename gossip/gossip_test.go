package gossip

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
	"go.uber.org/goleak"

	"etcd-manager/internal/model"
	"etcd-manager/internal/peerapi"
	"etcd-manager/internal/pki"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
)

const (
	patience  = time.Minute
	fastProbe = 100 * time.Millisecond
	// With these, nothing can happen by rumour or by probing within a test.
	noProbes = 24 * time.Hour
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// network starts nodes, and can silently drop all that goes to or from one.
type network struct {
	t       testing.TB
	ca      *pki.Authority
	cluster string
	probe   time.Duration
	cut     sync.Map // Of endpoints.
}

func newNetwork(t testing.TB, probe time.Duration) *network {
	dir := t.TempDir()
	if err := pki.Init(dir); err != nil {
		t.Fatal(err)
	}
	ca := must(pki.Load(pki.Options{Dir: dir, Managers: true, Duration: 48 * time.Hour, MinTimeLeft: time.Hour}))
	return &network{t: t, ca: ca, cluster: "etcd", probe: probe}
}

type node struct {
	*Gossip
	model.Peer
	net       *network
	transport *peerapi.Transport
	changes   atomic.Int32
	stop      func()
}

// listen opens a port. Until the node runs, it is a seed that never answers.
func (w *network) listen(name model.Name) *node {
	server, client := w.ca.ManagerTLS(w.cluster, name)
	tr := must(peerapi.Listen(netip.MustParseAddrPort("127.0.0.1:0"), w.cluster, server, client))
	w.t.Cleanup(func() { _ = tr.Close() })
	return &node{Peer: model.Peer{Name: name, Endpoint: tr.Addr()}, net: w, transport: tr}
}

func (n *node) run(seeds ...*node) *node {
	var endpoints []netip.AddrPort
	for _, s := range seeds {
		endpoints = append(endpoints, s.Endpoint)
	}
	ctx, cancel := context.WithCancel(context.Background())
	n.Gossip = must(start(ctx, Options{
		Cluster: n.net.cluster, Name: n.Name, Boot: model.BootID(rand.Text()), Endpoint: n.Endpoint, Transport: n.transport,
		Seeds: func() []netip.AddrPort { return endpoints }, OnChange: func() { n.changes.Add(1) },
	}, n.net.probe, n.dial))
	var running sync.WaitGroup
	running.Go(func() { _ = n.transport.Serve(ctx) })
	running.Go(func() { n.Run(ctx) })
	n.stop = func() { cancel(); running.Wait() }
	n.net.t.Cleanup(n.stop)
	return n
}

func (n *node) dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	isCut := func() bool {
		_, from := n.net.cut.Load(n.Endpoint)
		_, dest := n.net.cut.Load(to)
		return from || dest
	}
	if isCut() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	c, err := n.transport.DialGossip(ctx, to)
	if err != nil {
		return nil, err
	}
	return lossyConn{c, isCut}, nil
}

type lossyConn struct {
	net.Conn
	isCut func() bool
}

func (c lossyConn) Write(p []byte) (int, error) {
	if c.isCut() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// together waits until each node sees exactly the others.
func together(t testing.TB, nodes ...*node) {
	t.Helper()
	need.Eventually(t, patience, "the nodes to see each other", func(context.Context) error {
		for _, n := range nodes {
			var want []model.Peer
			for _, other := range nodes {
				if other != n {
					want = append(want, other.Peer)
				}
			}
			if got := n.Alive(); !slices.Equal(got, want) || len(want) > 0 && n.changes.Load() == 0 {
				return fmt.Errorf("%s sees %v, not %v", n.Name, got, want)
			}
		}
		return nil
	})
}

func TestJoinAndLeaveNeedNoRumour(t *testing.T) {
	w := newNetwork(t, noProbes)
	dead, a, b, c := w.listen("dead"), w.listen("a"), w.listen("b"), w.listen("c")
	began := time.Now()
	together(t, a.run(dead), b.run(dead, a), c.run(dead, a))
	t.Logf("together after %s", time.Since(began))
	began = time.Now()
	c.stop()
	together(t, a, b)
	t.Logf("left after %s", time.Since(began))
}

func TestRestartAtAnotherAddress(t *testing.T) {
	w := newNetwork(t, noProbes) // The old boot is never found dead.
	a, b, c := w.listen("a"), w.listen("b"), w.listen("c")
	together(t, a.run(), b.run(a), c.run(a))
	w.cut.Store(c.Endpoint, true)
	c.stop()
	together(t, a, b, w.listen("c").run(a))
}

func TestHealsAfterACut(t *testing.T) {
	for name, outage := range map[string]time.Duration{"found dead": 0, "forgotten": (rememberDead + 10) * fastProbe} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newNetwork(t, fastProbe)
			a, b, c := w.listen("a"), w.listen("b"), w.listen("c")
			together(t, a.run(a, b, c), b.run(a, b, c), c.run(a, b, c))
			w.cut.Store(c.Endpoint, true)
			together(t, a, b)
			together(t, c)
			if c.Health() == 0 {
				t.Error("the node that is cut off calls itself healthy")
			}
			time.AfterFunc(outage, func() { w.cut.Delete(c.Endpoint) })
			together(t, a, b, c)
		})
	}
}

func TestStrangersCannotJoin(t *testing.T) {
	w := newNetwork(t, noProbes)
	a := w.listen("a").run()
	events := &network{t: t, ca: w.ca, cluster: "etcd-events", probe: noProbes}
	for name, other := range map[string]*network{"another cluster": events, "another CA": newNetwork(t, noProbes)} {
		stranger := other.listen("b").run()
		if stranger.join(a.Endpoint) == nil || a.join(stranger.Endpoint) == nil || len(a.Alive())+len(stranger.Alive()) > 0 {
			t.Errorf("%s was let in", name)
		}
	}
}

func TestPacketsNeverWaitForADeadPeer(t *testing.T) {
	var dials atomic.Int32
	l := newLink(t.Context(), netip.MustParseAddrPort("127.0.0.1:1"), func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
		dials.Add(1)
		<-ctx.Done()
		return nil, ctx.Err()
	}, nil)
	for range 10 * queueLength {
		must(l.WriteTo([]byte("ping"), "127.0.0.1:2"))
	}
	if err := l.Shutdown(); err != nil || dials.Load() != 1 {
		t.Errorf("%d dials, %v", dials.Load(), err)
	}
}

func TestASeedIsTriedUntilItIsAlive(t *testing.T) {
	var tries atomic.Int32
	j := &joiner{seeds: map[netip.AddrPort]*attempts{}, wake: wait.NewSignal(), join: func(netip.AddrPort) error {
		if tries.Add(1) < 3 {
			return errors.New("refused")
		}
		return nil // As when its answer does not yet refute its death.
	}}
	defer j.running.Wait()
	need.Eventually(t, patience, "a join after the first that worked", func(ctx context.Context) error {
		j.step(ctx, map[netip.AddrPort]bool{netip.MustParseAddrPort("127.0.0.1:2"): true}, nil)
		if tries.Load() < 4 {
			return fmt.Errorf("%d tries", tries.Load())
		}
		return nil
	})
}

func FuzzFrame(f *testing.F) {
	f.Add(peerapi.Frame([]byte("ping")))
	f.Add([]byte{0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		if packet, err := peerapi.ReadFrame(r, math.MaxUint16); err == nil && !bytes.Equal(peerapi.Frame(packet), data[:len(data)-r.Len()]) {
			t.Fatalf("%q was read as %q", data, packet)
		}
	})
}

func FuzzBoot(f *testing.F) {
	f.Add("a@1", []byte{127, 0, 0, 1}, []byte("12345678"))
	f.Add("../a\n@", []byte{}, []byte{1})
	f.Fuzz(func(t *testing.T, name string, addr, meta []byte) {
		b, ok := parseBoot(&memberlist.Node{Name: name, Addr: addr, Port: 1, Meta: meta})
		if ok && (b.Name.Validate() != nil || !b.Endpoint.IsValid()) {
			t.Fatalf("accepted %+v", b)
		}
	})
}

func TestAPanicInACallbackIsSurvived(t *testing.T) {
	w := newNetwork(t, fastProbe)
	a, b := w.listen("a").run(), w.listen("b")
	var seedCalls, dials atomic.Int32
	b.Gossip = must(start(t.Context(), Options{
		Cluster: w.cluster, Name: b.Name, Boot: "1", Endpoint: b.Endpoint, Transport: b.transport,
		OnChange: func() { b.changes.Add(1); panic("a bug") },
		Seeds: func() []netip.AddrPort {
			if seedCalls.Add(1) == 1 {
				panic("a bug")
			}
			return []netip.AddrPort{a.Endpoint}
		},
	}, w.probe, func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		if dials.Add(1) == 1 {
			panic("a bug")
		}
		return b.dial(ctx, to)
	}))
	var running sync.WaitGroup
	running.Go(func() { _ = b.transport.Serve(t.Context()) })
	running.Go(func() { b.Run(t.Context()) })
	t.Cleanup(running.Wait)
	together(t, a, b)
	together(t, a, b, w.listen("c").run(a))
}
