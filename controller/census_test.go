package controller

import (
	"context"
	"maps"
	"testing"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

func TestASilentVotersVolumeIsAskedAboutByItsLastKnownID(t *testing.T) {
	asked := map[model.Name]string{}
	c := &census{opts: &Options{Deleted: func(_ context.Context, name model.Name, id string) (bool, error) {
		asked[name] = id
		return false, nil
	}}}
	o := &plan.Observation{
		Self: model.Report{Name: "a", State: model.State{
			Known: model.Outcome{Generation: &model.Generation{Token: "g"}}, Roster: model.Roster{Token: "g", Voters: []model.Name{"a", "seen", "stored", "unknown"}},
		}},
		Peers: []model.Report{{Name: "seen", Location: model.Location{Volume: "remade"}}},
		Store: plan.StoreView{Report: plan.StoredReport{Places: map[model.Name]model.Location{"seen": {Volume: "old"}, "stored": {Volume: "noted"}}}},
	}
	c.consider(o, nil)
	o.Peers = nil
	c.consider(o, []model.Name{"seen", "stored", "unknown"})
	c.inquire(t.Context(), c.suspects, c.places)
	if want := (map[model.Name]string{"seen": "remade", "stored": "noted", "unknown": ""}); !maps.Equal(asked, want) {
		t.Errorf("asked about %v, want %v", asked, want)
	}
}
