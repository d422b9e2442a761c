package status

import (
	"net/netip"
	"strings"
	"testing"

	"etcd-manager/internal/model"
)

func TestCanStop(t *testing.T) {
	away := func(s *model.Status, i int) {
		s.Verdict, s.Members[i] = model.Degraded, model.MemberStatus{Name: s.Members[i].Name, Role: model.RoleVoter}
	}
	learner := model.MemberStatus{Name: "new", Role: model.RoleLearner, Location: model.Location{Address: netip.MustParseAddr("10.0.0.9")}}
	for _, c := range []struct {
		about, name string
		change      func(main, events *model.Status)
		want        string // A letter for main, and one for events.
	}{
		{"this node", "", func(_, _ *model.Status) {}, "yy"},
		{"another cluster of the node is short", "vol-1", func(_, e *model.Status) { away(e, 1) }, "yn"},
		{"by machine", "CP-1", func(_, e *model.Status) { away(e, 1) }, "yn"},
		{"by address", "10.0.0.1", func(m, _ *model.Status) { away(m, 1) }, "ny"},
		{"the one that is ill", "vol-2", func(m, _ *model.Status) { m.Members[1].Healthy = false }, "yy"},
		{"its machine is not known, and may have a voter that is needed", "vol-2", func(m, e *model.Status) { away(m, 1); away(e, 2) }, "yn"},
		{"another is being defragmented", "", func(m, _ *model.Status) { m.Members[2].Busy = model.StepDefrag }, "ny"},
		{"another is about to be restarted", "", func(m, _ *model.Status) { m.Current = model.Activity{Time: m.Time, Rule: model.RuleQuota} }, "ny"},
		{"a request is between two members", "", func(m, _ *model.Status) { m.Current = model.Activity{Time: m.Time, Rule: model.RuleCommand} }, "ny"},
		{"a defragmentation is tried again and again", "", func(m, _ *model.Status) { m.Current.Step = model.StepDefrag }, "ny"},
		{"an upgrade that is stuck", "", func(m, _ *model.Status) { m.Current.Rule = model.RuleVersion }, "yy"},
		{"during a repair", "", func(m, _ *model.Status) { m.Verdict, m.Members = model.Degraded, append(m.Members, learner) }, "yy"},
		{"a learner does not stand in", "", func(m, _ *model.Status) { m.Members[2] = learner }, "ny"},
		{"the learner itself", "new", func(m, _ *model.Status) { m.Members[2] = learner }, "yy"},
		{"a sole voter", "", func(m, _ *model.Status) { m.Members = m.Members[:1] }, "ny"},
		{"a manager that does not answer", "", func(_, e *model.Status) { e.Verdict, e.Members, e.ReportedBy = model.Down, nil, "" }, "yn"},
		{"an old report", "", func(m, _ *model.Status) { m.Time = ago(600) }, "ny"},
	} {
		main, events := healthy(), healthy()
		events.Cluster, events.ReportedBy = "events", "e-vol-1"
		for i := range events.Members {
			events.Members[i].Name = "e-" + events.Members[i].Name
		}
		c.change(&main, &events)
		leaves, err := CanStop([]Answer{NewAnswer(main, FromNode, now), NewAnswer(events, FromNode, now)}, c.name)
		got := ""
		for _, l := range leaves {
			got += map[bool]string{true: "y", false: "n"}[l.CanStop]
		}
		if got != c.want {
			t.Errorf("%s: %+v, %v; want %s", c.about, leaves, err, c.want)
		}
	}
	if _, err := CanStop([]Answer{NewAnswer(healthy(), FromNode, now)}, "vol-9"); err == nil || !strings.Contains(err.Error(), "vol-1, vol-2, vol-3") {
		t.Errorf("an unknown name: %v", err)
	}
}
