//go:build linux

package clouds

import (
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/fakeclouds"
	"etcd-manager/test/machines"
)

// onEveryCloud runs a scenario behind each adapter, in a subtest named after the cloud.
func onEveryCloud(t *testing.T, seed uint64, scenario func(*testing.T, *machines.Cloud)) {
	onClouds(t, slices.Sorted(maps.Keys(fakeclouds.All())), seed, scenario)
}

// onAnyCloud is for a scenario that holds on every cloud, but that CI has time to run on
// only one. With ALL_CLOUDS set it runs on each.
func onAnyCloud(t *testing.T, cloud string, seed uint64, scenario func(*testing.T, *machines.Cloud)) {
	if os.Getenv("ALL_CLOUDS") != "" {
		onEveryCloud(t, seed, scenario)
		return
	}
	onClouds(t, []string{cloud}, seed, scenario)
}

// onOneCloud is for a scenario that needs machines, but whose outcome owes nothing to
// the provider, so that a run on each cloud would only cost time.
func onOneCloud(t *testing.T, seed uint64, scenario func(*testing.T, *machines.Cloud)) {
	scenario(t, newWorld(t, scalewaysim.New(seed)))
}

func onClouds(t *testing.T, clouds []string, seed uint64, scenario func(*testing.T, *machines.Cloud)) {
	t.Parallel()
	for _, name := range clouds {
		t.Run(name, func(t *testing.T) { scenario(t, newWorld(t, fakeclouds.All()[name](t, seed))) })
	}
}

func newWorld(t *testing.T, a fakecloud.Adapter) *machines.Cloud {
	t.Helper()
	t.Parallel()
	w := machines.NewCloud(t, a)
	w.Sim.SetFaults(awkward())
	return w
}

// awkward adds every other bad habit of a service to the usual ones.
func awkward() fakecloud.Faults {
	f := machines.Awkward()
	f.Latency, f.DeviceDelay, f.ReleaseDelay = 30*time.Millisecond, 50*time.Millisecond, 500*time.Millisecond
	f.LostReplies, f.OneAttachAtATime = 0.3, true
	return f
}

// mainOnly spares the events cluster, where a second one would show nothing more.
func mainOnly(w *machines.Cloud) { w.Clusters = w.Clusters[:1] }
