package plan

import (
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// Creation, restore, recovery and reset are one procedure: prepare, agree,
// record, start. The rules here lead a command through it.

// How far a founding command has come at each stage.
const (
	percentPrepared = 60
	percentCopying  = 70
	percentAgreeing = 80
	percentStarting = 90
)

// found runs the oldest founding command, or closes an agreement left open.
func found(p *planner) *Step {
	queue := p.commands(func(c model.Command) bool { return c.Kind.Founds() })
	for i := range queue {
		c := &queue[i]
		if g := p.Self.State.Known.Generation; g != nil && g.Command == c.ID && !c.Result.Done() {
			if p.cluster != nil {
				return finish(c, model.CommandSucceeded, "%s is serving, at revision %d", p.known(), p.cluster.Witness.Etcd.Revision)
			}
			if i < len(queue)-1 || len(p.voted()) > 0 {
				continue // A later command may do better, or has left promises that stop it.
			}
			return serving(c, p.awaitStart(c))
		}
		if s := p.leaveToQuorum(c); s != nil {
			return s
		}
		if s := p.admit(c); s != nil {
			return s
		}
		return serving(c, p.foundFor(c, i < len(queue)-1))
	}
	if len(p.voted()) == 0 {
		return nil
	}
	if p.Token() == "" && p.cannotCreate() == nil {
		return create(p)
	}
	if !p.Store.Known && p.Store.Error == "" {
		return waitStep(model.RuleCarryOn, "reading the store, to learn why the members were asked to stop")
	}
	return p.carryOn()
}

// leaveToQuorum keeps a minority's hands off a command. The quorum reads the same
// store, and runs or refuses it.
func (p *planner) leaveToQuorum(c *model.Command) *Step {
	s := quorumElsewhere(p)
	switch {
	case s == nil || p.agreementOpen():
		return nil
	case c.Kind == model.CommandRecover && p.quorumReports():
		return finish(c, model.CommandFailed, "there is nothing to recover, since %s", s.Reason)
	case c.LostAll && p.quorumReports():
		return finish(c, model.CommandFailed, "the old members are not lost, since %s", s.Reason)
	}
	return s
}

// awaitStart follows a generation that is decided and has no quorum. Founders can
// be lost like any voter, and then the command must not hide what mends that.
func (p *planner) awaitStart(c *model.Command) *Step {
	l := p.losses()
	if l.beyondRepair() {
		return finish(c, model.CommandFailed, "%s was set up, but has %s", p.known(), lostQuorum(p).Reason)
	}
	s := waitStep(ruleOf(c.Kind), "%s is starting%s", p.known(), p.etcdErrors())
	if len(l.usable) < model.Quorum(len(l.voters)) || min(p.Leaderless, p.Now.Sub(p.Self.State.Known.Generation.Created)) >= electionPatience {
		s.Reason = fmt.Sprintf("%s is set up; %s", p.known(), lostQuorum(p).Reason)
	}
	s.Percent = percentStarting
	return s
}

func (p *planner) foundFor(c *model.Command, superseded bool) *Step {
	r, begun := ruleOf(c.Kind), p.agreementOpen()
	if !begun {
		if against := p.againstLostAll(); c.LostAll && against != "" {
			return finish(c, model.CommandFailed, "%s", against)
		}
		if s := p.awaitOutsideVoters(c, superseded); s != nil {
			return s
		}
		if p.cluster != nil && c.Kind == model.CommandRecover {
			return finish(c, model.CommandFailed, "the cluster has a quorum, so there is nothing to recover")
		}
		if s := etcdRefuses(p); s != nil && c.Kind == model.CommandRecover && len(c.Lost) == 0 {
			return finish(c, model.CommandFailed, "%s", s.Reason)
		}
		if names := p.olderVoters(); len(names) > 0 && !c.Restore.Until.IsZero() {
			return finish(c, model.CommandFailed, "an older etcd-manager, which cannot resolve a time, runs on %s: upgrade it, or repeat the command with --backup-identity-file", model.JoinNames(names))
		}
	}
	for _, n := range c.Lost {
		if r := p.Report(n); r != nil && !r.Blank() && !begun {
			return finish(c, model.CommandFailed, "%s is named as lost, but it answers and holds data: repeat the command without `--lost %s`", n, n)
		}
	}
	if p.spec.MemberCount == 0 {
		return p.lacksSpec(r)
	}
	e := p.Electorate(p.lostBy(c))
	e.Terms.Hold = true
	if s := p.lacksMajority(r, e); s != nil {
		if superseded {
			return finish(c, model.CommandFailed, "a later command took its place, since %s", s.Reason)
		}
		// Nothing has been stopped yet, and members that return next week must not set it off.
		if !begun && p.overdue(c) && p.Leaderless >= electionPatience {
			return finish(c, model.CommandFailed, "it expired after waiting for a day, since %s", s.Reason)
		}
		return s
	}
	if s := p.claim(); s != nil {
		return s
	}
	m := motion{rule: r, hold: true, lost: p.lostBy(c)}
	// A proposal that may have been chosen is finished, whatever else would be due.
	if _, bound := latestProposal(p.voted()); !bound && c.Kind != model.CommandRecover {
		if s := p.prepare(c); s != nil {
			return s
		}
	}
	m.propose = func(promised []*model.Report) (model.Outcome, *Step) {
		switch c.Kind {
		case model.CommandRecover:
			return p.proposeSurvivor(c, promised)
		case model.CommandRestore:
			if s := p.prepare(c); s != nil {
				return model.Outcome{}, s
			}
			return p.proposal(c, model.Generation{Origin: model.FromBackup, Source: c.Restore.Backup, Snapshot: p.Self.Stage.Snapshot}, promised)
		}
		return p.proposal(c, model.Generation{Origin: model.FromNothing}, promised)
	}
	return p.agree(m)
}

// olderVoters names the voters whose manager is of the first release.
func (p *planner) olderVoters() []model.Name {
	return slices.DeleteFunc(slices.Clone(p.Roster().Voters), func(n model.Name) bool {
		r := p.Report(n)
		return r == nil || r.Protocol >= model.ProtocolSecondRelease
	})
}

// awaitOutsideVoters holds a command back while kOps' etcd-manager may be in charge.
// That no quorum is in sight proves nothing: this member may have just started.
func (p *planner) awaitOutsideVoters(c *model.Command, superseded bool) *Step {
	outside := p.OutsideVoters(p.cluster)
	if p.cluster == nil {
		outside = slices.DeleteFunc(outside, func(n model.Name) bool {
			return slices.Contains(p.lostBy(c), n) || slices.Contains(p.Census.Deleted, n)
		})
	}
	if len(outside) == 0 {
		return nil
	}
	s := waitStep(ruleOf(c.Kind), "%s waits, since %s may still be in charge of %s", c.Kind, p.predecessor(), model.JoinNames(outside))
	switch {
	case p.cluster != nil:
	case superseded:
		return finish(c, model.CommandFailed, "a later command took its place, since %s", s.Reason)
	case p.Leaderless >= searchPatience:
		s.Reason += ": if that is gone for good, repeat the command with `" + lostFlags(outside) + "`"
	}
	return s
}
