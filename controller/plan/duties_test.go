package plan_test

import (
	"slices"
	"testing"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

func TestOneManagerSpeaksForTheCluster(t *testing.T) {
	for name, c := range map[string]struct {
		faults string
		want   model.Name
	}{
		"all is well":                   {"", "n1"},
		"the leader is cut off":         {"isolate n1", "n2"},
		"the leader's machine is down":  {"crash n1", "n2"},
		"the leader's manager is muted": {"isolate-managers n1", "n1"},
		"the quorum is lost":            {"crash n1 n2", "n3"},
	} {
		w := newWorld(1)
		w.script("count 3\nversion 3.6.18\nadd a b c")
		w.rest()
		w.script(c.faults)
		for range 60 {
			w.round()
		}
		var speakers []model.Name
		for _, n := range w.nodes {
			if n.manager != nil && plan.Speaks(w.observe(n)) {
				speakers = append(speakers, n.name)
			}
		}
		if !slices.Equal(speakers, []model.Name{c.want}) {
			t.Errorf("%s: %v speak, want %s", name, speakers, c.want)
		}
	}
}
