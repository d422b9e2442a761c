// Package gossip tells which managers are alive, by running hashicorp/memberlist
// over the managers' port. What it says is a hint: it may lag, and a silent
// peer is not a lost one.
package gossip

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"k8s.io/klog/v2"

	"etcd-manager/internal/model"
	"etcd-manager/internal/peerapi"
	"etcd-manager/internal/wait"
)

const (
	// The coordinator calls every peer as often, so quicker probes would only cost wake-ups.
	probeInterval = 3 * time.Second
	rememberDead  = 10 // Probe intervals.
	streamTimeout = 5 * time.Second
	leaveTimeout  = 250 * time.Millisecond
)

// Options say who this manager is, and where others may be.
type Options struct {
	Cluster   string
	Name      model.Name
	Boot      model.BootID
	Endpoint  netip.AddrPort // Where peers reach this manager.
	Transport *peerapi.Transport
	Seeds     func() []netip.AddrPort // Called often; must be cheap.
	OnChange  func()                  // Called from Run when a peer comes, goes or restarts.
}

// Gossip is one manager's part in its cluster's gossip.
type Gossip struct {
	opts   Options
	list   *memberlist.Memberlist
	link   *link
	roster *roster
	wake   wait.Signal
}

// New starts answering peers. The caller must call Run, whose end stops it.
func New(ctx context.Context, opts Options) (*Gossip, error) {
	if opts.Transport == nil {
		return nil, errors.New("gossip needs a transport")
	}
	return start(ctx, opts, probeInterval, opts.Transport.DialGossip)
}

func start(ctx context.Context, opts Options, probe time.Duration, dial dialFunc) (*Gossip, error) {
	if err := opts.Name.Validate(); err != nil {
		return nil, err
	}
	if !opts.Endpoint.IsValid() || opts.Endpoint.Addr().IsUnspecified() || opts.Endpoint.Port() == 0 {
		return nil, fmt.Errorf("peers cannot reach this manager at %s: set --address and --grpc-port", opts.Endpoint)
	}
	g := &Gossip{opts: opts, wake: wait.NewSignal()}
	g.roster = &roster{ctx: ctx, self: model.Peer{Name: opts.Name, Endpoint: opts.Endpoint}, wake: g.wake, boots: map[string]boot{}}
	g.link = newLink(ctx, opts.Endpoint, dial, opts.Transport.Gossip())

	config := memberlist.DefaultLANConfig()
	// memberlist refuses a known name at a new address, so each boot is a new node.
	config.Name = string(opts.Name) + bootSeparator + string(opts.Boot)
	config.Transport = g.link
	config.Delegate = identity{started: time.Now()}
	config.Events = g.roster
	config.Logger = log.New(logWriter{klog.FromContext(ctx).V(4).WithValues("cluster", opts.Cluster)}, "", 0)
	config.TCPTimeout = streamTimeout
	config.ProbeInterval = probe
	config.ProbeTimeout = probe / 2
	config.GossipInterval = 5 * probe // Joins and leaves are told directly, and other news rides on the probes.
	config.GossipToTheDeadTime = rememberDead * probe
	config.SuspicionMult = 2
	config.SuspicionMaxTimeoutMult = 3
	config.AwarenessMaxMultiplier = 4
	config.EnableCompression = false // It allocates 64 KiB for each tiny packet.

	var err error
	if g.list, err = memberlist.Create(config); err != nil {
		return nil, errors.Join(fmt.Errorf("starting gossip: %w", err), g.link.Shutdown())
	}
	return g, nil
}

// Run joins the seeds, and keeps trying any that is not alive. When the context
// ends it tells the peers that this manager leaves.
func (g *Gossip) Run(ctx context.Context) {
	joins := &joiner{join: g.join, wake: g.wake, seeds: map[netip.AddrPort]*attempts{}}
	wait.KeepRunning(ctx, func(ctx context.Context) { g.follow(ctx, joins) })
	g.leave(ctx)
	joins.running.Wait()
}

// follow passes on the news of peers and joins the missing, until the context ends.
func (g *Gossip) follow(ctx context.Context, joins *joiner) {
	var alive []model.Peer
	// Seeds is read often after a change, when more are likely to follow.
	look := wait.Backoff{Min: 10 * time.Millisecond, Max: 10 * time.Second}
	for ctx.Err() == nil {
		arrived, changed := g.roster.takeNews()
		if changed {
			before := alive
			alive = g.Alive()
			logChanges(klog.FromContext(ctx), before, alive)
			look.Reset()
			wait.LogPanic(ctx, g.opts.OnChange)
		}
		next := joins.step(ctx, g.missing(alive), arrived)
		_ = g.wake.For(ctx, min(next, look.Next()))
	}
}

// Wake makes Run read the seeds now, and not within the next ten seconds.
func (g *Gossip) Wake() { g.wake.Send() }

// Alive lists the other managers by name, each at its newest boot.
func (g *Gossip) Alive() []model.Peer { return g.roster.alive() }

// Health is 0 while this manager's probes are answered in time, and rises to 3
// when it is itself slow or cut off.
func (g *Gossip) Health() int { return g.list.GetHealthScore() }

func (g *Gossip) missing(alive []model.Peer) map[netip.AddrPort]bool {
	missing := map[netip.AddrPort]bool{}
	for _, seed := range g.opts.Seeds() {
		missing[seed] = true
	}
	delete(missing, g.opts.Endpoint)
	for _, peer := range alive {
		delete(missing, peer.Endpoint)
	}
	return missing
}

// join swaps all that we know with one peer.
func (g *Gossip) join(to netip.AddrPort) error {
	return wait.Contain(func() error {
		_, err := g.list.Join([]string{to.String()})
		return err
	})
}

// leave tells each peer directly, since a broadcast takes several rounds.
func (g *Gossip) leave(ctx context.Context) {
	_ = g.list.Leave(time.Nanosecond) // Marks us as gone; it would only wait for those rounds.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, g.link.cancel)()
	var told sync.WaitGroup
	for _, peer := range g.Alive() {
		told.Go(func() { _ = g.join(peer.Endpoint) })
	}
	told.Wait()
	_ = g.list.Shutdown()
}

// logWriter takes memberlist's lines, whose "errors" are routine while a peer is down.
type logWriter struct{ logger klog.Logger }

func (w logWriter) Write(p []byte) (int, error) {
	w.logger.Info("Memberlist", "line", strings.TrimSpace(string(p)))
	return len(p), nil
}
