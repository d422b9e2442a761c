package model

import (
	"cmp"
	"errors"
	"fmt"
)

// Ballot orders the attempts at one agreement. It carries the proposer's boot
// ID, so that not even a wiped proposer can use a ballot twice.
type Ballot struct {
	Number   int    `json:"number"`
	Proposer Name   `json:"proposer"`
	Boot     BootID `json:"boot"`
}

// Compare orders ballots.
func (b Ballot) Compare(o Ballot) int {
	return cmp.Or(cmp.Compare(b.Number, o.Number), cmp.Compare(b.Proposer, o.Proposer), cmp.Compare(b.Boot, o.Boot))
}

// Terms are the conditions of an agreement. They only ever grow, so that a later
// proposer's majority overlaps an earlier one's.
type Terms struct {
	Members []Name `json:"members,omitempty"`
	Lost    []Name `json:"lost,omitempty"`
	// Hold stops the member's etcd until the outcome is known.
	Hold bool `json:"hold,omitempty"`
}

// Vote is a member's open promise in the agreement that follows its known outcome.
type Vote struct {
	Promised Ballot `json:"promised"`
	Terms    Terms  `json:"terms"`
	// Proposal is what it last accepted, in the ballot Accepted.
	Accepted Ballot   `json:"accepted,omitzero"`
	Proposal *Outcome `json:"proposal,omitempty"`
}

// ballot returns the vote with its promise raised to the step's ballot.
func (s State) ballot(step Step) (Vote, error) {
	var v Vote
	if s.Vote != nil {
		v = *s.Vote
	}
	switch {
	case !step.Base.Same(s.Known):
		return v, errors.New("the proposer and this member know different outcomes")
	case step.Ballot.Compare(v.Promised) < 0:
		return v, fmt.Errorf("already promised to %s", v.Promised.Proposer)
	}
	v.Promised = step.Ballot
	v.Terms = Terms{
		Members: Union(v.Terms.Members, step.Terms.Members),
		Lost:    Union(v.Terms.Lost, step.Terms.Lost),
		Hold:    v.Terms.Hold || step.Terms.Hold,
	}
	return v, nil
}

func (s State) promise(step Step) (State, error) {
	if step.Base.After(s.Known) {
		s, _ = s.learn(step.Base) // A proposer starts only from what was decided.
	}
	v, err := s.ballot(step)
	if err != nil {
		return s, err
	}
	s.Vote = &v
	return s, nil
}

func (s State) accept(step Step) (State, error) {
	v, err := s.ballot(step)
	switch {
	case err != nil:
		return s, err
	case !step.Outcome.After(s.Known):
		return s, errors.New("the proposal does not follow the known outcome")
	case v.Proposal != nil && v.Accepted == step.Ballot && !v.Proposal.Same(step.Outcome):
		return s, errors.New("another proposal was accepted in this ballot")
	}
	v.Accepted, v.Proposal = step.Ballot, &step.Outcome
	v.Terms.Hold = v.Terms.Hold || step.Outcome.Token() != s.Known.Token()
	s.Vote = &v
	return s, nil
}
