package volumes_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/need"
)

// A pool of three races in group cp-1, beside a node of its own in cp-10.
func TestSeededRaces(t *testing.T) {
	for _, shared := range []bool{true, false} {
		t.Run(fmt.Sprint("one daemon=", shared), func(t *testing.T) {
			for seed := range need.Seeds(200) {
				simulate(t, seed, func(t *testing.T, w *world) { race(t, w, seed, shared) })
			}
		})
	}
}

func race(t *testing.T, w *world, seed uint64, shared bool) {
	random := rand.New(rand.NewPCG(seed, 1))
	w.SetFaults(fakecloud.Faults{
		Latency: 200 * time.Millisecond, AttachDelay: time.Duration(random.IntN(2000)) * time.Millisecond,
		PageSize: []int{2, 5, 100}[random.IntN(3)], Throttle: 0.1, LostReplies: 0.2, OneAttachAtATime: seed%2 == 0,
	})
	groups := map[string]string{}
	for _, etcd := range []string{"main", "events"} {
		for slot, group := range []string{"cp-1", "cp-1", "cp-1", "cp-10"} {
			groups[w.volume(fmt.Sprintf("etcd-%d-%s", slot+1, etcd), etcd, group)] = group
		}
		name := "etcd-1-" + etcd
		w.AddVolume(fakecloud.Volume{Name: name, Tags: []string{"cluster=alpha2", "etcd=" + etcd, "role=cp", "group=cp-1"}})
		w.AddVolume(fakecloud.Volume{Name: name, Tags: append(clusterTags(etcd), "group=cp-1"), Project: scalewaysim.Network})
		w.AddVolume(fakecloud.Volume{Name: name, Tags: append(clusterTags(etcd), "group=cp-1"), Zone: "fr-par-2"})
	}
	var nodes []node
	var claims [][2]*attempt
	for _, group := range []string{"cp-1", "cp-1", "cp-10", "cp-1"} {
		n := w.node(group)
		forMain, forEvents, main := n.provider(), n.provider(), n.options("main")
		if shared {
			forEvents = forMain
		} else {
			main.PartnerTags = nil
		}
		nodes = append(nodes, n)
		claims = append(claims, [2]*attempt{start(t, forMain, main), start(t, forEvents, n.options("events"))})
	}
	for _, pair := range claims {
		pair[0].within(time.Minute)
		pair[1].within(time.Minute)
	}
	for i, n := range nodes {
		main, events := claims[i][0].claimed, claims[i][1].claimed
		slot, isMain := strings.CutSuffix(main.Volume.Name, "-main")
		if !isMain || events.Volume.Name != slot+"-events" || groups[main.Volume.ID] != n.group || groups[events.Volume.ID] != n.group {
			t.Fatalf("seed %d: a node of %s took %+v and %+v", seed, n.group, main.Volume, events.Volume)
		}
		if main.Address != n.address || main.Warning+events.Warning != "" {
			t.Fatalf("seed %d: address %s, warnings %q %q", seed, main.Address, main.Warning, events.Warning)
		}
		n.holds(main.Volume.ID, events.Volume.ID)
	}
	if n := w.Calls()["unknown"]; n > 0 {
		t.Fatalf("seed %d: %d calls that a claim must not make", seed, n)
	}
}

// The clock is fake, so this counts only the pauses that the claim itself makes.
func TestPoolBootsWithoutLongPauses(t *testing.T) {
	var slowest time.Duration
	for seed := range uint64(20) {
		simulate(t, seed, func(t *testing.T, w *world) {
			w.SetFaults(fakecloud.Faults{Latency: 20 * time.Millisecond, AttachDelay: time.Second, PageSize: 2, Throttle: 0.1})
			w.slots(3)
			begun := time.Now()
			var all []*attempt
			for range 3 {
				n := w.node("pool")
				all = append(all, n.claim("main"), n.claim("events"))
			}
			for _, a := range all {
				a.within(12*time.Second - time.Since(begun))
			}
			slowest = max(slowest, time.Since(begun))
		})
	}
	t.Log("slowest boot:", slowest)
}
