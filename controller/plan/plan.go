// Package plan is all of a manager's deciding. Next is a pure function from an
// observation to one step, and every step passes Gate. Nothing here does I/O, reads a
// clock or takes a context, so the simulator runs this very code.
package plan

import (
	"cmp"

	"etcd-manager/internal/model"
)

// A rule looks at the observation, and returns a step, a wait, or nothing.
type rule func(*planner) *Step

// planner is an observation with the views of it that most rules need.
type planner struct {
	*Observation
	cluster *Cluster // Nil without quorum.
	spec    model.Spec
	// waiting is the first reason to wait that any rule gave. A rule that waits
	// does not hold up those after it.
	waiting *Step
}

func newPlanner(o *Observation) *planner {
	return &planner{Observation: o, cluster: o.Cluster(), spec: o.Spec()}
}

// Next returns the one step to take next, or a wait, with its reason.
func Next(o Observation) Step {
	p := newPlanner(&o)
	if s := p.first(ownDisk, learnOutcome, replaceDamaged, startAsFounder, retire, join, reviveHung, describeKubeadm); s != nil {
		return *s
	}
	if coordinator := p.coordinator(); coordinator != o.Self.Name {
		// The leader's manager may be kOps' own, or one that names no store.
		if s := p.first(leaveSlowDisk, claimAsMember, prune); s != nil {
			return *s
		}
		return p.otherwise(p.follow(coordinator))
	}
	// What the cluster waits for comes first, since it may name the command that
	// this member waits for too.
	own := p.waiting
	p.waiting = nil
	if s := p.coordinate(); s != nil {
		return *s
	}
	if s := p.first(prune); s != nil {
		return *s
	}
	return p.otherwise(cmp.Or(own, waitStep(model.RuleSteady, "the cluster matches its spec")))
}

// coordinate lists the coordinator's rules, most urgent first.
func (p *planner) coordinate() *Step {
	if s := p.first(found); s != nil || p.agreementOpen() {
		return s
	}
	if p.cluster == nil {
		return p.withoutQuorum()
	}
	if len(p.OutsideVoters(p.cluster)) > 0 {
		return p.first(runCommand, claimAsMember, recordGeneration, leaveToUpstream)
	}
	if p.Store.Paused && !p.ForeignStore() {
		return p.first(runCommand, claimAsMember, recordGeneration, writeSpec, writeQuota, paused)
	}
	return p.first(
		updateAddress, mendLinks, replaceLost, mendCorrupt, changeQuota, mendNoSpace, runCommand, leaveSlowDisk, tendLearner, grow, shrink,
		claimAsMember, recordGeneration, writeSpec, writeQuota, dropHistory, changeVersion, reloadTrust, defragment, reportHealth,
	)
}

func (p *planner) withoutQuorum() *Step {
	if s := cmp.Or(etcdRefuses(p), quorumElsewhere(p)); s != nil {
		p.waiting = cmp.Or(p.waiting, s)
		return nil
	}
	return p.first(claimAsMember, writeSpec, create, autoRecover, lostQuorum)
}

func paused(*planner) *Step {
	return waitStep(model.RulePaused, "automatic steps are paused: run `etcd-manager resume` to release them")
}

// leaveToUpstream says why nothing is changed while another manager may be in charge of a voter.
func leaveToUpstream(p *planner) *Step {
	if names := p.NeverManaged(p.cluster); len(names) > 0 {
		next := "roll those machines"
		if p.Policy.Kubeadm {
			next = "take those over too"
		}
		return waitStep(model.RuleUpstream,
			"only supervising and backing up, since %s may still be in charge of %s: %s, or replace one that is gone as `etcd-manager help replace-member` shows",
			p.predecessor(), model.JoinNames(names), next)
	}
	return waitStep(model.RuleHealth,
		"the etcd of %s answers, but its manager does not, so nothing is changed: unless %s has taken it back, run `etcd-manager doctor` there",
		model.JoinNames(p.OutsideVoters(p.cluster)), p.predecessor())
}

// first returns the first step of the rules that passes the safety gate.
func (p *planner) first(rules ...rule) *Step {
	for _, r := range rules {
		s := r(p)
		if s == nil {
			continue
		}
		s.Base = p.Self.State.Known
		if p.cluster != nil {
			s.Term = p.cluster.Witness.Etcd.Term
		}
		if !s.Waits() {
			obstacle := p.Resting[s.Rule]
			if err := Gate(p.Observation, *s); err != nil {
				obstacle = err.Error()
			}
			if obstacle == "" {
				return s
			}
			s = &Step{Action: Wait{Deferred: s.Reason}, Rule: s.Rule, Reason: s.Reason + "; not yet: " + obstacle, Command: s.Command, Percent: s.Percent}
		}
		if p.waiting == nil {
			p.waiting = s
		}
	}
	return nil
}

func (p *planner) otherwise(s *Step) Step {
	if p.waiting != nil {
		return *p.waiting
	}
	return *s
}

// coordinator names the manager that acts on the whole cluster, or nobody if
// that is the leader's and it does not answer.
func (p *planner) coordinator() model.Name {
	// A proposer keeps the role although its promises have cost the quorum.
	if b := p.highestBallot(); p.agreementOpen() {
		if r := p.Report(b.Proposer); r != nil && r.Boot == b.Boot && r.State.Known.Same(p.Self.State.Known) {
			return r.Name
		}
	}
	if p.cluster != nil {
		if p.cluster.Witness.Etcd.IsLeader() {
			return p.cluster.Witness.Name
		}
		return ""
	}
	for _, r := range p.Reports() {
		if r.State.Known.Generation.Related(p.Self.State.Known.Generation) {
			return r.Name
		}
	}
	return p.Self.Name
}

func (p *planner) follow(coordinator model.Name) *Step {
	if coordinator != "" {
		return waitStep(model.RuleFollow, "the manager of %s is in charge", coordinator)
	}
	if outside := p.NeverManaged(p.cluster); len(outside) > 0 {
		return waitStep(model.RuleUpstream, "only supervising and backing up, since %s may still be in charge of %s", p.predecessor(), model.JoinNames(outside))
	}
	leader, _ := p.cluster.WithID(p.cluster.Witness.Etcd.Leader)
	if leader.Report != nil && leader.Report.Busy == model.StepDefrag {
		return waitStep(model.RuleFollow, "%s", model.BusyWith(leader.Called(), model.StepDefrag))
	}
	if leader.Report != nil || leader.ID == 0 {
		return waitStep(model.RuleFollow, "etcd is changing its leader")
	}
	return waitStep(model.RuleHealth, "etcd has a quorum, but the manager beside its leader %s does not answer: run `etcd-manager doctor` to check the managers' port", leader.Called())
}
