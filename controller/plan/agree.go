package plan

import (
	"slices"

	"etcd-manager/internal/model"
)

// Managers choose the next outcome by single-decree Paxos. The proposer keeps no
// state: votes are durable and show in reports, so each phase is planned afresh
// from an observation, and any manager can finish what another began.

// motion is what a proposer wants, should no earlier proposal bind it.
type motion struct {
	rule model.Rule
	// hold stops each member's etcd as it promises. Every founding needs it.
	hold bool
	lost []model.Name
	// propose is called once enough have promised. It returns the outcome, or
	// the step that must come before there can be one.
	propose func(promised []*model.Report) (model.Outcome, *Step)
}

func (p *planner) participants() []*model.Report {
	return p.Voting(func(*model.Vote) bool { return true })
}

func (p *planner) voted() []*model.Report {
	return p.Voting(func(v *model.Vote) bool { return v != nil })
}

func (p *planner) highestBallot() (b model.Ballot) {
	for _, r := range p.voted() {
		if r.State.Vote.Promised.Compare(b) > 0 {
			b = r.State.Vote.Promised
		}
	}
	return b
}

// agree returns the next step towards an outcome.
func (p *planner) agree(m motion) *Step {
	e := p.Electorate(m.lost)
	e.Terms.Hold = m.hold
	// Nothing is stopped for a vote that cannot be won.
	if s := p.lacksMajority(m.rule, e); s != nil {
		return s
	}
	ballot := p.highestBallot()
	if ballot.Proposer != p.Self.Name || ballot.Boot != p.Self.Boot {
		ballot = model.Ballot{Number: ballot.Number + 1, Proposer: p.Self.Name, Boot: p.Self.Boot}
	}
	promised := p.Voting(func(v *model.Vote) bool { return v != nil && v.Promised == ballot && (v.Terms.Hold || !m.hold) })
	if !slices.Contains(promised, &p.Self) || e.Enough(model.Names(promised)) != nil {
		return p.askForPromises(m.rule, ballot, e.Terms)
	}
	outcome, bound := latestProposal(promised)
	if !bound {
		var before *Step
		outcome, before = m.propose(promised)
		if before != nil {
			return before
		}
	}
	accepted := slices.DeleteFunc(slices.Clone(promised), func(r *model.Report) bool { return r.State.Vote.Accepted != ballot })
	if e.Enough(model.Names(accepted)) == nil {
		return p.decided(m.rule, outcome)
	}
	return p.askToAccept(m.rule, outcome, ballot, e, promised)
}

func (p *planner) lacksMajority(r model.Rule, e Electorate) *Step {
	if e.Unsure && e.Terms.Hold {
		return waitStep(r, "the provider's list of members is incomplete, so it is not known who must take part: run `etcd-manager doctor`")
	}
	err := e.Enough(model.Names(p.participants()))
	if err == nil {
		return nil
	}
	absent := slices.DeleteFunc(slices.Clone(e.Terms.Members), func(n model.Name) bool {
		return p.Report(n) != nil || slices.Contains(e.Terms.Lost, n)
	})
	if len(absent) == 0 && e.Voters == nil && p.Census.Endpoints > max(len(e.Terms.Members), p.spec.MemberCount) {
		return waitStep(r, "%v: start the others, or take those that are gone out of --join and the seed files", err)
	}
	if len(absent) == 0 {
		return waitStep(r, "%v: start more members, or lower the count as `etcd-manager help configure-cluster` shows", err)
	}
	// The flags are complete, since a new command does not inherit the last one's.
	gone := model.Union(absent, e.Terms.Lost)
	advice := "repeat the command with `" + lostFlags(gone) + "`"
	switch r {
	case model.RuleCreate:
		advice = "run `etcd-manager reset " + lostFlags(gone) + "`"
	case model.RuleCarryOn:
		l := p.losses()
		l.silent = gone
		advice = p.mend(l)
	}
	return waitStep(r, "%v: start %s, or if gone for good, %s", err, model.JoinNames(absent), advice)
}

func (p *planner) askForPromises(r model.Rule, ballot model.Ballot, terms model.Terms) *Step {
	promise := Promise{To: to(model.Names(p.participants())...), Ballot: ballot, Terms: terms}
	if r == model.RuleCarryOn {
		return step(promise, r, "asking the members to call off an unfinished restore, recovery or reset").at(percentAgreeing)
	}
	return step(promise, r, "asking the members to get ready to start from %s", aimOf(r)).at(percentAgreeing)
}

// latestProposal returns the proposal of the highest ballot that any accepted.
// It may have been chosen, so it binds every later proposer.
func latestProposal(promised []*model.Report) (o model.Outcome, found bool) {
	var highest model.Ballot
	for _, r := range promised {
		if v := r.State.Vote; v.Proposal != nil && v.Accepted.Compare(highest) > 0 {
			o, highest, found = *v.Proposal, v.Accepted, true
		}
	}
	return o, found
}

func (p *planner) askToAccept(r model.Rule, o model.Outcome, ballot model.Ballot, e Electorate, promised []*model.Report) *Step {
	what := "to carry on as before"
	if o.Token() != p.Token() {
		what = "to start from " + aimOf(r)
		if staging := p.spread(r, o.Generation.Snapshot, promised); staging != nil {
			return staging
		}
		promised = slices.DeleteFunc(slices.Clone(promised), func(r *model.Report) bool { return !r.Holds(o.Generation.Snapshot) })
	}
	// The proposer accepts first. Its own vote then pins the ballot to one value.
	accept := Accept{To: to(p.Self.Name), Ballot: ballot, Terms: e.Terms, Outcome: o}
	if own := p.Self.State.Vote; own.Accepted == ballot {
		accept.On = model.Names(promised)
		if e.Enough(accept.On) != nil {
			return p.askForPromises(r, ballot, e.Terms)
		}
	}
	return step(accept, r, "asking the members to agree %s", what).at(percentAgreeing)
}

func (p *planner) decided(r model.Rule, o model.Outcome) *Step {
	if o.Token() == p.Token() {
		return step(Learn{o}, r, "the members agreed to carry on as before").at(percentStarting)
	}
	return step(Record{o}, r, "the members agreed to start from %s", aimOf(r)).at(percentStarting)
}

// carryOn closes an agreement that nobody wants any more. It stops no etcd, and
// still ends in a new generation if that may have been chosen.
func (p *planner) carryOn() *Step {
	return p.agree(motion{rule: model.RuleCarryOn, propose: func([]*model.Report) (model.Outcome, *Step) {
		o := p.Self.State.Known
		o.Round++
		return o, nil
	}})
}
