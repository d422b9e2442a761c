package plan

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"etcd-manager/internal/model"
)

func TestObservationSurvivesJSON(t *testing.T) {
	now, id := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), model.MemberID(1<<63+1)
	g := &model.Generation{
		Token: "new", Ancestors: []model.Token{"old"}, Created: now, Origin: model.FromBackup, Snapshot: &model.Snapshot{SHA256: "ab", Time: now},
		Founders: []model.Founder{{Name: "a", Disk: "d", Address: netip.MustParseAddr("fd00::1")}}, EtcdVersion: model.Version{Major: 3, Minor: 6, Patch: 18},
	}
	r := model.Report{
		Name: "a", Time: now, Position: &model.LogPosition{Term: 2, Index: 9}, Binaries: []model.Binary{{Actual: model.Version{Major: 3, Minor: 7, Patch: 5}}},
		Etcd: &model.EtcdStatus{ID: id, Quorum: true, Members: []model.EtcdMember{{ID: id, Name: "a"}}, Alarms: []model.AlarmKind{model.AlarmNoSpace}},
		State: model.State{
			Known: model.Outcome{Generation: g, Round: 1}, Membership: &model.Membership{Token: "new", ID: id}, Seen: map[model.Name]model.Sighting{"b": {Counter: 3}},
			Vote: &model.Vote{Promised: model.Ballot{Number: 1, Proposer: "a"}, Terms: model.Terms{Hold: true}, Proposal: &model.Outcome{Round: 2}},
		},
	}
	want := Observation{
		Now: now, Self: r, Peers: []model.Report{r}, Alive: []model.MemberID{id}, Away: map[model.MemberID]time.Duration{id: time.Minute},
		Store:      StoreView{Known: true, Latest: g, Commands: []model.Command{{ID: "c", Created: now, Result: &model.CommandResult{Target: id}}}},
		Leaderless: time.Second, Resting: map[model.Rule]string{model.RuleGrow: "not yet"},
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
	low, high := model.Ballot{Number: 1, Proposer: "b"}, model.Ballot{Number: 2, Proposer: "a"}
	next := func(token model.Token) model.Outcome {
		return model.Outcome{Generation: &model.Generation{Token: token, Ancestors: []model.Token{"old"}}}
	}
	base := model.Outcome{Generation: &model.Generation{Token: "old"}}
	s := model.State{Known: base, Membership: &model.Membership{Token: "old"}}
	for _, c := range []struct {
		name          string
		step          Step
		refused, runs bool
	}{
		{"a promise stops etcd", Step{Base: base, Action: Promise{Ballot: high, Terms: model.Terms{Hold: true}}}, false, false},
		{"a lower ballot", Step{Base: base, Action: Accept{Ballot: low, Outcome: next("x")}}, true, false},
		{"the promised ballot", Step{Base: base, Action: Accept{Ballot: high, Outcome: next("y")}}, false, false},
		{"a second value in it", Step{Base: base, Action: Accept{Ballot: high, Outcome: next("z")}}, true, false},
		{"another lineage", Step{Action: Learn{Outcome: model.Outcome{Generation: &model.Generation{Token: "foreign"}}}}, true, false},
		{"carrying on starts etcd", Step{Action: Learn{Outcome: model.Outcome{Generation: base.Generation, Round: 1}}}, false, true},
		{"a late promise", Step{Base: base, Action: Promise{Ballot: high, Terms: model.Terms{Hold: true}}}, true, true},
	} {
		var err error
		if s, err = c.step.Apply(s, "fresh"); (err != nil) != c.refused || s.Runs() != c.runs {
			t.Fatalf("%s: error %v, and etcd runs: %t", c.name, err, s.Runs())
		}
	}
}

