package model

import (
	"cmp"
	"errors"
	"fmt"
)

// BootID names one run of a daemon.
type BootID string

// Membership is a member's place in one generation: all that it needs to start etcd.
type Membership struct {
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

// State is what a member keeps on its disk. Its methods return a changed copy and
// never write through its pointers, maps or slices, so copies may share them.
type State struct {
	Disk       DiskID      `json:"disk"`
	Known      Outcome     `json:"known,omitzero"`
	Membership *Membership `json:"seat,omitempty"`
	Vote       *Vote       `json:"vote,omitempty"`
	Fault      Fault       `json:"fault,omitempty"`

	Roster   Roster `json:"roster,omitzero"`
	Spec     Spec   `json:"spec,omitzero"`
	Revision int64  `json:"revision,omitempty"` // The highest seen.
	// Quota is the cluster's, for etcd's next start. While it is zero, the environment sets it.
	Quota int64 `json:"quota,omitempty"`
	// Counter rises at each boot, and every few seconds under writes. A disk that
	// boots with less than a peer has seen has gone back in time.
	Counter uint64            `json:"beat"`
	Seen    map[Name]Sighting `json:"seen,omitempty"`
}

// IsMember reports whether the member has a place in the newest generation it knows.
func (s State) IsMember() bool { return s.Membership != nil && s.Membership.Token == s.Known.Token() }

// Held reports whether a promise keeps the member's etcd stopped.
func (s State) Held() bool { return s.Vote != nil && s.Vote.Terms.Hold }

// Runs reports whether the member's etcd should be running. Nothing else decides it.
func (s State) Runs() bool { return s.IsMember() && !s.Held() && s.Fault == "" }

// Founding reports whether the member has yet to start as a founder of the known
// generation. The disk ID makes sure that it does so only once.
func (s State) Founding() bool {
	return !s.IsMember() && s.Known.Generation.Awaits(s.Disk)
}

// Transition returns the state after a change, or says why the member must refuse it.
// Fresh is an unused disk ID. The caller makes the result durable before it answers,
// and stops etcd first if the result does not run.
type Transition func(s State, fresh DiskID) (State, error)

// Join makes a spare a learner.
func (s State) Join(membership Membership) (State, error) {
	if s.Membership != nil || s.Vote != nil || s.Founding() || membership.Token != s.Known.Token() {
		return s, errors.New("only a member with no data may join")
	}
	s.Membership = &membership
	return s, nil
}

// Condemn marks the data as unfit to serve.
func (s State) Condemn(fault Fault, fresh DiskID) State {
	s.Disk = fresh
	if s.Membership != nil && s.Fault == "" {
		s.Fault = fault
	}
	return s
}

// Retire makes the member a spare, once its data is set aside.
func (s State) Retire(fresh DiskID) State {
	s.Disk, s.Membership, s.Fault = fresh, nil, ""
	return s
}

// WithVersion changes the etcd that the next start runs, unless v is zero.
func (s State) WithVersion(v Version) State {
	if s.Membership != nil && !v.IsZero() {
		membership := *s.Membership
		membership.Version = v
		s.Membership = &membership
	}
	return s
}

// WithQuota changes the quota of the next start, unless bytes is zero.
func (s State) WithQuota(bytes int64) State {
	s.Quota = cmp.Or(bytes, s.Quota)
	return s
}

// Learn takes an outcome as decided.
func (s State) Learn(o Outcome) (State, error) {
	switch {
	case o.Same(s.Known):
		// An adopted member knows the token before it knows the ancestors.
		if len(o.Generation.Lineage()) > len(s.Known.Generation.Lineage()) {
			s.Known = o
		}
	case o.After(s.Known), s.Membership == nil && !s.Held() && !o.Generation.Related(s.Known.Generation):
		if o.Token() != s.Known.Token() {
			s.Roster = foundersRoster(o.Generation)
		}
		s.Known, s.Vote = o, nil
	default:
		return s, fmt.Errorf("generation %q does not follow %q", o.Token(), s.Known.Token())
	}
	return s, nil
}

// Install gives a founder its place in the known generation.
func (s State) Install() (State, error) {
	if !s.Founding() {
		return s, errors.New("this member has no new data to start from")
	}
	g := s.Known.Generation
	membership := Membership{Token: g.Token, Version: g.EtcdVersion, Started: g.Snapshot != nil}
	for _, f := range g.Founders {
		membership.Initial = append(membership.Initial, EtcdMember{Name: f.Name, PeerURLs: f.PeerURLs})
	}
	s.Membership, s.Fault = &membership, ""
	return s, nil
}
