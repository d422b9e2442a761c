//go:build linux

package scaleway

import (
	"testing"

	"etcd-manager/test/machines"
	"etcd-manager/test/rig"
)

func TestRandomBytesAreFormattedUnlessTheyAreAMembers(t *testing.T) {
	w := newMainOnly(t, 21)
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
}
