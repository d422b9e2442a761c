package model

import (
	"cmp"
	"maps"
	"slices"
)

// Sighting is what a member remembers of a peer's disk.
type Sighting struct {
	Disk    DiskID `json:"disk"`
	Boot    BootID `json:"boot"`
	Counter uint64 `json:"beat"`
}

// Exposes reports whether the sighting proves that r's disk went back in time.
func (s Sighting) Exposes(r Report) bool {
	return s.Disk == r.State.Disk && s.Boot != r.Boot && s.Counter > r.BootCounter
}

// maxSightings bounds State.Seen. Past it, members that left are forgotten.
const maxSightings = 64

// Findings is what one round of the loop has for a member to remember.
type Findings struct {
	Self  Report
	Peers []Report
	// Spec is zero unless it is current.
	Spec Spec
	// Quota is zero unless the member should take it on without being told to.
	Quota int64
	// Successors are the other voters that are fit to lead, the fittest first.
	Successors []MemberID
}

// Notice returns the state with what the findings teach. Urgent means that
// it must be durable before anyone is told; else it may wait for the next counter.
func (s State) Notice(o Findings) (next State, urgent bool) {
	before := s
	s = s.WithQuota(o.Quota)
	s.Spec = cmp.Or(o.Spec, s.Spec)
	for _, p := range o.Peers {
		s.Roster = s.Roster.Newest(p.State.Roster, s.Known.Token())
	}
	if e := o.Self.Etcd; e != nil && s.IsMember() && o.Self.State.Disk == s.Disk && o.Self.State.Known.Token() == s.Known.Token() {
		s.Revision = max(s.Revision, e.Revision)
		if e.Quorum {
			live := Roster{Token: s.Membership.Token, Index: e.Applied, Voters: e.VoterNames()}
			s.Roster = s.Roster.Newest(live.after(o.Self.State.Roster), s.Known.Token())
		}
		if e.Quorum && s.Membership.ID == 0 {
			membership := *s.Membership
			membership.ID, membership.Index, membership.Started = e.ID, e.Applied, true
			s.Membership = &membership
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
			s.Seen[p.Name] = Sighting{Disk: p.State.Disk, Boot: p.Boot, Counter: p.State.Counter}
			urgent = urgent || old.Boot != p.Boot || old.Disk != p.State.Disk
		}
	}
	return s, urgent || s.Spec != before.Spec || s.Quota != before.Quota || s.Membership != before.Membership || !slices.Equal(s.Roster.Voters, before.Roster.Voters)
}
