package providertest

import (
	"errors"
	"fmt"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

// RunKops follows a member of each of kOps' etcd clusters, on an empty account, through
// its volume's life: attached, stripped of its tags, deleted and made again.
func RunKops(t *testing.T, a *Account) {
	roles := []string{"main", "events", "cilium", "leases"}
	layout := func(cluster, role string, n int) fakecloud.Layout {
		return a.Adapter.Kops(fakecloud.NewSeat(cluster, role, n, fmt.Sprint("cp-", n)))
	}
	first := map[string]string{}
	for _, role := range roles {
		a.Sim.AddVolume(layout("demo.k8s.local2", role, 1).Volume)
		a.Sim.AddVolume(layout("demo.k8s.local", role, 2).Volume)
		first[role] = a.Sim.AddVolume(layout("demo.k8s.local", role, 1).Volume)
	}
	machine, address := a.Machine(fakecloud.Machine{Name: "cp-1", Tags: layout("demo.k8s.local", "main", 1).MachineTags})
	for _, role := range roles {
		l := layout("demo.k8s.local", role, 1)
		p := a.Provider(machine, volumes.Settings{Cluster: fakecloud.ClusterName(role), NameTag: l.NameTag})
		s := story{t: t, Account: a, p: p, layout: l, tags: volumes.Select(p, l.VolumeTags, l.NameTag).Cluster}
		v := s.own(first[role])
		take(t, p, v)
		if h := s.holding(v.Member); h.Address != address {
			t.Fatalf("%s is at %v, want %v", v.Member, h.Address, address)
		}
		if role == "leases" {
			s.remake(first[role], v)
		}
	}
}

type story struct {
	*Account
	t      *testing.T
	p      volumes.Provider
	layout fakecloud.Layout
	tags   []string
}

// own wants the node to be offered this volume, under the names that the adapter gives it.
func (s story) own(id string) volumes.Volume {
	s.t.Helper()
	fake, _ := s.Sim.Volume(id)
	member, mount := s.Adapter.Names(fake)
	m, err := volumes.Explain(s.t.Context(), s.p, volumes.Options{Tags: s.layout.VolumeTags, NameTag: s.layout.NameTag})
	if err != nil || len(m.Mine)+len(m.Peers) != 2 || len(m.Refused) > 0 {
		s.t.Fatalf("Explain = %+v, %v; want the cluster's two volumes", m, err)
	}
	for _, v := range m.Mine {
		if string(v.Member) == member && v.MountName == mount {
			return v
		}
	}
	s.t.Fatalf("the node may take %+v; want member %s, mounted as %s", m.Mine, member, mount)
	return volumes.Volume{}
}

func (s story) holding(member model.Name) volumes.Holding {
	s.t.Helper()
	all, err := volumes.Peers(s.t.Context(), s.p, s.tags)
	need.NoError(s.t, err)
	for _, h := range all {
		if h.Volume.Member == member {
			return h
		}
	}
	return volumes.Holding{}
}

func (s story) wantLost(v volumes.Volume, want bool) {
	s.t.Helper()
	if lost, err := volumes.Lost(s.t.Context(), s.p, s.tags, v.Member, v.ID); lost != want || err != nil {
		s.t.Fatalf("Lost(%s) = %v, %v; want %v", v.Member, lost, err, want)
	}
}

func (s story) remake(id string, old volumes.Volume) {
	s.Sim.SetTags(id, nil)
	if h := s.holding(old.Member); h.Volume.ID != "" {
		s.t.Fatalf("a volume without tags is listed: %+v", h)
	}
	s.wantLost(old, false)
	s.Sim.DeleteVolume(id)
	s.wantLost(old, true)

	remade := s.own(s.Sim.AddVolume(s.layout.Volume))
	if _, err := s.p.Read(s.t.Context(), old.ID); remade.ID == old.ID || !errors.Is(err, volumes.ErrDeleted) {
		s.t.Fatalf("volume %s was made again as %s, and reading the old one gives %v", old.ID, remade.ID, err)
	}
	s.wantLost(old, remade.Member != old.Member)
	take(s.t, s.p, remade)
}
