//go:build linux

package clouds

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func TestRebootNeedsNeitherCloudNorStore(t *testing.T) {
	onAnyCloud(t, "azure", 11, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		w.Form()
		before, writer := w.Main.Await(rig.Healthy()), rig.Write(t, w.Main.Client())
		store := w.Main.Store
		for i, outage := range []fakecloud.Faults{{Hang: true}, {Outage: http.StatusServiceUnavailable, MetadataOutage: http.StatusServiceUnavailable}} {
			for _, n := range w.Nodes {
				n.PowerOff()
				// As cloud-init does at each boot.
				need.NoError(t, os.WriteFile(n.HostsFile, []byte("127.0.0.1\tlocalhost\n"), 0o644))
			}
			if i == 0 {
				need.NoError(t, errors.Join(os.Rename(store, store+".away"), os.WriteFile(store, nil, 0o600)))
			}
			w.Sim.SetFaults(outage)
			w.Start()
			expectSame(t, before, w.Main.Await(rig.Voters(3), rig.Says("the store cannot be read")))
			writer.Advance()
		}
		w.Sim.SetFaults(awkward())
		need.NoError(t, errors.Join(os.Remove(store), os.Rename(store+".away", store)))
		awaitSame(w, w.Main, before)
		writer.Verify()
	})
}

func TestAMemberRestartsWithoutItsCredentials(t *testing.T) {
	keys := map[string]string{
		"do": "DIGITALOCEAN_ACCESS_TOKEN", "exoscale": "EXOSCALE_API_KEY", "hetzner": "HCLOUD_TOKEN",
		"linode": "LINODE_TOKEN", "openstack": "OS_AUTH_URL", "scaleway": "SCW_SECRET_KEY",
	}
	onClouds(t, slices.Sorted(maps.Keys(keys)), 13, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		w.Sim.SetFaults(fakecloud.Faults{})
		w.Members = 1
		w.Form()
		n, key, before := w.Nodes[0], keys[w.Adapter.Provider()], w.Main.Await(rig.Healthy())
		n.PowerOff()
		w.Env = append(w.Env, key+"=")
		n.Start()
		expectSame(t, before, w.Main.Await(rig.Voters(1)))
		if log := n.Daemon(w.Main).Log(); !strings.Contains(log, key) {
			t.Errorf("the log does not name %s", key)
		}
	})
}

func TestAVolumeDetachedWhileMountedStopsEtcdUntilItIsBack(t *testing.T) {
	onAnyCloud(t, "exoscale", 12, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		w.Form()
		before, writer := w.Main.Await(rig.Healthy()), rig.Write(t, w.Main.Client())
		n := w.Main.WithRole(model.RoleLeader)
		v := w.VolumeOf(n, w.Main)
		// Outside the machine, the mount point shows the directory beneath.
		expectNothingBeneath := func() {
			t.Helper()
			if entries, err := os.ReadDir(v.Dir(n)); err != nil || len(entries) > 0 {
				t.Fatalf("beneath the mount is %v: %v", entries, err)
			}
		}

		w.Sim.HoldDetaching(v.ID)
		n.Await(w.Main, rig.Says("is busy on this machine"))
		matched := 3.0
		if tiesToGroups(w) {
			matched = 1
		}
		expectWaiting(w, n, matched, 0)
		if pid := n.EtcdPID(w.Main); pid != 0 {
			t.Errorf("etcd still runs as process %d", pid)
		}
		writer.Advance()
		expectNothingBeneath()
		w.Sim.Detach(v.ID)
		awaitSame(w, w.Main, before)

		// A lazy unmount leaves the device, and gives etcd no error to stop for.
		pid := n.EtcdPID(w.Main)
		n.Run("umount", "--lazy", v.Dir(n))
		rig.Try(t, "another etcd, on a new mount", func(context.Context) error {
			if now := n.EtcdPID(w.Main); now == pid || now == 0 {
				return errors.New("there is none")
			}
			return nil
		})
		awaitSame(w, w.Main, before)
		writer.Verify()
		expectNothingBeneath()
	})
}

func TestBlankThenClonedVolumeJoinAsNewMembers(t *testing.T) {
	onAnyCloud(t, "gce", 13, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		w.Form()
		writer, cloned := rig.Write(t, w.Main.Client()), w.Nodes[1]
		cloned.PowerOff()
		snapshot := w.VolumeOf(cloned, w.Main).Clone()
		cloned.Start()

		swapVolume(w, w.Nodes[0], w.NewDisk(machines.DiskSize))
		writer.Advance()

		// By now the snapshot lacks writes, and a change of membership.
		v := swapVolume(w, cloned, snapshot)
		if kept, _ := filepath.Glob(cloned.Path(v.Dir(cloned)) + "/data-trashcan/*/member/snap/db"); len(kept) != 1 {
			t.Errorf("of the clone's data, %v was set aside", kept)
		}
		writer.Verify()
	})
}

// swapVolume deletes a running node's volume, offers it another with the same tags,
// and expects that member alone to be replaced.
func swapVolume(w *machines.Cloud, n *machines.Node, disk *machines.Disk) *machines.Volume {
	t := w.T
	t.Helper()
	before, old := w.Main.Await(rig.Voters(3), rig.Healthy()), w.VolumeOf(n, w.Main)
	v := w.Remake(old, disk)
	after := w.Main.Await(rig.That("the new volume votes", func(s model.Status) bool {
		return rig.IDs(s)[v.Member()] != 0 && rig.IDs(s)[v.Member()] != rig.IDs(before)[old.Member()]
	}), rig.Voters(3), rig.Healthy())
	was, now := rig.IDs(before), rig.IDs(after)
	for name, id := range was {
		if name != old.Member() && now[name] != id || now[v.Member()] == id || after.ClusterID != before.ClusterID {
			t.Fatalf("cluster %s with %v became %s with %v", before.ClusterID, was, after.ClusterID, now)
		}
	}
	return v
}
