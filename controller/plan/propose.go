package plan

import (
	"cmp"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// The rules here say what the next generation is, once enough members have promised.

const (
	// revisionMargin is what etcd advises for Kubernetes: more than a week of
	// writes at 1,500 a second. Each further week of unknown history adds one.
	revisionMargin = 1_000_000_000
	marginPeriod   = 7 * 24 * time.Hour
)

// proposal completes a generation of which only the source is filled in.
func (p *planner) proposal(c *model.Command, g model.Generation, promised []*model.Report) (model.Outcome, *Step) {
	g.Token, g.Ancestors, g.Created = p.Nonce, p.Self.State.Known.Generation.Lineage(), p.Now
	if binary, ok := model.Resolve(p.Self.Binaries, p.spec.EtcdVersion); ok {
		g.EtcdVersion = cmp.Or(p.spec.EtcdVersion, binary.Actual)
	}
	if g.Snapshot != nil {
		g.EtcdVersion, g.StartAbove = g.Snapshot.EtcdVersion, p.startAbove(g.Snapshot)
	} else {
		g.PriorRevision = p.highestRevision()
	}
	voters := p.Roster().Voters
	able := slices.DeleteFunc(slices.Clone(promised), func(r *model.Report) bool { return !r.CanRun(g.EtcdVersion) })
	var chosen []*model.Report
	for len(chosen) < p.spec.MemberCount && len(able) > 0 {
		next := slices.MinFunc(able, func(a, b *model.Report) int {
			return cmp.Or(model.TrueFirst(slices.Contains(voters, a.Name), slices.Contains(voters, b.Name)), compareCrowding(chosen, a, b))
		})
		chosen, able = append(chosen, next), slices.DeleteFunc(able, func(r *model.Report) bool { return r == next })
		g.Founders = append(g.Founders, model.Founder{Name: next.Name, Disk: next.State.Disk, Address: next.Location.Address, PeerURLs: next.PeerURLs})
	}
	switch {
	case c != nil && len(chosen) == 0:
		return model.Outcome{}, finish(c, model.CommandFailed, "no member has etcd %s", g.EtcdVersion)
	case c != nil:
		g.Command = c.ID
	case len(chosen) < p.spec.MemberCount:
		own := p.Self.State.Vote
		return model.Outcome{}, p.askForPromises(model.RuleCreate, own.Promised, own.Terms)
	}
	return model.Outcome{Generation: &g}, nil
}

// highestRevision is the highest that any member or record knows of.
func (p *planner) highestRevision() (highest int64) {
	for _, g := range []*model.Generation{p.Self.State.Known.Generation, p.Store.Latest} {
		if g != nil {
			highest = max(highest, g.StartAbove, g.PriorRevision)
		}
	}
	for _, r := range p.Reports() {
		highest = max(highest, r.State.Revision)
	}
	return highest
}

// startAbove is a revision that no client of any earlier generation has seen.
func (p *planner) startAbove(s *model.Snapshot) int64 {
	highest, gap := max(s.Revision, s.HighestRevision, p.highestRevision()), time.Duration(0)
	if !s.Time.IsZero() {
		gap = max(p.Now.Sub(s.Time), 0)
	}
	return highest + revisionMargin*int64(1+gap/marginPeriod)
}
