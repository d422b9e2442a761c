package model

import (
	"slices"
	"testing"
)

func TestAQuorumsVotersAreNotedAfterItHasGoneBackInTime(t *testing.T) {
	s := State{Known: Outcome{Generation: &Generation{Token: "g"}}, Membership: &Membership{Token: "g", ID: 1}}
	spare := Report{Name: "c", State: State{Roster: Roster{Token: "g", Index: 900, Voters: []Name{"a"}}}}
	etcd := &EtcdStatus{ID: 1, Quorum: true, Applied: 20, Members: []EtcdMember{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}}}
	// In its first round, the spare's list may be the later one.
	for round, want := range [][]Name{{"a"}, {"a", "b"}, {"a", "b"}} {
		s, _ = s.Notice(Findings{Self: Report{Name: "a", State: s, Etcd: etcd}, Peers: []Report{spare}})
		if !slices.Equal(s.Roster.Voters, want) {
			t.Errorf("after round %d the roster is %+v, want %v", round, s.Roster, want)
		}
	}
}
