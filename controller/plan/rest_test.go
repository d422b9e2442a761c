package plan

import (
	"testing"

	"etcd-manager/internal/model"
)

func TestOnlyAHealthyUpgradedQuorumRests(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*model.Status)
		want   bool
	}{
		"all is well":        {func(*model.Status) {}, true},
		"degraded":           {func(s *model.Status) { s.Verdict = model.Degraded }, false},
		"a voter is missing": {func(s *model.Status) { s.Members[0].Answers = false }, false},
		"an older voter":     {func(s *model.Status) { s.Members[0].Protocol = 0 }, false},
		"an older spare":     {func(s *model.Status) { s.Members[0].Protocol, s.Members[0].Role = 0, model.RoleSpare }, false},
	} {
		s := model.Status{Verdict: model.Healthy, Members: []model.MemberStatus{{Role: model.RoleVoter, Answers: true, Protocol: model.CurrentProtocol}}}
		if c.change(&s); MayRest(s) != c.want {
			t.Errorf("%s: MayRest = %t", name, !c.want)
		}
	}
}

func TestTheDigestTellsViewsApart(t *testing.T) {
	usual := StoreView{Known: true, Owner: "main", Latest: &model.Generation{Token: "g"}}
	for i, change := range []func(*StoreView){
		func(v *StoreView) { v.Known = false },
		func(v *StoreView) { v.Paused = true },
		func(v *StoreView) { v.Quota = 1 },
		func(v *StoreView) { v.Spec.EtcdVersion.Patch = 1 },
		func(v *StoreView) { v.Latest = &model.Generation{Token: "h"} },
		func(v *StoreView) { v.Commands = []model.Command{{}} },
	} {
		v := usual
		if change(&v); v.Digest() == usual.Digest() {
			t.Errorf("change %d does not show", i)
		}
	}
}
