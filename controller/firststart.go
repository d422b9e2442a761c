package controller

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"etcd-manager/controller/member"
	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// clearFirstStart lets etcd start once the peers and the store have nothing against it. Otherwise a disk that
// went back in time could vote before it is found out, and a generation that was
// replaced could serve again. The loop deals with what they do have against it.
func (c *Controller) clearFirstStart(ctx context.Context) {
	var o plan.Observation
	defer func() { c.opts.Member.Release(o.Peers, o.QuotaToAdopt()) }()
	b := newBriefReports(c.peers)
	defer close(b.over)
	for began := time.Now(); time.Since(began) < member.ReleaseLimit; {
		o.Self = c.opts.Member.Describe(ctx)
		o.Peers = slices.DeleteFunc(b.next(ctx), func(r model.Report) bool { return r.Name == o.Self.Name })
		o.Store, o.Policy = c.store.current(), c.opts.Policy
		if plan.MayStart(&o, time.Since(began)) || wait.For(ctx, paceBrisk) != nil {
			return
		}
	}
}

// briefReports asks peers for their state without their etcd's. A slow call is never cut off for the next round,
// since a machine that has just booted may need long for a handshake.
type briefReports struct {
	*peers
	answers chan answer
	over    chan struct{} // Closed once nobody takes answers.
	asking  map[netip.AddrPort]bool
	heard   map[netip.AddrPort]model.Report
}

func newBriefReports(p *peers) *briefReports {
	return &briefReports{p, make(chan answer), make(chan struct{}), map[netip.AddrPort]bool{}, map[netip.AddrPort]model.Report{}}
}

// next asks again, waits for a moment, and returns each peer's latest answer.
func (b *briefReports) next(ctx context.Context) []model.Report {
	for _, to := range b.endpoints(b.opts.Gossiping()) {
		if !b.asking[to] {
			b.asking[to] = true
			b.work.Go(func() { b.ask(ctx, to) })
		}
	}
	doubt := time.After(doubtLimit)
	for patient := true; patient && len(b.asking) > 0; {
		select {
		case <-doubt:
			patient = false
		case a := <-b.answers:
			delete(b.asking, a.from)
			delete(b.heard, a.from)
			if a.report != nil {
				b.heard[a.from] = *a.report
			}
		}
	}
	return slices.Collect(maps.Values(b.heard))
}

func (b *briefReports) ask(ctx context.Context, to netip.AddrPort) {
	ctx, cancel := context.WithTimeout(ctx, plan.StartPatience)
	defer cancel()
	a := answer{from: to}
	if r, err := callPeer[model.Report](ctx, b.peers, to, routeReport, reportRequest{Brief: true}); err == nil {
		a.report = &r
	}
	select {
	case b.answers <- a:
	case <-b.over:
	}
}
