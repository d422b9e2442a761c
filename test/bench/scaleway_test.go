//go:build linux

package bench

import (
	"slices"
	"testing"

	"etcd-manager/test/machines"
)

// awkwardScaleway is three machines that are yet to start. Each lists a dead endpoint.
func awkwardScaleway(b *testing.B, seed uint64) *machines.Scaleway {
	w := machines.NewScaleway(b, seed)
	w.Sim.SetKnobs(machines.Awkward())
	w.Flags = append(w.Flags, "--join="+w.NewAddress().String())
	w.Populate()
	return w
}

// BenchmarkScalewayBoot takes turns between one daemon and two on a machine, and
// between the two kinds of URL.
func BenchmarkScalewayBoot(b *testing.B) {
	var boots, rejoins []float64
	for i := range samples(4) {
		w := awkwardScaleway(b, uint64(i))
		w.OneDaemon, w.ByAddress = i%2 == 0, i%4 >= 2
		boots = append(boots, untilBothServe(b, w.Fleet, w.Nodes...))
		w.AwaitHealthy()

		old := w.Nodes[i%3]
		w.Delete(old)
		rejoins = append(rejoins, untilBothServe(b, w.Fleet, w.AddServer(old.Group)))
		for _, n := range w.Nodes {
			w.Remove(n)
		}
	}
	const target = "at most 15 s, each time"
	record(b, figure{Name: "Both clusters serve after boot, on a slow Scaleway", Unit: "s", Ours: boots, Target: target, Met: slices.Max(boots) <= 15})
	record(b, figure{Name: "A replacement rejoins both, on a slow Scaleway", Unit: "s", Ours: rejoins, Target: target, Met: slices.Max(rejoins) <= 15})
}

func BenchmarkScalewayIdle(b *testing.B) {
	w := awkwardScaleway(b, 1)
	recordIdleCalls(b, w.Fleet, "Scaleway", w.Sim.APICalls)
}
