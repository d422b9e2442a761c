package controller

import (
	"context"
	"slices"
	"time"

	"etcd-manager/internal/member"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// vetPatience is how long silent peers may delay etcd's first start.
const vetPatience = 3 * time.Second

// vet lets etcd start once the peers have nothing against it. Otherwise a disk that
// went back in time could vote before it is found out, and a generation that was
// replaced could serve again. The loop deals with what they do have against it.
func (c *Controller) vet(ctx context.Context) {
	var o model.Observation
	defer func() { c.opts.Member.Release(o.Peers) }()
	ctx, cancel := context.WithTimeout(ctx, member.ReleaseLimit)
	defer cancel()
	for began, limit := time.Now(), doubtLimit; ; limit = min(2*limit, vetPatience/3) {
		o.Self = c.opts.Member.Describe(ctx)
		o.Peers = c.peers.glance(ctx, o.Self.Name, limit)
		if mayStart(&o, time.Since(began)) || wait.For(ctx, paceBrisk) != nil {
			return
		}
	}
}

// mayStart needs a majority of the voters to have answered, unless it has waited
// for long enough, and no sign that this disk or a peer's is out of date.
func mayStart(o *model.Observation, waited time.Duration) bool {
	p := newPlanner(o)
	exposed := slices.ContainsFunc(o.Peers, func(r model.Report) bool { return o.Self.State.Seen[r.Name].Exposes(r) })
	if exposed || ownDisk(p) != nil || learnOutcome(p) != nil {
		return false
	}
	voters := o.Roster().Voters
	heard := slices.DeleteFunc(slices.Clone(voters), func(n model.Name) bool { return o.Report(n) == nil })
	return len(voters) == 0 || len(heard) >= model.Quorum(len(voters)) || waited >= vetPatience
}
