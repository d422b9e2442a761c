package plan

import (
	"testing"

	"etcd-manager/internal/model"
)

func TestEtcdStartsOnlyOnceAMajorityHasNothingAgainstIt(t *testing.T) {
	g := &model.Generation{Token: "old"}
	member := func(name model.Name) model.Report {
		return model.Report{Name: name, Boot: "now", BootCounter: 5, HasData: true, State: model.State{
			Disk: model.DiskID(name), Known: model.Outcome{Generation: g}, Membership: &model.Membership{Token: g.Token, ID: 1, Started: true},
			Roster: model.Roster{Token: g.Token, Voters: []model.Name{"a", "b", "c"}},
		}}
	}
	saw := func(name model.Name, counter uint64) map[model.Name]model.Sighting {
		return map[model.Name]model.Sighting{name: {Disk: model.DiskID(name), Boot: "before", Counter: counter}}
	}
	for name, c := range map[string]struct {
		change func(o *Observation)
		// Whether it may start at once, and once its patience is over.
		now, later bool
	}{
		"one of two peers answers": {func(o *Observation) { o.Peers[0].State.Seen = saw("a", 5) }, true, true},
		"no peer answers":          {func(o *Observation) { o.Peers = nil }, false, true},
		"only a spare answers":     {func(o *Observation) { o.Peers[0].Name = "d" }, false, true},
		"it is the only voter":     {func(o *Observation) { o.Peers, o.Self.State.Roster.Voters = nil, []model.Name{"a"} }, true, true},
		"it is blank":              {func(o *Observation) { o.Peers, o.Self = nil, model.Report{Name: "a"} }, true, true},
		"its disk went back":       {func(o *Observation) { o.Peers[0].State.Seen = saw("a", 6) }, false, false},
		"a peer's disk went back":  {func(o *Observation) { o.Self.State.Seen = saw("b", 6) }, false, false},
		"that peer has given it up": {func(o *Observation) {
			o.Self.State.Seen, o.Peers[0].State.Disk = saw("b", 6), "fresh"
		}, true, true},
		"the store hangs":   {func(o *Observation) { o.Store.Read = false }, false, true},
		"the store is down": {func(o *Observation) { o.Store = StoreView{Error: "503"} }, true, true},
		"the store knows a later generation": {func(o *Observation) {
			o.Store.Latest = &model.Generation{Token: "new", Ancestors: g.Lineage()}
		}, false, false},
		"a peer knows a later generation": {func(o *Observation) {
			o.Peers[0].State.Known.Generation = &model.Generation{Token: "new", Ancestors: g.Lineage()}
		}, false, false},
	} {
		o := Observation{Self: member("a"), Peers: []model.Report{member("b")}, Store: StoreView{Read: true}}
		c.change(&o)
		if now, later := MayStart(&o, 0), MayStart(&o, StartPatience); now != c.now || later != c.later {
			t.Errorf("%s: got %t at once, and %t later", name, now, later)
		}
	}
}
