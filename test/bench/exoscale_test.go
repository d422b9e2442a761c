//go:build linux

package bench

import (
	"slices"
	"testing"
	"time"

	"etcd-manager/test/exoscalesim"
	"etcd-manager/test/machines"
)

// exoscalePool is three machines that are yet to start: those of a nodepool with one
// daemon, or those of a private Instance Pool with two.
func exoscalePool(b *testing.B, seed uint64, nodepool bool) *machines.Exoscale {
	w := machines.NewExoscale(b, exoscalesim.Options{Seed: seed, AttachDelay: time.Second})
	w.OneDaemon, w.ByAddress = nodepool, nodepool
	w.AddSlots()
	w.AddPool(exoscalesim.PoolSpec{Nodepool: nodepool, InstanceSpec: exoscalesim.InstanceSpec{Private: !nodepool}})
	return w
}

// BenchmarkExoscaleBoot takes turns between the two kinds of pool.
func BenchmarkExoscaleBoot(b *testing.B) {
	var boots, rejoins []float64
	for i := range samples(4) {
		w := exoscalePool(b, uint64(i), i%2 == 1)
		boots = append(boots, untilBothServe(b, w.Fleet, w.Nodes...))
		w.AwaitHealthy()
		w.Delete(w.Nodes[i%3])
		rejoins = append(rejoins, untilBothServe(b, w.Fleet, w.Newest()))
		for _, n := range w.Nodes {
			w.Remove(n)
		}
	}
	const target = "at most 25 s, each time"
	record(b, figure{Name: "Both clusters serve after boot, in an Exoscale pool", Unit: "s", Ours: boots, Target: target, Met: slices.Max(boots) <= 25})
	record(b, figure{Name: "A replacement is a voter in both, in an Exoscale pool", Unit: "s", Ours: rejoins, Target: target, Met: slices.Max(rejoins) <= 25})
}

func BenchmarkExoscaleIdle(b *testing.B) {
	w := exoscalePool(b, 1, false)
	recordIdleCalls(b, w.Fleet, "Exoscale", w.Sim.TotalCalls)
}
