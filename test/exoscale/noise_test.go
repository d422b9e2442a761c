//go:build linux

package exoscale

import (
	"testing"

	"etcd-manager/test/exoscalesim"
	"etcd-manager/test/rig"
)

func TestRandomBytesAreFormattedBeforeTheClusterIsCreated(t *testing.T) {
	t.Parallel()
	w := newWorld(t, exoscalesim.Options{Seed: 4})
	w.Members, w.Clusters = 1, w.Clusters[:1]
	// AddSlots makes the first main volume first, and it has the lowest name.
	disk := w.Disk(w.Sim.Volumes()[0].ID).Scramble()
	n := w.AddInstance("etcd-1")
	n.Start()
	if s := w.Main.Await(rig.Voters(1), rig.Healthy()); w.Disk(s.Members[0].Volume) != disk {
		t.Fatalf("the member is on volume %s", s.Members[0].Volume)
	}
	rig.Put(t, w.Main.Client(), "/key", "value")

	n.PowerOff()
	disk.Scramble()
	n.Start()
	n.Await(w.Main, rig.Says("the cluster's records name it"))
}
