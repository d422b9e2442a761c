//go:build linux

package bench

import (
	"fmt"
	"testing"
	"time"

	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/machines"

	"etcd-manager/test/fakecloud"
)

// exoscalePool is three machines that are yet to start: those of a nodepool with one
// daemon, or those of a private Instance Pool with two.
func exoscalePool(b *testing.B, seed uint64, nodepool bool) *machines.Exoscale {
	w := machines.NewExoscale(b, exoscalesim.Options{Seed: seed, Faults: fakecloud.Faults{AttachDelay: time.Second}})
	w.OneDaemon, w.ByAddress = nodepool, nodepool
	w.AddSlots()
	w.AddPool(exoscalesim.PoolSpec{Nodepool: nodepool, InstanceSpec: exoscalesim.InstanceSpec{Private: !nodepool}})
	return w
}

// BenchmarkExoscaleBoot takes turns between the two kinds of pool.
func BenchmarkExoscaleBoot(b *testing.B) {
	recordBoots(b, "in an Exoscale pool", samples(4), 25, func(i int) (*machines.Fleet, func(*machines.Node) *machines.Node) {
		w := exoscalePool(b, uint64(i), i%2 == 1)
		return w.Fleet, func(old *machines.Node) *machines.Node {
			w.Delete(old)
			return w.Newest()
		}
	})
}

func BenchmarkExoscaleManyVolumes(b *testing.B) {
	recordManyVolumes(b, "Exoscale", func(seed uint64, unrelated int) (*machines.Fleet, func() int) {
		w := exoscalePool(b, seed, true)
		w.During(func() {
			for i := range unrelated {
				w.Sim.AddLabelled(fmt.Sprint("pvc-", i), map[string]string{"cluster": "demo"})
			}
		})
		return w.Fleet, w.Sim.APICalls
	})
}
