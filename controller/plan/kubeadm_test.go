package plan

import (
	"strings"
	"testing"

	"etcd-manager/internal/model"
)

// takenOver is what a sees, as the leader of a, b and c, once the named others are ours too.
func takenOver(spec model.Spec, ours ...model.Name) Observation {
	g := &model.Generation{Token: "kubeadm-1", Origin: model.FromUpstream}
	v36, v37 := model.Version{Major: 3, Minor: 6, Patch: 11}, model.Version{Major: 3, Minor: 7, Patch: 5}
	members := []model.EtcdMember{{ID: 'a', Name: "a"}, {ID: 'b', Name: "b"}, {ID: 'c', Name: "c"}}
	report := func(name model.Name) model.Report {
		id := model.MemberID(name[0])
		return model.Report{
			Name: name, HasData: true, Quota: 1 << 30, Binaries: []model.Binary{{Nominal: v36, Actual: v36, Path: "/opt"}, {Nominal: v37, Actual: v37}},
			State: model.State{Known: model.Outcome{Generation: g}, Membership: &model.Membership{Token: g.Token, ID: id, Version: v36, Started: true}},
			Etcd:  &model.EtcdStatus{ID: id, Leader: 'a', Quorum: true, Members: members, Version: v36},
		}
	}
	o := Observation{
		Self: report("a"), Policy: Policy{Cluster: "etcd", Kubeadm: true, InitialSpec: model.Spec{EtcdVersion: v36}},
		Store: StoreView{Known: true, Owner: "etcd", Created: true, Latest: g, Spec: spec, SpecMissing: spec == model.Spec{}},
	}
	for _, name := range ours {
		o.Peers = append(o.Peers, report(name))
	}
	return o
}

func TestATakeoverFromKubeadmNeitherResizesNorUpgrades(t *testing.T) {
	v35, v36 := model.Version{Major: 3, Minor: 5, Patch: 30}, model.Version{Major: 3, Minor: 6, Patch: 11}
	const describes = "setting the spec to what runs: 3 members on etcd 3.6.11"
	blank := takenOver(model.Spec{MemberCount: 1, EtcdVersion: v36})
	blank.Self = model.Report{Name: "a", Binaries: blank.Self.Binaries}
	blank.Store.Latest, blank.Store.Created, blank.Store.Surveyed = nil, false, true
	again := takenOver(model.Spec{MemberCount: 2, EtcdVersion: v36}, "b")
	again.Self.State.Seen, again.Alive = map[model.Name]model.Sighting{"c": {}}, []model.MemberID{'c'}
	for name, test := range map[string]struct {
		seen Observation
		want string
	}{
		"the first node":                    {takenOver(model.Spec{}), describes},
		"all nodes at once":                 {takenOver(model.Spec{}, "b", "c"), describes},
		"kubeadm has added a member":        {takenOver(model.Spec{MemberCount: 2, EtcdVersion: v36}, "b"), describes},
		"it has added one that was ours":    {again, describes},
		"a spec without a version":          {takenOver(model.Spec{MemberCount: 3}, "b", "c"), describes},
		"a voter is not ours":               {takenOver(model.Spec{MemberCount: 3, EtcdVersion: v36}, "b"), "kubeadm's static pod may still be in charge of c"},
		"a spec from before an upgrade":     {takenOver(model.Spec{MemberCount: 3, EtcdVersion: v35}, "b", "c"), "configure-cluster --etcd-version 3.6.11"},
		"an operator asks for more members": {takenOver(model.Spec{MemberCount: 5, EtcdVersion: v36}, "b", "c"), "3 of 5 voters"},
		"the data directory is wrong":       {blank, "no empty cluster is created in its place"},
	} {
		if s := Next(test.seen); !strings.Contains(s.Reason, test.want) {
			t.Errorf("%s: %s: %s", name, s.Kind(), s.Reason)
		}
	}
}
