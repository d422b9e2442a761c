//go:build linux

package bench

import (
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/wait"
	"etcd-manager/test/machines"
)

// untilBothServe starts the nodes, and measures until each serves both clusters.
// Only a voter serves.
func untilBothServe(b *testing.B, f *machines.Fleet, nodes ...*machines.Node) float64 {
	var all []*clientv3.Client
	for _, c := range f.Clusters {
		for _, n := range nodes {
			all = append(all, c.Client(n))
		}
	}
	defer closeAll(all)
	began := time.Now()
	for _, n := range nodes {
		n.Start()
	}
	return untilServing(b, began, all...)
}

// recordIdleCalls starts a fleet, and counts for a minute a sample. An idle daemon's
// polls are over eleven minutes apart, so BENCH_SAMPLES=30 is needed to see their cost.
func recordIdleCalls(b *testing.B, f *machines.Fleet, cloud string, calls func() int) {
	f.Start()
	f.AwaitHealthy()
	callsIn := func(span time.Duration) float64 {
		before := calls()
		if err := wait.For(b.Context(), span); err != nil {
			b.Fatal(err)
		}
		return float64(calls() - before)
	}
	callsIn(15 * time.Second) // The last polls of the start.
	minutes := samples(1)
	rate := callsIn(time.Duration(minutes)*time.Minute) / float64(minutes*len(f.Nodes)*len(f.Clusters))
	record(b, figure{
		Name: fmt.Sprintf("%s calls of an idle node per cluster, over %d min", cloud, minutes), Unit: "a minute", Ours: []float64{rate}, Target: "at most 1", Met: rate <= 1,
	})
}
