package model

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// BootID names one run of a daemon.
type BootID string

// Seat is a member's place in one generation: all that it needs to start etcd.
type Seat struct {
	Token Token `json:"token"`
	// ID is etcd's for this member, and Index a Raft index at which the member
	// list had it. Both are zero until they are known.
	ID    MemberID `json:"id,omitzero"`
	Index uint64   `json:"index,omitempty"`
	// Initial is the member list for the first start; Joined tells a learner
	// from a founder.
	Initial []EtcdMember `json:"initial,omitempty"`
	Joined  bool         `json:"joined,omitempty"`
	// Version is the one to run, and Ran the one that last served this data.
	Version Version `json:"version"`
	Ran     Binary  `json:"ran,omitzero"`
	// Started is set once data exists. From then on, missing data is a loss, and
	// etcd must not start afresh as a voter that forgot what it acknowledged.
	Started bool `json:"started,omitempty"`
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

// Sighting is what a member remembers of a peer's disk.
type Sighting struct {
	Disk DiskID `json:"disk"`
	Boot BootID `json:"boot"`
	Beat uint64 `json:"beat"`
}

// State is what a member keeps on its disk. Its methods return a changed copy and
// never write through its pointers, maps or slices, so copies may share them.
type State struct {
	Disk  DiskID  `json:"disk"`
	Known Outcome `json:"known,omitzero"`
	Seat  *Seat   `json:"seat,omitempty"`
	Vote  *Vote   `json:"vote,omitempty"`
	Fault Fault   `json:"fault,omitempty"`

	Roster   Roster `json:"roster,omitzero"`
	Spec     Spec   `json:"spec,omitzero"`
	Revision int64  `json:"revision,omitempty"` // The highest seen.
	// Beat rises at each boot, and every few seconds under writes. A disk that
	// boots with less than a peer has seen has gone back in time.
	Beat uint64            `json:"beat"`
	Seen map[Name]Sighting `json:"seen,omitempty"`
}

// Seated reports whether the member has a place in the newest generation it knows.
func (s State) Seated() bool { return s.Seat != nil && s.Seat.Token == s.Known.Token() }

// Held reports whether a promise keeps the member's etcd stopped.
func (s State) Held() bool { return s.Vote != nil && s.Vote.Terms.Hold }

// Runs reports whether the member's etcd should be running. Nothing else decides it.
func (s State) Runs() bool { return s.Seated() && !s.Held() && s.Fault == "" }

// Founding reports whether the member has yet to start as a founder of the known
// generation. The disk ID makes sure that it does so only once.
func (s State) Founding() bool {
	return !s.Seated() && s.Known.Generation.Awaits(s.Disk)
}

// Apply returns the state after a step, or says why the member must refuse it.
// Fresh is an unused disk ID. The caller makes the result durable before it
// answers, and stops etcd first if the result does not run.
func (s State) Apply(step Step, fresh DiskID) (State, error) {
	switch step.Kind {
	case StepLearn:
		return s.learn(step.Outcome)
	case StepPromise:
		return s.promise(step)
	case StepAccept:
		return s.accept(step)
	case StepInstall:
		return s.install()
	case StepJoin:
		if s.Seat != nil || s.Vote != nil || s.Founding() || step.Seat == nil || step.Seat.Token != s.Known.Token() {
			return s, errors.New("only a spare of the current generation may join")
		}
		s.Seat = step.Seat
	case StepCondemn:
		s.Disk = fresh
		if s.Seat != nil && s.Fault == "" {
			s.Fault = step.Fault
		}
	case StepRetire:
		s.Disk, s.Seat, s.Fault = fresh, nil, ""
	case StepRestart:
		if s.Seat != nil && !step.Version.IsZero() {
			seat := *s.Seat
			seat.Version = step.Version
			s.Seat = &seat
		}
	}
	return s, nil
}

func (s State) learn(o Outcome) (State, error) {
	switch {
	case o.Same(s.Known):
		// An adopted member knows the token before it knows the ancestors.
		if len(o.Generation.Lineage()) > len(s.Known.Generation.Lineage()) {
			s.Known = o
		}
	case o.After(s.Known), s.Seat == nil && !s.Held() && !o.Generation.Related(s.Known.Generation):
		if o.Token() != s.Known.Token() {
			s.Roster = foundersRoster(o.Generation)
		}
		s.Known, s.Vote = o, nil
	default:
		return s, fmt.Errorf("generation %q does not follow %q", o.Token(), s.Known.Token())
	}
	return s, nil
}

func foundersRoster(g *Generation) Roster {
	r := Roster{Token: g.Token}
	for _, f := range g.Founders {
		r.Voters = append(r.Voters, f.Name)
	}
	slices.Sort(r.Voters)
	return r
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

func (s State) install() (State, error) {
	if !s.Founding() {
		return s, errors.New("this member is not a founder that has yet to start")
	}
	g := s.Known.Generation
	seat := Seat{Token: g.Token, Version: g.EtcdVersion, Started: g.Snapshot != nil}
	for _, f := range g.Founders {
		seat.Initial = append(seat.Initial, EtcdMember{Name: f.Name, PeerURLs: f.PeerURLs})
	}
	s.Seat, s.Fault = &seat, ""
	return s, nil
}

// maxSightings bounds State.Seen. Past it, members that left are forgotten.
const maxSightings = 64

// Notice returns the state with what an observation teaches. Urgent means that
// it must be durable before anyone is told; else it may wait for the next beat.
func (s State) Notice(o Observation) (next State, urgent bool) {
	before := s
	if o.SpecFresh() {
		s.Spec = o.Store.Spec
	}
	for _, p := range o.Peers {
		s.Roster = s.Roster.newest(p.State.Roster, s.Known.Token())
	}
	if e := o.Self.Etcd; e != nil && s.Seated() && o.Self.State.Disk == s.Disk && o.Self.State.Known.Token() == s.Known.Token() {
		s.Revision = max(s.Revision, e.Revision)
		if e.Quorum {
			s.Roster = s.Roster.newest(Roster{Token: s.Seat.Token, Index: e.Applied, Voters: e.VoterNames()}, s.Known.Token())
		}
		if e.Quorum && s.Seat.ID == 0 {
			seat := *s.Seat
			seat.ID, seat.Index, seat.Started = e.ID, e.Applied, true
			s.Seat = &seat
		}
	}
	s.Seen = maps.Clone(s.Seen)
	if s.Seen == nil {
		s.Seen = map[Name]Sighting{}
	}
	if len(s.Seen) > maxSightings {
		maps.DeleteFunc(s.Seen, func(n Name, _ Sighting) bool { return !slices.Contains(s.Roster.Voters, n) })
	}
	for _, p := range o.Peers {
		old := s.Seen[p.Name]
		if !old.Exposes(p) {
			s.Seen[p.Name] = Sighting{Disk: p.State.Disk, Boot: p.Boot, Beat: p.State.Beat}
			urgent = urgent || old.Boot != p.Boot || old.Disk != p.State.Disk
		}
	}
	return s, urgent || s.Spec != before.Spec || s.Seat != before.Seat || !slices.Equal(s.Roster.Voters, before.Roster.Voters)
}

// Exposes reports whether the sighting proves that r's disk went back in time.
func (s Sighting) Exposes(r Report) bool {
	return s.Disk == r.State.Disk && s.Boot != r.Boot && s.Beat > r.BootBeat
}

// newest returns the later of two rosters of the given generation.
func (r Roster) newest(o Roster, token Token) Roster {
	if o.Token == token && len(o.Voters) > 0 && (r.Token != token || len(r.Voters) == 0 || o.Index > r.Index) {
		return o
	}
	return r
}

// Union returns the names in any of the lists, sorted and once each.
func Union(lists ...[]Name) []Name {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
