//go:build linux

package bench

import (
	"fmt"
	"testing"
	"time"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/machines"
)

// awkwardScaleway is three machines that are yet to start. Each lists a dead endpoint.
func awkwardScaleway(b *testing.B, seed uint64) *machines.Cloud {
	w := machines.NewCloud(b, scalewaysim.New(seed))
	w.Sim.SetFaults(machines.Awkward())
	w.Flags = append(w.Flags, "--join="+w.NewAddress().String())
	w.Populate()
	return w
}

// BenchmarkScalewayBoot takes turns between one daemon and two on a machine, and
// between the two kinds of URL.
func BenchmarkScalewayBoot(b *testing.B) {
	recordBoots(b, "on a slow Scaleway", 15, func(i int) (*machines.Fleet, func(*machines.Node) *machines.Node) {
		w := awkwardScaleway(b, uint64(i))
		w.OneDaemon, w.ByAddress = i%2 == 0, i%4 >= 2
		return w.Fleet, func(old *machines.Node) *machines.Node {
			w.Delete(old)
			return w.AddServer(old.Group)
		}
	})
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
