//go:build linux

package pools

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/machines"
	"etcd-manager/test/rig"
)

// TestAnInstancePoolScalesRollsAndHeals has private instances, which know themselves by the cidata
// drive, and a daemon for each cluster.
func TestAnInstancePoolScalesRollsAndHeals(t *testing.T) {
	t.Parallel()
	late := fakecloud.Faults{DeviceDelay: 200 * time.Millisecond, ReleaseDelay: 2 * time.Second}
	w := newWorld(t, exoscalesim.Options{Seed: 1, Faults: late, Variants: exoscalesim.Variants{
		Refusal: exoscalesim.RefuseInOperation, HideHolderInTransit: true, QuotedCIData: true,
	}})
	p := w.AddPool(exoscalesim.PoolSpec{InstanceSpec: exoscalesim.InstanceSpec{Private: true}})
	w.form()
	w.standbyTakesOver(p)
	w.growAndShrink()
	// Two slots are free by now, and neither may tempt a new instance that boots before
	// the old one's volumes are let go.
	w.serviceReplaces()
	w.roll("it goes first")
}

// TestANodepoolScalesRollsAndHeals has the metadata service, and one daemon with --config.
func TestANodepoolScalesRollsAndHeals(t *testing.T) {
	t.Parallel()
	w := newWorld(t, exoscalesim.Options{Seed: 2, Faults: fakecloud.Faults{ThrottleEvery: 10}, Variants: exoscalesim.Variants{
		Refusal: exoscalesim.Refuse409, LateSize: true, RefuseNoChange: true,
	}})
	w.OneDaemon, w.ByAddress = true, true
	w.AddPool(exoscalesim.PoolSpec{Nodepool: true})
	w.form()
	w.serviceReplaces()
	w.roll("the new instance stands by")
	w.growAndShrink()
	// The volumes that were left still have the data of removed members.
	w.scale(4)
	w.want(4, 10)
}

func TestAStandaloneInstanceIsReplacedByHand(t *testing.T) {
	t.Parallel()
	w := newWorld(t, exoscalesim.Options{Seed: 3})
	w.OneDaemon = true
	for i := range w.Members {
		w.AddInstance(fmt.Sprintf("etcd-%d", i+1))
	}
	w.form()
	old := w.Nodes[0]
	w.refused("is in no pool", "evict", old.Name)
	w.moves("a replacement by hand", old, func() *machines.Node {
		w.Delete(old)
		return w.AddInstance("etcd-4")
	})
}

// scale also checks that the command returns only once the work is done, and that
// the members that stay are the same ones.
func (w *world) scale(size int, flags ...string) {
	w.T.Helper()
	before := w.voters()
	w.Pool(append([]string{"scale", strconv.Itoa(size), "--yes"}, flags...)...)
	for _, c := range w.Clusters {
		if voters := w.countVoters(c); voters != size || len(w.Nodes) != size {
			w.T.Fatalf("pool scale %d returned with %d instances, and %d voters in %s", size, len(w.Nodes), voters, c.Name)
		}
	}
	w.Members = size
	w.settled(fmt.Sprintf("pool scale %d", size))
	after := w.voters()
	all := maps.Clone(before)
	maps.Copy(all, after)
	for name, id := range before {
		if all[name] != id || len(all) != max(len(before), len(after)) {
			w.T.Fatalf("pool scale %d changed the voters from %v to %v", size, before, after)
		}
	}
}

func (w *world) growAndShrink() {
	w.T.Helper()
	w.refused("add --create-volumes", "scale", "5")
	w.scale(5, "--create-volumes")
	w.want(5, 10)
	w.scale(3)
	w.want(3, 10)
	if out := w.Pool("scale", "3"); !strings.Contains(out, "Nothing to do") {
		w.T.Fatalf("a second pool scale 3 says:\n%s", out)
	}
}

// roll replaces the machine of main's leader, by a plan that has the reason.
func (w *world) roll(reason string) {
	w.T.Helper()
	old, volumes := w.Main.WithRole(model.RoleLeader), len(w.Sim.Volumes())
	w.moves("pool evict --replace", old, func() *machines.Node {
		if out := w.Pool("evict", old.Name, "--replace", "--yes"); !strings.Contains(out, reason) {
			w.T.Errorf("the plan does not say %q:\n%s", reason, out)
		}
		return w.Newest()
	})
	w.want(3, volumes)
}

// serviceReplaces has the service delete the machine of the events leader unasked.
func (w *world) serviceReplaces() {
	w.T.Helper()
	old := w.Events.WithRole(model.RoleLeader)
	w.moves("a deletion by the service", old, func() *machines.Node {
		w.Delete(old)
		return w.Newest()
	})
}

func (w *world) standbyTakesOver(p exoscalesim.Pool) {
	w.T.Helper()
	w.During(func() { w.Sim.ScalePool(p.ID, 4) })
	standby, old := w.Newest(), w.Nodes[0]
	standby.Await(w.Main, rig.Says("no volume is free"))
	if out := w.Pool("list"); strings.Count(out, "standby") != 1 {
		w.T.Fatalf("pool list does not show one standby:\n%s", out)
	}
	// The pool's replacement is slow to boot, and so becomes the next standby.
	w.Boots = false
	w.moves("a standby's take-over", old, func() *machines.Node {
		w.Delete(old)
		return standby
	})
	w.Boots = true
	next := w.Newest()
	next.Start()
	w.scale(3)
	if next.On() {
		w.T.Fatalf("pool scale 3 spared the standby %s", next.Name)
	}
}
