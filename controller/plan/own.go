package plan

import (
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// The rules here concern a manager's own member. Every manager follows them.

const (
	hungAfter = 20 * time.Second
	// A start may replay a long log or take in a large snapshot.
	startHungAfter = 5 * time.Minute
	// Without a quorum, cutting a slow start short would prolong the outage.
	allHungAfter = 20 * time.Minute
)

// ownDisk stops using data that peers prove unfit.
func ownDisk(p *planner) *Step {
	condemn := func(f model.Fault, format string, args ...any) *Step {
		return step(Condemn{Fault: f}, model.RuleOwnData, format, args...)
	}
	for _, peer := range p.Peers {
		if peer.State.Seen[p.Self.Name].Exposes(p.Self) {
			return condemn(model.FaultRolledBack, "the disk of %s has gone back in time: %s has seen a later state of it", p.Self.Name, peer.Name)
		}
	}
	membership := p.Self.State.Membership
	if p.Self.State.Runs() && !membership.Started && !membership.Joined && !p.Self.HasData && !p.Self.Process.Running && p.servedAndGone() {
		return condemn(model.FaultRolledBack, "the disk of %s has gone back to before its first start: the store shows that the cluster has served", p.Self.Name)
	}
	if p.cluster == nil || !p.Self.State.Runs() {
		return nil
	}
	if _, listed := p.cluster.WithID(membership.ID); !listed && membership.ID != 0 && p.cluster.Witness.Etcd.Applied >= membership.Index {
		return condemn(model.FaultRemoved, "%s was removed from the cluster", p.Self.Name)
	}
	if membership.ID != 0 || p.Self.Etcd != nil {
		return nil
	}
	if _, listed := p.cluster.Named(p.Self.Name); !listed {
		return condemn(model.FaultRemoved, "%s was removed from the cluster before it started", p.Self.Name)
	}
	moved := !slices.ContainsFunc(membership.Initial, func(m model.EtcdMember) bool {
		return m.Name == p.Self.Name && model.SharesURL(m.PeerURLs, p.Self.PeerURLs)
	})
	if moved && !membership.Started && !p.Self.HasData {
		return condemn(model.FaultReplaced, "%s moved to another address before its first start", p.Self.Name)
	}
	return nil
}

// learnOutcome takes over any later outcome that a peer or the store knows.
func learnOutcome(p *planner) *Step {
	learn := func(o model.Outcome, from string) *Step {
		if o.Generation == nil {
			return step(Learn{o}, model.RuleGeneration, "learning from %s that the last attempt to start was called off", from)
		}
		return step(Learn{o}, model.RuleGeneration, "learning from %s about %s", from, clusterOf(o.Generation))
	}
	known := p.Self.State.Known
	for _, peer := range p.Peers {
		o := peer.State.Known
		if o.After(known) || o.Same(known) && len(o.Generation.Lineage()) > len(known.Generation.Lineage()) {
			return learn(o, string(peer.Name))
		}
	}
	switch o := (model.Outcome{Generation: p.Store.Latest}); {
	case p.ForeignStore():
	case o.After(known):
		return learn(o, "the store")
	case o.Token() == known.Token() && len(o.Generation.Lineage()) > len(known.Generation.Lineage()):
		// A member that took its token from its data has forgotten the ancestors.
		o.Round = known.Round
		return learn(o, "the store")
	}
	// A blank member may have believed another cluster's store.
	ours := func(r model.Report) bool {
		return r.State.Membership != nil && r.State.Known.Generation.Related(known.Generation)
	}
	if p.Self.Blank() && !p.Self.State.Held() && !slices.ContainsFunc(p.Peers, ours) {
		for _, peer := range p.Peers {
			if peer.State.Membership != nil {
				return learn(peer.State.Known, string(peer.Name))
			}
		}
	}
	return nil
}

// startAsFounder installs the first data of a generation that names this member.
func startAsFounder(p *planner) *Step {
	if !p.Self.State.Founding() {
		return nil
	}
	g := p.Self.State.Known.Generation
	if !p.foundedJustNow() && !p.hasLiveData() {
		// This disk may have been copied before the generation began, and put back since.
		switch {
		case !p.Store.Surveyed:
			return waitStep(model.RuleGeneration, "%s starts once the store shows that %s has not served yet%s", p.Self.Name, p.known(), after(": ", p.Store.Error))
		case p.servedAndGone():
			return waitStep(model.RuleGeneration, "%s does not start afresh, since the cluster has served before", p.Self.Name)
		}
	}
	if p.Self.Holds(g.Snapshot) {
		return step(Install{}, model.RuleGeneration, "starting %s in %s", p.Self.Name, p.known())
	}
	if s := p.spread(model.RuleGeneration, g.Snapshot, []*model.Report{&p.Self}); s != nil {
		return s
	}
	return step(Retire{}, model.RuleGeneration, "%s cannot get the snapshot of %s, and will join as a learner", p.Self.Name, p.known())
}

// foundedJustNow reports whether the store got the known generation while this manager
// ran. No disk has been put back under it since, so it cannot have served before.
func (p *planner) foundedJustNow() bool {
	g := p.Self.State.Known.Generation
	return g != nil && p.Store.Read && g.Number() > p.Store.FirstLatest
}

// hasLiveData reports whether a member that answers has begun the known generation. It
// remembers what it saw of the other founders' disks, and so can speak against them.
func (p *planner) hasLiveData() bool {
	return slices.ContainsFunc(p.Reports(), func(r *model.Report) bool {
		return r.State.IsMember() && r.State.Known.Token() == p.Token() && r.State.Fault == "" && (r.HasData || r.Process.Running)
	})
}

// servedAndGone reports whether the store shows that the known generation has served,
// while no member that answers has its data. A founder that started now would serve the
// generation's first state as if nothing had been written since.
func (p *planner) servedAndGone() bool {
	_, backedUp := p.Store.Backups.Spans[p.Token()]
	roster := p.Store.Report.Roster
	return (backedUp || roster.Token == p.Token() && roster.Index > 0) && !p.foundedJustNow() && !p.hasLiveData()
}

// replaceDamaged gives up data on which etcd fails, but only beside a quorum that can
// give it back, and for one member at a time: whatever struck it may strike the others.
func replaceDamaged(p *planner) *Step {
	if !p.Self.Process.Damaged || !p.Self.State.Runs() || p.cluster == nil {
		return nil
	}
	if other := p.replacementAhead(); other != "" {
		return waitStep(model.RuleOwnData, "the data of %s is damaged, and is replaced once %s votes again", p.Self.Name, other)
	}
	return step(Condemn{Fault: model.FaultCorrupt}, model.RuleOwnData, "the data of %s is damaged%s", p.Self.Name, after(": ", p.Self.Process.Error))
}

// replacementAhead names a member whose replacement is under way, or comes first.
func (p *planner) replacementAhead() model.Name {
	if own, _ := p.cluster.Named(p.Self.Name); own.Learner {
		return ""
	}
	if len(p.cluster.Learners) > 0 {
		return p.cluster.Learners[0].Called()
	}
	for _, m := range p.cluster.Voters {
		if r := m.Report; r != nil && r != &p.Self && (r.State.Fault != "" || r.Blank() || r.Process.Damaged && r.Name < p.Self.Name) {
			return r.Name
		}
	}
	if spares := p.spares(); len(spares) > 0 && len(p.cluster.Voters) < p.spec.MemberCount {
		return spares[0].Name
	}
	return ""
}

// retire sets aside data that will never serve again.
func retire(p *planner) *Step {
	switch state := p.Self.State; {
	case state.Founding():
	case state.Fault != "":
		return step(Retire{}, model.RuleOwnData, "setting aside the data of %s (%s)", p.Self.Name, state.Fault)
	case !state.IsMember() && !p.Self.Blank():
		return step(Retire{}, model.RuleOwnData, "setting aside the data of %s, which is from before the last restore, recovery or reset", p.Self.Name)
	}
	return nil
}

// join takes the learner's membership that the coordinator made for this member.
func join(p *planner) *Step {
	if p.cluster == nil || !p.Self.Blank() || p.Self.State.Vote != nil {
		return nil
	}
	m, found := p.cluster.Find(func(m Member) bool { return m.Learner && m.Name == "" && m.Report == &p.Self })
	// etcd admits no release while a downgrade is enabled.
	if !found || !p.cluster.Witness.Etcd.DowngradeTo.IsZero() {
		return nil
	}
	// The list was read after Applied, so the entry may be later than that. The
	// member notes its ID itself once etcd runs.
	membership := model.Membership{Token: p.Token(), Joined: true, Version: p.joinVersion(), Initial: slices.Clone(p.cluster.Witness.Etcd.Members)}
	for i := range membership.Initial {
		if membership.Initial[i].ID == m.ID {
			membership.Initial[i].Name = p.Self.Name
		}
	}
	return step(Join{membership}, model.RuleJoin, "%s joins as a learner", p.Self.Name)
}

// reviveHung kills an etcd that has stopped answering. One that never answered
// may only be waiting for a quorum, or be a learner, which the coordinator times.
func reviveHung(p *planner) *Step {
	proc := p.Self.Process
	if !proc.Running || p.Self.Etcd != nil || p.Self.Busy != "" || proc.Working != "" || proc.Refusal != "" || proc.Silent < hungAfter {
		return nil
	}
	switch {
	case proc.Answered:
	case p.cluster != nil:
		if m, _ := p.cluster.Named(p.Self.Name); m.Learner || proc.Silent < startHungAfter {
			return nil
		}
	default:
		if l := p.losses(); len(l.usable) < model.Quorum(len(l.voters)) || min(proc.Silent, p.Leaderless) < allHungAfter {
			return nil
		}
	}
	return step(Revive{}, model.RuleHung, "restarting the etcd of %s, which has not answered for %s", p.Self.Name, proc.Silent.Round(time.Second))
}
