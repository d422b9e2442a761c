package controller

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const aliveLimit = 500 * time.Millisecond

// observe gathers what a decision needs. It is safe to call beside the loop.
func (c *Controller) observe(ctx context.Context) plan.Observation {
	o := plan.Observation{Nonce: model.Token(rand.Text()), Policy: c.opts.Policy, Self: c.report(ctx)}
	o.Peers = c.peers.gather(ctx, o.Self)
	o.Store, o.Census = c.store.current(), c.census.current()
	o.Alive = c.alive(ctx, &o)
	o.Now = time.Now()
	return o
}

// report is the member's report, with what the controller knows besides.
func (c *Controller) report(ctx context.Context) model.Report {
	r := c.opts.Member.Report(ctx)
	r.Backup, r.Backups = c.backups.report()
	r.Request = c.backups.served()
	r.Current, r.Told = c.journal.activity(), c.opts.Listener.Told()
	r.Warnings = slices.Concat(r.Warnings, c.opts.Warnings(), c.peers.warnings(), c.journal.warnings(), c.opts.Mirror.Warnings())
	r.StoreDigest = c.store.current().Digest()
	return r
}

// alive finds the members whose manager is silent and whose etcd is not.
func (c *Controller) alive(ctx context.Context, o *plan.Observation) (ids []model.MemberID) {
	cluster := o.Cluster()
	if cluster == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, aliveLimit)
	defer cancel()
	members := cluster.Members()
	answers := make([]bool, len(members))
	var probes sync.WaitGroup
	for i, m := range members {
		if m.Report == nil {
			probes.Go(func() {
				// A probe that failed by our own fault does not show that the member is dead.
				if wait.LogPanic(ctx, func() { answers[i] = c.etcdAnswers(ctx, o, m) }) {
					answers[i] = true
				}
			})
		}
	}
	probes.Wait()
	for i, m := range members {
		if answers[i] {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

func (c *Controller) etcdAnswers(ctx context.Context, o *plan.Observation, m plan.Member) bool {
	return slices.ContainsFunc(m.PeerURLs, func(url string) bool {
		// Another member may have taken over its address.
		taken := slices.ContainsFunc(o.Reports(), func(r *model.Report) bool { return slices.Contains(r.PeerURLs, url) })
		return !taken && etcd.Alive(ctx, url, c.opts.EtcdPeerTLS)
	})
}
