package plan

import (
	"encoding/json"
	"reflect"
	"testing"

	"etcd-manager/internal/model"
)

// The JSON is what the first release sends and reads.
func TestOrdersKeepTheirFormOnTheWire(t *testing.T) {
	ballot, version := model.Ballot{Number: 2, Proposer: "a", Boot: "x"}, model.Version{Major: 3, Minor: 6, Patch: 18}
	outage := Outage{To: to("b"), Member: 31, Repair: true}
	for fields, action := range map[string]Action{
		`"kind":"stage","job":"j","source":{"restore":{"backup":"n","revision":7}},"version":"3.6.18"`: Stage{
			To: to("b"), Job: "j", Source: model.Source{Restore: model.RestorePoint{Backup: "n", Revision: 7}}, Version: version},
		`"kind":"promise","ballot":{"number":2,"proposer":"a","boot":"x"},"terms":{"hold":true}`: Promise{
			To: to("b"), Ballot: ballot, Terms: model.Terms{Hold: true}},
		`"kind":"accept","ballot":{"number":2,"proposer":"a","boot":"x"},"terms":{"lost":["c"]},"outcome":{"round":2}`: Accept{
			To: to("b"), Ballot: ballot, Terms: model.Terms{Lost: []model.Name{"c"}}, Outcome: model.Outcome{Round: 2}},
		`"kind":"restart","member":"1f","repair":true,"version":"3.6.18"`: Restart{Outage: outage, Version: version},
		`"kind":"defragment","member":"1f","repair":true,"job":"j"`:       Defragment{Outage: outage, Job: "j"},
	} {
		wire := []byte(`{"rule":"trust","reason":"why","on":["b"],"base":{"round":1},"term":5,` + fields + `}`)
		want := Step{Action: action, Rule: model.RuleTrust, Reason: "why", Base: model.Outcome{Round: 1}, Term: 5}
		var got Step
		if err := json.Unmarshal(wire, &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s reads as %+v (%v)", wire, got, err)
		}
		written, err := json.Marshal(want)
		var ours, theirs map[string]json.RawMessage
		if err != nil || json.Unmarshal(written, &ours) != nil || json.Unmarshal(wire, &theirs) != nil || !reflect.DeepEqual(ours, theirs) {
			t.Errorf("wrote %s (%v), want %s", written, err, wire)
		}
	}
}

func TestAPeerMayAskOnlyForOrders(t *testing.T) {
	for _, kind := range []string{"retire", "remove", "prune", "", "later"} {
		if json.Unmarshal([]byte(`{"kind":"`+kind+`","on":["b"]}`), new(Step)) == nil {
			t.Errorf("the step %q was read", kind)
		}
	}
}
