//go:build linux

package clouds

import (
	"testing"
	"time"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/machines"
)

type newAdapter func(t *testing.T, seed uint64) fakecloud.Adapter

// adapters has a row for each cloud.
func adapters() map[string]newAdapter {
	return map[string]newAdapter{
		"scaleway": func(_ *testing.T, seed uint64) fakecloud.Adapter { return scalewaysim.New(seed) },
		"exoscale": func(t *testing.T, seed uint64) fakecloud.Adapter {
			return exoscalesim.New(t, exoscalesim.Options{Seed: seed})
		},
	}
}

// onEveryCloud runs a scenario behind each adapter, in a subtest named after the cloud.
func onEveryCloud(t *testing.T, seed uint64, scenario func(*testing.T, *machines.Cloud)) {
	t.Parallel()
	for name, adapter := range adapters() {
		t.Run(name, func(t *testing.T) { scenario(t, newWorld(t, adapter(t, seed))) })
	}
}

// onOneCloud is for a scenario that needs machines, but whose outcome owes nothing to
// the provider, so that a run on each cloud would only cost time.
func onOneCloud(t *testing.T, seed uint64, scenario func(*testing.T, *machines.Cloud)) {
	scenario(t, newWorld(t, scalewaysim.New(seed)))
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
