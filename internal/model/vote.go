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

// ballot returns the vote with its promise raised to b.
func (s State) ballot(base Outcome, b Ballot, terms Terms) (Vote, error) {
	var v Vote
	if s.Vote != nil {
		v = *s.Vote
	}
	switch {
	case !base.Same(s.Known):
		return v, errors.New("this member has not heard of the last restore, recovery or reset, or the one that asks has not")
	case b.Compare(v.Promised) < 0:
		return v, fmt.Errorf("it already follows the manager of %s", v.Promised.Proposer)
	}
	v.Promised = b
	v.Terms = Terms{
		Members: Union(v.Terms.Members, terms.Members),
		Lost:    Union(v.Terms.Lost, terms.Lost),
		Hold:    v.Terms.Hold || terms.Hold,
	}
	return v, nil
}

// Promise is the first phase of Paxos, in the agreement that follows base.
func (s State) Promise(base Outcome, b Ballot, terms Terms) (State, error) {
	if base.After(s.Known) {
		s, _ = s.Learn(base) // A proposer starts only from what was decided.
	}
	v, err := s.ballot(base, b, terms)
	if err != nil {
		return s, err
	}
	s.Vote = &v
	return s, nil
}

// Accept is the second phase.
func (s State) Accept(base Outcome, b Ballot, terms Terms, proposal Outcome) (State, error) {
	v, err := s.ballot(base, b, terms)
	switch {
	case err != nil:
		return s, err
	case !proposal.After(s.Known):
		return s, errors.New("the request is out of date")
	case v.Proposal != nil && v.Accepted == b && !v.Proposal.Same(proposal):
		return s, errors.New("it has already agreed to something else")
	}
	v.Accepted, v.Proposal = b, &proposal
	v.Terms.Hold = v.Terms.Hold || proposal.Token() != s.Known.Token()
	s.Vote = &v
	return s, nil
}
