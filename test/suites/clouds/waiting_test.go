//go:build linux

package clouds

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func TestEachMissingPartIsWaitedForAndThenTheDiskGrows(t *testing.T) {
	onAnyCloud(t, "do", 5, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		w.Members = 1
		n := w.AddServer("cp-1")
		other := w.AddVolume(fakecloud.Volume{Name: "scratch"}, w.NewDisk(machines.DiskSize))
		w.Sim.Attach(n.ID, other.ID)
		n.Start()

		n.Await(w.Main, rig.Says("no volume in zone "+w.Sim.Zone()+" has all of the tags"))
		expectWaiting(w, n, 0, 0)

		// The daemon is held still, so that it cannot attach the volume before NoDevice is set.
		n.Daemon(w.Main).Signal(unix.SIGSTOP)
		v := w.AddSlot("cp-1", 1)[0]
		v.NoDevice = true
		n.Daemon(w.Main).Signal(unix.SIGCONT)
		n.Await(w.Main, rig.Says("is attached, but"), rig.Says(v.Device(n)))
		expectWaiting(w, n, 1, 1)
		awaitMetric(w, n, is(1), "volume_attach_attempts_total", `result="ok"`)

		v.Plug(n)
		before := w.Main.Await(onEveryNode(w.Nodes), rig.Healthy())
		awaitCode(w, n, "/readyz", http.StatusOK)
		awaitMetric(w, n, is(1), "volume_mounted")
		if !other.Untouched() {
			t.Error("another disk was written to")
		}

		writer, small := rig.Write(t, w.Main.Client()), filesystemSize(t, n, v)
		n.Grow(v.Disk, 2*machines.DiskSize)
		w.Sim.Resize(v.ID, 2*machines.DiskSize)
		// Growing a mounted ext4 needs a capability that the test may lack.
		n.Reboot()
		awaitSame(w, w.Main, before)
		writer.Verify()
		if size := filesystemSize(t, n, v); size < small*19/10 {
			t.Errorf("the filesystem went from %d to %d bytes on a disk of twice the size", small, size)
		}
	})
}

func TestReplacementNamesTheHolderAndWaits(t *testing.T) {
	onAnyCloud(t, "scaleway", 6, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		w.Members = 1
		w.Form()
		before, old := w.Main.Await(rig.Healthy()), w.Nodes[0]
		v, writer := w.VolumeOf(old, w.Main), rig.Write(t, w.Main.Client())
		w.Remove(old)
		attaches := w.Sim.CallsOf(fakecloud.AttachVolume)
		n := w.AddServer(old.Group)
		n.Start()
		holder := old.ID
		if w.Adapter.Provider() == "gce" {
			holder = old.Name
		}
		n.Await(w.Main, rig.Says("is held by machine "), rig.Says(holder))
		expectWaiting(w, n, 1, 0)

		w.Sim.HoldDetaching(v.ID)
		if w.Adapter.Provider() == "scaleway" { // Not every API shows a detach.
			n.Await(w.Main, rig.Says("detaching on machine "+holder))
		}
		lists := w.Sim.CallsOf(fakecloud.ListVolumes)
		holds(t, 8*time.Second, "the new node only looks, and ever less often", func() error {
			calls := w.Sim.CallsOf
			// Without backoff there would be 80 listings.
			if w.Sim.Holder(v.ID) != old.ID || calls(fakecloud.AttachVolume) > attaches || calls(fakecloud.Unwanted) > 0 || calls(fakecloud.ListVolumes) > lists+30 {
				return fmt.Errorf("the calls are %v, after %d attaches and %d listings", w.Sim.Calls(), attaches, lists)
			}
			return nil
		})
		if out, err := n.Try(t.Context(), rig.Env(), w.Binary, "status", "--state-dir="+n.StateDir); !strings.Contains(out, holder) {
			t.Errorf("the status command does not name the holder: %v\n%s", err, out)
		}

		w.Sim.Detach(v.ID)
		awaitSame(w, w.Main, before)
		writer.Verify()
	})
}

// expectWaiting checks what the metrics port says of a node with no volume to run on.
func expectWaiting(w *machines.Cloud, n *machines.Node, matched, attached float64) {
	w.T.Helper()
	awaitCode(w, n, "/healthz", http.StatusOK)
	awaitCode(w, n, "/readyz", http.StatusServiceUnavailable)
	awaitMetric(w, n, is(matched), "volume_matched")
	awaitMetric(w, n, is(attached), "volume_attached")
	awaitMetric(w, n, is(0), "volume_mounted")
	awaitMetric(w, n, positive, "controller_current_step_seconds", `step="wait"`, `rule="volume"`)
}

func filesystemSize(t *testing.T, n *machines.Node, v *machines.Volume) uint64 {
	t.Helper()
	var fs unix.Statfs_t
	need.NoError(t, unix.Statfs(n.Path(v.Dir(n)), &fs))
	return fs.Blocks * uint64(fs.Bsize)
}
