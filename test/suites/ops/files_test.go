package ops

import (
	"strings"
	"testing"

	"etcd-manager/test/need"
)

type alert struct {
	Alert, Expr string
	Annotations struct{ Runbook string }
}

func alerts(t *testing.T) (all []alert) {
	t.Helper()
	for _, group := range decode[struct{ Groups []struct{ Rules []alert } }](t, checkout("deploy/monitoring/alerts.yaml")).Groups {
		all = append(all, group.Rules...)
	}
	if len(all) == 0 {
		t.Fatal("there are no alerts")
	}
	return all
}

func TestEachAlertHasAUnitTestAndARunbookEntry(t *testing.T) {
	t.Parallel()
	file, manual := checkout("deploy/monitoring/alerts_test.yaml"), read(t, checkout("docs/monitoring.md"))
	type expectation struct {
		Alertname string
		Alerts    []struct{} `json:"exp_alerts"`
	}
	type test struct {
		Expectations []expectation `json:"alert_rule_test"`
	}
	fires, quiet := map[string]bool{}, map[string]bool{}
	for _, test := range decode[struct{ Tests []test }](t, file).Tests {
		for _, e := range test.Expectations {
			fires[e.Alertname] = fires[e.Alertname] || len(e.Alerts) > 0
			quiet[e.Alertname] = quiet[e.Alertname] || len(e.Alerts) == 0
		}
	}
	for _, a := range alerts(t) {
		if !fires[a.Alert] || !quiet[a.Alert] {
			t.Errorf("%s needs a test in which it fires, and one in which it does not", a.Alert)
		}
		if !strings.Contains(manual, "\n### "+a.Alert+"\n") || a.Annotations.Runbook != "docs/monitoring.md#"+strings.ToLower(a.Alert) {
			t.Errorf("%s needs an entry in docs/monitoring.md, and a link to it", a.Alert)
		}
	}
	run(t, nil, need.Program(t, "promtool"), "test", "rules", file)
}
