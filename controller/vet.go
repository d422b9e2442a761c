package controller

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"etcd-manager/internal/member"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// vetPatience is how long silent peers may delay etcd's first start.
const vetPatience = 3 * time.Second

// vet lets etcd start once the peers and the store have nothing against it. Otherwise a disk that
// went back in time could vote before it is found out, and a generation that was
// replaced could serve again. The loop deals with what they do have against it.
func (c *Controller) vet(ctx context.Context) {
	var o model.Observation
	defer func() { c.opts.Member.Release(o.Peers) }()
	g := newGlances(c.peers)
	defer close(g.over)
	for began := time.Now(); time.Since(began) < member.ReleaseLimit; {
		o.Self = c.opts.Member.Describe(ctx)
		o.Peers = slices.DeleteFunc(g.next(ctx), func(r model.Report) bool { return r.Name == o.Self.Name })
		o.Store, o.Policy = c.store.current(), c.opts.Policy
		if mayStart(&o, time.Since(began)) || wait.For(ctx, paceBrisk) != nil {
			return
		}
	}
}

// mayStart needs the store and a majority of the voters to have answered, unless it has
// waited for long enough, and no sign that this disk or a peer's is out of date.
func mayStart(o *model.Observation, waited time.Duration) bool {
	p := newPlanner(o)
	exposed := slices.ContainsFunc(o.Peers, func(r model.Report) bool { return o.Self.State.Seen[r.Name].Exposes(r) })
	if exposed || ownDisk(p) != nil || learnOutcome(p) != nil {
		return false
	}
	voters := o.Roster().Voters
	heard := slices.DeleteFunc(slices.Clone(voters), func(n model.Name) bool { return o.Report(n) == nil })
	// A member that is not to run now gets its next seat from rules that ask the store themselves.
	asked := !o.Self.State.Runs() || o.Store.Error != "" || o.Store.Read && (o.Store.Surveyed || o.Self.State.Seat.Started || o.Self.State.Seat.Joined)
	return asked && (len(voters) == 0 || len(heard) >= model.Quorum(len(voters))) || waited >= vetPatience
}

// glances collects brief reports. A slow call is never cut off for the next round,
// since a machine that has just booted may need long for a handshake.
type glances struct {
	*peers
	answers chan answer
	over    chan struct{} // Closed once nobody takes answers.
	asking  map[netip.AddrPort]bool
	heard   map[netip.AddrPort]model.Report
}

func newGlances(p *peers) *glances {
	return &glances{p, make(chan answer), make(chan struct{}), map[netip.AddrPort]bool{}, map[netip.AddrPort]model.Report{}}
}

// next asks again, waits for a moment, and returns each peer's latest answer.
func (g *glances) next(ctx context.Context) []model.Report {
	for _, to := range g.endpoints(g.opts.Gossiping()) {
		if !g.asking[to] {
			g.asking[to] = true
			g.work.Go(func() { g.ask(ctx, to) })
		}
	}
	doubt := time.After(doubtLimit)
	for patient := true; patient && len(g.asking) > 0; {
		select {
		case <-doubt:
			patient = false
		case a := <-g.answers:
			delete(g.asking, a.from)
			if delete(g.heard, a.from); a.report != nil {
				g.heard[a.from] = *a.report
			}
		}
	}
	return slices.Collect(maps.Values(g.heard))
}

func (g *glances) ask(ctx context.Context, to netip.AddrPort) {
	ctx, cancel := context.WithTimeout(ctx, vetPatience)
	defer cancel()
	a := answer{from: to}
	if r, err := callPeer[model.Report](ctx, g.peers, to, routeReport, reportRequest{Brief: true}); err == nil {
		a.report = &r
	}
	select {
	case g.answers <- a:
	case <-g.over:
	}
}
