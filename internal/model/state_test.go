package model

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"
	"time"
)

func TestObservationSurvivesJSON(t *testing.T) {
	now, id := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), MemberID(1<<63+1)
	g := &Generation{
		Token: "new", Ancestors: []Token{"old"}, Created: now, Origin: FromBackup, Snapshot: &Snapshot{SHA256: "ab", Time: now},
		Founders: []Founder{{Name: "a", Disk: "d", Address: netip.MustParseAddr("fd00::1")}}, EtcdVersion: Version{3, 6, 18},
	}
	r := Report{
		Name: "a", Time: now, Position: &LogPosition{Term: 2, Index: 9}, Binaries: []Binary{{Actual: Version{3, 7, 5}}},
		Etcd: &EtcdStatus{ID: id, Quorum: true, Members: []EtcdMember{{ID: id, Name: "a"}}, Alarms: []AlarmKind{AlarmNoSpace}},
		State: State{
			Known: Outcome{Generation: g, Round: 1}, Seat: &Seat{Token: "new", ID: id}, Seen: map[Name]Sighting{"b": {Beat: 3}},
			Vote: &Vote{Promised: Ballot{Number: 1, Proposer: "a"}, Terms: Terms{Hold: true}, Proposal: &Outcome{Round: 2}},
		},
	}
	want := Observation{
		Now: now, Self: r, Peers: []Report{r}, Alive: []MemberID{id}, Away: map[MemberID]time.Duration{id: time.Minute},
		Store:      StoreView{Known: true, Latest: g, Commands: []Command{{ID: "c", Created: now, Result: &CommandResult{Target: id}}}},
		Leaderless: time.Second, Resting: map[Rule]string{RuleGrow: "not yet"},
	}
	text, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	var got Observation
	if err := json.Unmarshal(text, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s reads back as %+v (%v)", text, got, err)
	}
}

func TestVotesKeepTheirPromises(t *testing.T) {
	low, high := Ballot{Number: 1, Proposer: "b"}, Ballot{Number: 2, Proposer: "a"}
	next := func(token Token) Outcome {
		return Outcome{Generation: &Generation{Token: token, Ancestors: []Token{"old"}}}
	}
	base := Outcome{Generation: &Generation{Token: "old"}}
	s := State{Known: base, Seat: &Seat{Token: "old"}}
	for _, c := range []struct {
		name          string
		step          Step
		refused, runs bool
	}{
		{"a promise stops etcd", Step{Kind: StepPromise, Base: base, Ballot: high, Terms: Terms{Hold: true}}, false, false},
		{"a lower ballot", Step{Kind: StepAccept, Base: base, Ballot: low, Outcome: next("x")}, true, false},
		{"the promised ballot", Step{Kind: StepAccept, Base: base, Ballot: high, Outcome: next("y")}, false, false},
		{"a second value in it", Step{Kind: StepAccept, Base: base, Ballot: high, Outcome: next("z")}, true, false},
		{"another lineage", Step{Kind: StepLearn, Outcome: Outcome{Generation: &Generation{Token: "foreign"}}}, true, false},
		{"carrying on starts etcd", Step{Kind: StepLearn, Outcome: Outcome{Generation: base.Generation, Round: 1}}, false, true},
		{"a late promise", Step{Kind: StepPromise, Base: base, Ballot: high, Terms: Terms{Hold: true}}, true, true},
	} {
		var err error
		if s, err = s.Apply(c.step, "fresh"); (err != nil) != c.refused || s.Runs() != c.runs {
			t.Fatalf("%s: error %v, and etcd runs: %t", c.name, err, s.Runs())
		}
	}
}

func TestFounderThatHasNotHeardIsNotLost(t *testing.T) {
	g := &Generation{Token: "g", Founders: []Founder{{Name: "a", Disk: "a1"}, {Name: "b", Disk: "b1"}, {Name: "c", Disk: "c1"}}}
	o := Observation{
		Self:  Report{Name: "a", State: State{Disk: "a1", Known: Outcome{Generation: g}, Roster: foundersRoster(g)}},
		Peers: []Report{{Name: "b", State: State{Disk: "b1"}}, {Name: "c", State: State{Disk: "wiped"}}},
	}
	if gone := o.Electorate(nil).Gone; !reflect.DeepEqual(gone, []Name{"c"}) {
		t.Errorf("gone are %v, want only c", gone)
	}
}

func TestRepairSparesASlowVoterThatTheQuorumNeeds(t *testing.T) {
	state := State{Known: Outcome{Generation: &Generation{Token: "g"}}, Seat: &Seat{Token: "g"}}
	etcd := &EtcdStatus{ID: 1, Leader: 1, Quorum: true, Members: []EtcdMember{{ID: 1, Name: "a"}, {ID: 2, Name: "slow"}, {ID: 3, Name: "away"}}}
	o := Observation{Self: Report{Name: "slow", State: state}, Peers: []Report{{Name: "a", State: state, Etcd: etcd}}}
	restart := Step{Kind: StepRestart, Repair: true, Member: 2, On: []Name{"slow"}, Base: state.Known}
	if err := Gate(&o, restart); err != nil {
		t.Errorf("an etcd that is down may be restarted, but: %v", err)
	}
	if o.Self.Process.Running = true; Gate(&o, restart) == nil {
		t.Error("the gate lets a running etcd stop, although only it can be the second of the quorum")
	}
}
