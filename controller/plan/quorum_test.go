package plan

import (
	"testing"

	"etcd-manager/internal/model"
)

func TestAutoRecoverCountsASurvivorThatHasNotHeardTheLastOutcome(t *testing.T) {
	g := &model.Generation{Token: "g"}
	member := func(name model.Name, round int) model.Report {
		return model.Report{Name: name, State: model.State{
			Known: model.Outcome{Generation: g, Round: round}, Roster: model.Roster{Token: "g", Voters: []model.Name{"a", "b", "c"}},
		}}
	}
	survivor := member("c", 0)
	survivor.HasData, survivor.State.Membership = true, &model.Membership{Token: "g", Started: true}
	forked := &model.Command{Generation: "g", Result: &model.CommandResult{Cause: model.CauseMustChoose, Tried: []model.Name{"c"}}}
	o := Observation{
		Self: member("a", 1), Peers: []model.Report{member("b", 1), survivor}, Policy: Policy{AutoRecover: true},
		Store: StoreView{Known: true, Surveyed: true, Latest: g, Backups: model.Holdings{Newest: "backup"}, Recovery: forked},
	}
	if s := autoRecover(newPlanner(&o)); s != nil {
		t.Errorf("it chose for the operator: %s", s.Reason)
	}
}
