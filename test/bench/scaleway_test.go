//go:build linux

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/wait"
	"etcd-manager/test/machines"
)

// bothClusters has a client for each member on the nodes.
func bothClusters(w *machines.Scaleway, nodes ...*machines.Node) (all []*clientv3.Client) {
	for _, c := range w.Clusters {
		for _, n := range nodes {
			all = append(all, c.Client(n))
		}
	}
	return all
}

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
		all, began := bothClusters(w, w.Nodes...), time.Now()
		w.Start()
		boots = append(boots, untilServing(b, began, all...))
		closeAll(all)
		w.AwaitHealthy()

		old := w.Nodes[i%3]
		w.Delete(old)
		n := w.AddServer(old.Group)
		all, began = bothClusters(w, n), time.Now()
		n.Start()
		rejoins = append(rejoins, untilServing(b, began, all...))
		closeAll(all)
		for _, n := range w.Nodes {
			w.Remove(n)
		}
	}
	const target = "at most 15 s, each time"
	record(b, figure{Name: "Both clusters serve after boot, on a slow Scaleway", Unit: "s", Ours: boots, Target: target, Met: slices.Max(boots) <= 15})
	record(b, figure{Name: "A replacement rejoins both, on a slow Scaleway", Unit: "s", Ours: rejoins, Target: target, Met: slices.Max(rejoins) <= 15})
}

// BenchmarkScalewayIdle counts for a minute a sample. An idle daemon's polls are
// over eleven minutes apart, so BENCH_SAMPLES=30 is needed to see their cost.
func BenchmarkScalewayIdle(b *testing.B) {
	w := awkwardScaleway(b, 1)
	w.Start()
	w.AwaitHealthy()
	callsIn := func(span time.Duration) float64 {
		before := w.Sim.APICalls()
		if err := wait.For(b.Context(), span); err != nil {
			b.Fatal(err)
		}
		return float64(w.Sim.APICalls() - before)
	}
	callsIn(15 * time.Second) // The last polls of the start.
	minutes := samples(1)
	rate := callsIn(time.Duration(minutes)*time.Minute) / float64(minutes*len(w.Nodes)*len(w.Clusters))
	record(b, figure{
		Name: fmt.Sprintf("Cloud calls of an idle node per cluster, over %d min", minutes), Unit: "a minute", Ours: []float64{rate}, Target: "at most 1", Met: rate <= 1,
	})
}
