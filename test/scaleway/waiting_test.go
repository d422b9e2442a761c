//go:build linux

package scaleway

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/scalewaysim"
)

func TestEachMissingPartIsWaitedForAndThenTheDiskGrows(t *testing.T) {
	w := newMainOnly(t, 5)
	w.Members = 1
	public := w.NewAddress()
	n := w.AddServerAs("cp-1", scalewaysim.Server{Private: w.NewAddress(), Public: public})
	n.Run("ip", "address", "add", public.String()+"/24", "dev", "eth0")
	w.Sim.SetAddresses(n.ID, scalewaysim.Network)
	other := w.AddVolume(scalewaysim.Volume{Name: "scratch"}, w.NewDisk(machines.DiskSize))
	w.Sim.Attach(n.ID, other.ID)
	n.Start()

	n.Await(w.Main, rig.Says("no volume in zone fr-par-1 has all of the tags"))
	expectWaiting(w, n, 0, 0)

	v := w.AddSlot("cp-1", 1)[0]
	v.NoDevice = true
	n.Await(w.Main, rig.Says("IPAM has no private IP"))
	expectWaiting(w, n, 1, 0)
	if holder := w.Sim.Holder(v.ID); holder != "" {
		t.Error("a machine with no private address took a volume")
	}

	w.Sim.SetAddresses(n.ID, scalewaysim.Network, n.Address, netip.MustParseAddr("fd5f::1"))
	n.Await(w.Main, rig.Says("is attached, but"), rig.Says(scalewaysim.DevicePath(n.DeviceDir, v.ID)))
	expectWaiting(w, n, 1, 1)
	awaitMetric(w, n, is(1), "volume_attach_attempts_total", `result="ok"`)

	v.Plug(n)
	before := w.Main.Await(onEveryNode(w.Nodes), rig.Healthy())
	awaitCode(w, n, "/readyz", http.StatusOK)
	awaitMetric(w, n, is(1), "volume_mounted")
	if !other.Untouched() {
		t.Error("another disk was written to")
	}
	need.NoError(t, reach(w, netip.AddrPortFrom(n.Address, uint16(w.Main.ManagerPort))))
	if reach(w, netip.AddrPortFrom(public, uint16(w.Main.ManagerPort))) == nil {
		t.Error("the manager listens on the public address")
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
}

func TestReplacementNamesTheHolderAndWaits(t *testing.T) {
	w := newMainOnly(t, 6)
	w.Members = 1
	w.Form()
	before, old := w.Main.Await(rig.Healthy()), w.Nodes[0]
	v, writer := w.VolumeOf(old, w.Main), rig.Write(t, w.Main.Client())
	w.Remove(old)
	attaches := w.Sim.Calls()["attach_volume"]
	n := w.AddServer(old.Group)
	n.Start()
	n.Await(w.Main, rig.Says("is held by machine "+old.ID))
	expectWaiting(w, n, 1, 0)

	w.Sim.HoldDetaching(v.ID)
	n.Await(w.Main, rig.Says("detaching on machine "+old.ID))
	lists := w.Sim.Calls()["list_volumes"]
	holds(t, 8*time.Second, "the new node only looks, and ever less often", func() error {
		calls := w.Sim.Calls()
		// Without backoff there would be 80 listings.
		if w.Sim.Holder(v.ID) != old.ID || calls["attach_volume"] > attaches || calls["unknown"] > 0 || calls["list_volumes"] > lists+30 {
			return fmt.Errorf("the calls are %v, after %d attaches and %d listings", calls, attaches, lists)
		}
		return nil
	})
	if out, err := n.Try(t.Context(), rig.Env(), w.Binary, "status", "--state-dir="+n.StateDir); !strings.Contains(out, old.ID) {
		t.Errorf("the status command does not name the holder: %v\n%s", err, out)
	}

	w.Sim.Detach(v.ID)
	awaitSame(w, w.Main, before)
	writer.Verify()
}

// expectWaiting checks what the metrics port says of a node with no volume to run on.
func expectWaiting(w *machines.Scaleway, n *machines.Node, matched, attached float64) {
	w.T.Helper()
	awaitCode(w, n, "/healthz", http.StatusOK)
	awaitCode(w, n, "/readyz", http.StatusServiceUnavailable)
	awaitMetric(w, n, is(matched), "volume_matched")
	awaitMetric(w, n, is(attached), "volume_attached")
	awaitMetric(w, n, is(0), "volume_mounted")
	awaitMetric(w, n, positive, "controller_current_step_seconds", `step="wait"`, `rule="volume"`)
}

func reach(w *machines.Scaleway, to netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	conn, err := w.DialContext(ctx, "tcp", to.String())
	if err != nil {
		return err
	}
	return conn.Close()
}

func filesystemSize(t *testing.T, n *machines.Node, v *machines.ScalewayVolume) uint64 {
	t.Helper()
	var fs unix.Statfs_t
	need.NoError(t, unix.Statfs(n.Path(v.Dir(n)), &fs))
	return fs.Blocks * uint64(fs.Bsize)
}
