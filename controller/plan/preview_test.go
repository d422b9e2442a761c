package plan_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

// TestPreviewForetellsTheSteps compares a dry run with what then happens.
func TestPreviewForetellsTheSteps(t *testing.T) {
	for _, spec := range []model.Spec{
		{MemberCount: 3, EtcdVersion: version("3.6.18")},
		{MemberCount: 5, EtcdVersion: version("3.6.18")},
		{MemberCount: 1, EtcdVersion: version("3.6.18")},
		{MemberCount: 5, EtcdVersion: version("3.7.5")},
		{MemberCount: 3, EtcdVersion: version("3.5.37")},
	} {
		w := newWorld(1)
		w.script(threeMembers + " a b")
		w.rest()
		status := w.statusReport()
		steps, err := plan.Preview(status, spec)
		if err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(status, w.statusReport()) {
			t.Errorf("%v: the preview changed the status that it was given", spec)
		}
		var foretold, taken []string
		for _, s := range steps {
			foretold = append(foretold, s.Reason)
		}
		w.onStep = func(n *node, s plan.Step) {
			if n.duties.Coordinates {
				taken = append(taken, s.Reason)
			}
		}
		w.store.spec = spec
		w.rest()
		if !slices.Equal(foretold, taken) {
			t.Errorf("%v: foretold\n%s\nand took\n%s", spec, strings.Join(foretold, "\n"), strings.Join(taken, "\n"))
		}
	}
}

func TestPreviewWithoutQuorum(t *testing.T) {
	steps, err := plan.Preview(model.Status{}, model.Spec{MemberCount: 3})
	if err != nil || len(steps) != 1 || steps[0].Rule != model.RuleQuorum {
		t.Errorf("got %+v and %v, want one wait for a quorum", steps, err)
	}
}
