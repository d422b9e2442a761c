package plan

import (
	"cmp"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

const (
	// promoteWithin is the lag, in Raft entries, at which a learner has caught up.
	promoteWithin = 1000
	// learnerPatience is how long a learner may make no progress.
	learnerPatience = 20 * time.Second
)

// updateAddress tells etcd of a member whose peer URL has changed.
func updateAddress(p *planner) *Step {
	for _, m := range p.cluster.Members() {
		r := m.Report
		if r == nil || !r.State.Runs() || r.State.Membership.ID != m.ID || sameURLs(r.PeerURLs, m.PeerURLs) {
			continue
		}
		return step(UpdatePeerURLs{Member: m.ID, PeerURLs: r.PeerURLs}, model.RuleAddress, "%s has moved to %s", m.Called(), r.PeerURLs[0])
	}
	return nil
}

func sameURLs(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// blank reports whether r is known to hold nothing of the running generation. A
// founder that has not heard the outcome yet looks blank, and is not.
func (p *planner) blank(r *model.Report) bool {
	return r != nil && r.Blank() && r.State.Known.Token() == p.Token()
}

// spares are the blank members that could join now.
func (p *planner) spares() []*model.Report {
	return slices.DeleteFunc(p.Reports(), func(r *model.Report) bool {
		_, listed := p.cluster.Find(func(m Member) bool { return m.Report == r })
		return listed || !p.blank(r) || r.State.Vote != nil || !r.CanRun(p.joinVersion())
	})
}

// dead reports whether both the member's manager and its etcd are silent.
func (p *planner) dead(m Member) bool {
	return m.Report == nil && !slices.Contains(p.Alive, m.ID)
}

// replaceLost removes a voter that will not come back, so that grow can fill its place.
func replaceLost(p *planner) *Step {
	const r = model.RuleReplace
	spares := p.spares()
	for _, m := range p.cluster.Voters {
		switch {
		case p.blank(m.Report):
			return step(Remove{Member: m.ID, Repair: true}, r, "removing %s, whose disk is blank, so that it can join again as a learner", m.Called())
		case !p.dead(m) || len(spares) == 0:
		case slices.Contains(p.Census.Deleted, m.Name):
			return step(Remove{Member: m.ID, Repair: true}, r, "removing %s, whose volume is deleted, to make room for a spare", m.Called())
		case p.Away[m.ID] >= p.Policy.ReplaceAfter:
			return step(Remove{Member: m.ID, Repair: true}, r, "removing %s, which has been away for %s, to make room for a spare", m.Called(), p.Policy.ReplaceAfter)
		}
	}
	return nil
}

// wanted is the number of voters to aim for, and who may not be one.
func (p *planner) wanted() (count int, barred []model.Name) {
	for _, c := range p.Store.Commands {
		// One that is about to be refused must not shrink the cluster meanwhile.
		if c.Kind == model.CommandRemoveMembers && c.MemberCount > 0 && len(c.Members) > 0 && !c.Result.Done() && c.IsFor(p.Policy.Cluster) && !p.ForeignStore() {
			return min(c.MemberCount, p.spec.MemberCount), c.Members
		}
	}
	return p.spec.MemberCount, nil
}

// tendLearner promotes a learner that has caught up, and drops one that cannot.
func tendLearner(p *planner) *Step {
	const r = model.RuleLearner
	if len(p.cluster.Learners) == 0 {
		return nil
	}
	m := p.cluster.Learners[0]
	count, _ := p.wanted()
	switch {
	case p.SpecFresh() && len(p.cluster.Voters) >= count:
		return step(Remove{Member: m.ID}, r, "dropping the learner %s, for which the spec has no place", m.Called())
	case m.Name != "" && p.blank(m.Report):
		return step(Remove{Member: m.ID}, r, "dropping the learner %s, whose disk is blank again", m.Called())
	case m.Healthy && m.Report.Etcd.Applied+promoteWithin >= p.Self.Etcd.Committed:
		return step(Promote{Member: m.ID}, r, "promoting %s, which has caught up", m.Called())
	case !p.Self.Etcd.DowngradeTo.IsZero():
		// Not before the learner is listed: until it starts, it keeps the cluster's version still.
		return step(CancelDowngrade{}, r, "ending etcd's downgrade, during which %s cannot join", m.Called())
	case p.Stalled[m.ID] >= learnerPatience:
		return step(Remove{Member: m.ID}, r, "dropping the learner %s, which made no progress for %s, to try again%s", m.Called(), learnerPatience, p.etcdErrors())
	}
	return waitStep(r, "the learner %s is catching up%s", m.Called(), p.etcdErrors())
}

// grow adds one spare as a learner.
func grow(p *planner) *Step {
	const r = model.RuleGrow
	count, barred := p.wanted()
	if len(p.cluster.Voters) >= count || len(p.cluster.Learners) > 0 {
		return nil
	}
	// A new coordinator's spec may be seconds old. Only an outage excuses that.
	if !p.Policy.Static && !p.Store.Known && p.Store.Error == "" {
		return waitStep(r, "reading the spec")
	}
	spares := slices.DeleteFunc(p.spares(), func(s *model.Report) bool {
		_, taken := p.cluster.Find(func(m Member) bool { return model.SharesURL(m.PeerURLs, s.PeerURLs) })
		return taken || slices.Contains(barred, s.Name)
	})
	if len(spares) == 0 {
		return waitStep(r, "%d of %d voters, and no spare that can run etcd %s is ready: start another member, or lower the count with `etcd-manager configure-cluster --member-count %[1]d`",
			len(p.cluster.Voters), count, p.joinVersion().Series())
	}
	voters := p.voterReports()
	spare := slices.MinFunc(spares, func(a, b *model.Report) int {
		return cmp.Or(model.FalseFirst(a.Process.Error != "", b.Process.Error != ""), compareCrowding(voters, a, b), model.FalseFirst(a.SetAside, b.SetAside))
	})
	return step(AddLearner{PeerURLs: spare.PeerURLs}, r, "adding %s as a learner, to take the voters from %d to %d", spare.Name, len(p.cluster.Voters), count)
}

// unlessRegrowing holds upkeep back while it would be an outage, and a third voter
// is on its way. A learner that stalls may need that very upkeep to get in.
func (p *planner) unlessRegrowing(s *Step) *Step {
	count, _ := p.wanted()
	coming := len(p.spares()) > 0
	if len(p.cluster.Learners) > 0 {
		coming = p.Stalled[p.cluster.Learners[0].ID] < learnerPatience/2
	}
	if coming && len(p.cluster.Voters) < min(count, 3) && !s.Waits() {
		return waitStep(s.Rule, "%s; not yet: that would be an outage until another voter has joined", s.Reason)
	}
	return s
}

func (p *planner) voterReports() (reports []*model.Report) {
	for _, m := range p.cluster.Voters {
		reports = append(reports, m.Report)
	}
	return reports
}

// shrink removes one voter: the dead first, then from the most crowded zone, and
// never the leader.
func shrink(p *planner) *Step {
	count, barred := p.wanted()
	if !p.SpecFresh() || len(p.cluster.Voters) <= count || len(barred) > 0 || len(p.cluster.Learners) > 0 {
		return nil
	}
	voters := p.voterReports()
	victim := slices.MaxFunc(slices.DeleteFunc(slices.Clone(p.cluster.Voters), p.leads), func(a, b Member) int {
		return cmp.Or(model.FalseFirst(p.dead(a), p.dead(b)), model.TrueFirst(a.Healthy, b.Healthy),
			compareCrowding(voters, a.Report, b.Report), cmp.Compare(a.Called(), b.Called()))
	})
	return step(Remove{Member: victim.ID, Repair: !victim.Healthy}, model.RuleShrink, "removing %s, to take the voters from %d to %d", victim.Called(), len(p.cluster.Voters), count)
}

// reportHealth explains what is wrong when no other rule has anything to say.
func reportHealth(p *planner) *Step {
	const r = model.RuleHealth
	for _, m := range p.cluster.Voters {
		switch {
		case m.Healthy && m.Report.Busy != "":
			return waitStep(r, "%s", model.BusyWith(m.Called(), m.Report.Busy))
		case m.Healthy:
		case m.Report != nil:
			return waitStep(r, "%s is not healthy: %s", m.Called(), problemOf(m.Report))
		case len(p.spares()) > 0:
			return waitStep(r, "%s does not answer, and a spare replaces it after %s: run `etcd-manager replace-member %s` to do so now", m.Called(), p.Policy.ReplaceAfter, m.Called())
		default:
			return waitStep(r, "%s does not answer: start it again, or start a member with an empty disk to replace it", m.Called())
		}
	}
	return nil
}
