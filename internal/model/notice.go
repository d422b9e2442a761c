package model

import (
	"maps"
	"slices"
)

// Sighting is what a member remembers of a peer's disk.
type Sighting struct {
	Disk DiskID `json:"disk"`
	Boot BootID `json:"boot"`
	Beat uint64 `json:"beat"`
}

// Exposes reports whether the sighting proves that r's disk went back in time.
func (s Sighting) Exposes(r Report) bool {
	return s.Disk == r.State.Disk && s.Boot != r.Boot && s.Beat > r.BootBeat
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
