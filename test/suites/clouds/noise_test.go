//go:build linux

package clouds

import (
	"testing"

	"etcd-manager/test/machines"
	"etcd-manager/test/rig"
)

func TestRandomBytesAreFormattedUnlessTheyAreAMembers(t *testing.T) {
	onAnyCloud(t, "aws", 21, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		w.Form()
		writer := rig.Write(t, w.Main.Client())
		swapVolume(w, w.Nodes[0], w.NewDisk(machines.NoisySize).Scramble())
		writer.Verify()

		// So a voter's volume reads when it is decrypted with the wrong key.
		n := w.Nodes[1]
		n.PowerOff()
		w.VolumeOf(n, w.Main).Scramble()
		n.Start()
		n.Await(w.Main, rig.Says("the cluster's records name it"))
	})
}

func TestRandomBytesAreFormattedBeforeTheClusterIsCreated(t *testing.T) {
	onAnyCloud(t, "exoscale", 22, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		w.Members = 1
		// The volume with the lowest name is taken first.
		v := w.AddSlot("pool", 1)[0]
		v.Scramble()
		w.AddSlot("pool", 2)
		w.AddSlot("pool", 3)
		n := w.AddServer("pool")
		n.Start()
		if s := w.Main.Await(rig.Voters(1), rig.Healthy()); s.Members[0].Volume != v.ID {
			t.Fatalf("the member is on volume %s", s.Members[0].Volume)
		}
		rig.Put(t, w.Main.Client(), "/key", "value")

		n.PowerOff()
		v.Scramble()
		n.Start()
		n.Await(w.Main, rig.Says("the cluster's records name it"))
	})
}