func TestFounderThatHasNotHeardIsNotLost(t *testing.T) {
	g := &model.Generation{Token: "g", Founders: []model.Founder{{Name: "a", Disk: "a1"}, {Name: "b", Disk: "b1"}, {Name: "c", Disk: "c1"}}}
	o := Observation{
		Self:  model.Report{Name: "a", State: model.State{Disk: "a1", Known: model.Outcome{Generation: g}, Roster: model.Roster{Token: "g", Voters: []model.Name{"a", "b", "c"}}}},
		Peers: []model.Report{{Name: "b", State: model.State{Disk: "b1"}}, {Name: "c", State: model.State{Disk: "wiped"}}},
	}
	if gone := o.Electorate(nil).Gone; !reflect.DeepEqual(gone, []model.Name{"c"}) {
		t.Errorf("gone are %v, want only c", gone)
	}
}

func TestRepairSparesASlowVoterThatTheQuorumNeeds(t *testing.T) {
	state := model.State{Known: model.Outcome{Generation: &model.Generation{Token: "g"}}, Membership: &model.Membership{Token: "g"}}
	etcd := &model.EtcdStatus{ID: 1, Leader: 1, Quorum: true, Members: []model.EtcdMember{{ID: 1, Name: "a"}, {ID: 2, Name: "slow"}, {ID: 3, Name: "away"}}}
	o := Observation{Self: model.Report{Name: "slow", State: state}, Peers: []model.Report{{Name: "a", State: state, Etcd: etcd}}}
	restart := Step{Action: Restart{Outage: Outage{To: to("slow"), Member: 2, Repair: true}}, Base: state.Known}
	if err := Gate(&o, restart); err != nil {
		t.Errorf("an etcd that is down may be restarted, but: %v", err)
	}
	o.Self.Process.Running = true
	if Gate(&o, restart) == nil {
		t.Error("the gate lets a running etcd stop, although only it can be the second of the quorum")
	}
}

type unknownAction struct{}

func (unknownAction) Kind() model.StepKind { return "format-disk" }

func TestTheGateRefusesAKindThatItDoesNotKnow(t *testing.T) {
	for _, s := range []Step{{}, {Action: unknownAction{}}} {
		if Gate(&Observation{}, s) == nil {
			t.Errorf("the step %q passed", s.Kind())
		}
	}
}

func TestALearnerThatMayBeCutOffIsNotCountedOn(t *testing.T) {
	const leader, learner = model.MemberID(1), model.MemberID(9)
	for _, c := range []struct {
		name         string
		voters, down int
		follows      model.MemberID
		lag          uint64
		refused      bool
	}{
		{"a lag beside a whole cluster", 3, 0, leader, 5, false},
		{"no leader", 3, 0, 0, 0, true},
		{"a lag while a voter is down", 3, 1, leader, 1, true},
		{"no lag while a voter is down", 3, 1, leader, 0, false},
		{"a lag of the second voter", 1, 0, leader, 1, true},
		{"no lag of the second voter", 1, 0, leader, 0, false},
	} {
		cluster := &Cluster{Witness: &model.Report{Etcd: &model.EtcdStatus{Leader: leader, Committed: 100}}}
		for i := range c.voters {
			listed := model.EtcdMember{ID: leader + model.MemberID(i), Name: model.Name(rune('a' + i))}
			cluster.Witness.Etcd.Members = append(cluster.Witness.Etcd.Members, listed)
			cluster.Voters = append(cluster.Voters, Member{EtcdMember: listed, Report: cluster.Witness, Healthy: i < c.voters-c.down})
		}
		cluster.Witness.State.Roster.Voters = cluster.Witness.Etcd.VoterNames()
		cluster.Learners = []Member{{
			EtcdMember: model.EtcdMember{ID: learner, Name: "new", Learner: true}, Healthy: true,
			Report: &model.Report{Etcd: &model.EtcdStatus{Leader: c.follows, Committed: 100 - c.lag}},
		}}
		if err := gatePromote(cluster, Promote{Member: learner}); (err != nil) != c.refused {
			t.Errorf("%s: the gate says %v", c.name, err)
		}
	}
}
