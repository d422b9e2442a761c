//go:build linux

package bench

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"etcd-manager/internal/wait"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/fakeclouds"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
)

func cloudNames() []string { return slices.Sorted(maps.Keys(fakeclouds.All())) }

// awkwardCloud is three machines that are yet to start. Each lists a dead endpoint.
func awkwardCloud(b *testing.B, cloud string, seed uint64) *machines.Cloud {
	w := machines.NewCloud(b, fakeclouds.All()[cloud](b, seed))
	w.Sim.SetFaults(machines.Awkward())
	w.Flags = append(w.Flags, "--join="+w.NewAddress().String())
	w.Populate()
	return w
}

// BenchmarkCloudBoot has a sample for each cloud. It takes turns between one daemon and
// two on a machine, and between the two kinds of URL.
func BenchmarkCloudBoot(b *testing.B) {
	clouds := cloudNames()
	recordBoots(b, "once on each slow cloud", len(clouds), 15, func(i int) (*machines.Fleet, func(*machines.Node) *machines.Node) {
		w := awkwardCloud(b, clouds[i], uint64(i))
		w.OneDaemon, w.ByAddress = i%2 == 0, i%4 >= 2
		return w.Fleet, func(old *machines.Node) *machines.Node {
			w.Delete(old)
			return w.AddServer(old.Group)
		}
	})
}

// BenchmarkIdleCloudCalls watches all clouds at once. It must outlast the pause
// between an idle daemon's polls, or it would see none.
func BenchmarkIdleCloudCalls(b *testing.B) {
	const least = 16
	minutes, _ := strconv.Atoi(os.Getenv("BENCH_IDLE_MINUTES"))
	if minutes < least {
		b.Skipf("idle polls are up to 15 minutes apart: set BENCH_IDLE_MINUTES to %d or more", least)
	}
	var clouds []*machines.Cloud
	for _, name := range cloudNames() {
		w := awkwardCloud(b, name, 1)
		w.Clusters = w.Clusters[:1]
		w.Start()
		w.AwaitHealthy()
		clouds = append(clouds, w)
	}
	need.NoError(b, wait.For(b.Context(), 15*time.Second)) // The last polls of the start.
	var before []int
	for _, w := range clouds {
		before = append(before, w.Sim.APICalls())
	}
	need.NoError(b, wait.For(b.Context(), time.Duration(minutes)*time.Minute))
	var rates []float64
	for i, w := range clouds {
		rates = append(rates, float64(w.Sim.APICalls()-before[i])/float64(minutes*len(w.Nodes)))
		b.Logf("%s: %.2f calls a minute", w.Adapter.Provider(), rates[i])
		if rates[i] == 0 {
			b.Errorf("no poll of %s was seen in %d minutes", w.Adapter.Provider(), minutes)
		}
	}
	record(b, figure{Name: "Cloud calls a minute of an idle node, per cluster, once on each cloud", Unit: "calls", Ours: rates, Target: "at most 1", Met: slices.Max(rates) <= 1})
}

func BenchmarkScalewayManyVolumes(b *testing.B) {
	recordManyVolumes(b, "Scaleway", func(seed uint64, unrelated int) (*machines.Fleet, func() int) {
		w := machines.NewCloud(b, scalewaysim.New(seed))
		w.Sim.SetFaults(fakecloud.Faults{AttachDelay: time.Second})
		w.OneDaemon = true
		w.Populate()
		for i := range unrelated {
			w.Sim.AddVolume(fakecloud.Volume{Name: fmt.Sprint("pvc-", i), Tags: w.Main.Tags[:1]})
		}
		return w.Fleet, w.Sim.APICalls
	})
}
