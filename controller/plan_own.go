package controller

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
func ownDisk(p *planner) *model.Step {
	condemn := func(f model.Fault, format string, args ...any) *model.Step {
		s := step(model.StepCondemn, model.RuleOwnData, format, args...)
		s.Fault = f
		return s
	}
	for _, peer := range p.Peers {
		if peer.State.Seen[p.Self.Name].Exposes(p.Self) {
			return condemn(model.FaultRolledBack, "the disk of %s has gone back in time: %s has seen a later state of it", p.Self.Name, peer.Name)
		}
	}
	seat := p.Self.State.Seat
	if p.cluster == nil || !p.Self.State.Runs() {
		return nil
	}
	if _, listed := p.cluster.WithID(seat.ID); !listed && seat.ID != 0 && p.cluster.Witness.Etcd.Applied >= seat.Index {
		return condemn(model.FaultRemoved, "%s was removed from the cluster", p.Self.Name)
	}
	if seat.ID != 0 || p.Self.Etcd != nil {
		return nil
	}
	if _, listed := p.cluster.Named(p.Self.Name); !listed {
		return condemn(model.FaultRemoved, "%s was removed from the cluster before it started", p.Self.Name)
	}
	moved := !slices.ContainsFunc(seat.Initial, func(m model.EtcdMember) bool {
		return m.Name == p.Self.Name && model.SharesURL(m.PeerURLs, p.Self.PeerURLs)
	})
	if moved && !seat.Started && !p.Self.HasData {
		return condemn(model.FaultReplaced, "%s moved to another address before its first start", p.Self.Name)
	}
	return nil
}

// learnOutcome takes over any later outcome that a peer or the store knows.
func learnOutcome(p *planner) *model.Step {
	learn := func(o model.Outcome, from string) *model.Step {
		s := step(model.StepLearn, model.RuleGeneration, "%s knows that generation %s is current", from, o.Token())
		if o.Generation == nil {
			s.Reason = from + " knows that the last proposal was dropped"
		}
		s.Outcome = o
		return s
	}
	known := p.Self.State.Known
	for _, peer := range p.Peers {
		o := peer.State.Known
		if o.After(known) || o.Same(known) && len(o.Generation.Lineage()) > len(known.Generation.Lineage()) {
			return learn(o, string(peer.Name))
		}
	}
	if o := (model.Outcome{Generation: p.Store.Latest}); o.After(known) {
		return learn(o, "the store")
	}
	// A blank member may have believed another cluster's store.
	ours := func(r model.Report) bool {
		return r.State.Seat != nil && r.State.Known.Generation.Related(known.Generation)
	}
	if p.Self.Blank() && !p.Self.State.Held() && !slices.ContainsFunc(p.Peers, ours) {
		for _, peer := range p.Peers {
			if peer.State.Seat != nil {
				return learn(peer.State.Known, string(peer.Name))
			}
		}
	}
	return nil
}

// startAsFounder installs the first data of a generation that names this member.
func startAsFounder(p *planner) *model.Step {
	if !p.Self.State.Founding() {
		return nil
	}
	g := p.Self.State.Known.Generation
	if p.Self.Holds(g.Snapshot) {
		return step(model.StepInstall, model.RuleGeneration, "starting %s as a founder of generation %s", p.Self.Name, g.Token)
	}
	if s := p.spread(model.RuleGeneration, g.Snapshot, []*model.Report{&p.Self}); s != nil {
		return s
	}
	return step(model.StepRetire, model.RuleGeneration, "%s cannot get the first snapshot of generation %s, and will join as a learner", p.Self.Name, g.Token)
}

// retire sets aside data that will never serve again.
func retire(p *planner) *model.Step {
	switch state := p.Self.State; {
	case state.Founding():
	case state.Fault != "":
		return step(model.StepRetire, model.RuleOwnData, "setting aside the data of %s (%s)", p.Self.Name, state.Fault)
	case !state.Seated() && !p.Self.Blank():
		return step(model.StepRetire, model.RuleOwnData, "setting aside the data of %s, which is not of the current generation", p.Self.Name)
	}
	return nil
}

// join takes the learner's seat that the coordinator made for this member.
func join(p *planner) *model.Step {
	if p.cluster == nil || !p.Self.Blank() || p.Self.State.Vote != nil {
		return nil
	}
	m, found := p.cluster.Find(func(m model.Member) bool { return m.Learner && m.Name == "" && m.Report == &p.Self })
	// etcd admits no release while a downgrade is enabled.
	if !found || !p.cluster.Witness.Etcd.DowngradeTo.IsZero() {
		return nil
	}
	// The list was read after Applied, so the entry may be later than that. The
	// member notes its ID itself once etcd runs.
	seat := &model.Seat{Token: p.Token(), Joined: true, Version: p.joinVersion(), Initial: slices.Clone(p.cluster.Witness.Etcd.Members)}
	for i := range seat.Initial {
		if seat.Initial[i].ID == m.ID {
			seat.Initial[i].Name = p.Self.Name
		}
	}
	s := step(model.StepJoin, model.RuleJoin, "%s joins as a learner", p.Self.Name)
	s.Seat = seat
	return s
}

// reviveHung kills an etcd that has stopped answering. One that never answered
// may only be waiting for a quorum, or be a learner, which the coordinator times.
func reviveHung(p *planner) *model.Step {
	proc := p.Self.Process
	if !proc.Running || p.Self.Etcd != nil || p.Self.Busy != "" || proc.Silent < hungAfter {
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
	return step(model.StepRevive, model.RuleHung, "restarting the etcd of %s, which has not answered for %s", p.Self.Name, proc.Silent.Round(time.Second))
}
