package kops

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"etcd-manager/test/etcdbin"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// A rolling update gives each volume a new machine, which knows no peer, and must
// learn from the cloud where the members that are not migrated yet are.
func TestMigrationOntoNewMachines(t *testing.T) {
	t.Parallel()
	w := machines.NewCloud(t, scalewaysim.New(1))
	w.Clusters, w.EtcdDir = w.Clusters[:1], etcdbin.Dir(t, etcdbin.V36)
	w.Flags = append(w.Flags, "--etcd-version="+etcdbin.V36)
	w.Form()
	before, old := w.Main.Await(rig.Healthy()), slices.Clone(w.Nodes)

	// Without our own files, the cluster is as kOps' etcd-manager leaves one.
	for _, n := range old {
		n.Await(w.Main, rig.Voters(3))
	}
	for _, n := range old {
		n.Daemon(w.Main).Stop()
	}
	need.NoError(t, os.RemoveAll(filepath.Join(w.Main.Store, "control", "etcd-manager")))
	plains, volumes := map[*machines.Node]*rig.Process{}, map[string]*machines.Volume{}
	for _, n := range old {
		v := w.VolumeOf(n, w.Main)
		n.Run("rm", "-r", v.Dir(n)+"/etcd-manager", v.Dir(n)+"/volume-identity.json")
		n.Run("sync", "--file-system", v.Dir(n))
		p := plain{name: v.Member(), address: n.Address, dir: v.Dir(n), outside: n.Path(v.Dir(n)), pki: w.PKI, releases: w.EtcdDir}
		plains[n], volumes[n.Group] = n.Exec("plain", rig.Env(), p.command(t)...), v
	}
	writer := rig.Write(t, w.Main.Client())

	for i, n := range old {
		if !plains[n].Running() {
			t.Fatalf("the etcd of %s has ended", n.Name)
		}
		plains[n].Signal(syscall.SIGTERM)
		plains[n].Wait()
		fresh := w.Replace(n)
		// kOps' etcd-manager learns the new address from the cloud, too.
		hosts := "127.0.0.1\tlocalhost\n"
		for _, peer := range w.Nodes {
			hosts += fmt.Sprintf("%s\t%s%s\n", peer.Address, volumes[peer.Group].Member(), machines.DNSSuffix)
		}
		for _, waiting := range old[i+1:] {
			write(t, waiting.HostsFile, hosts)
		}
		rig.Put(t, w.Main.Client(fresh), "/through/"+fresh.Name, "")
		if i < len(old)-1 {
			fresh.Await(w.Main, rig.Says("may still be in charge of"))
		}
		for _, peer := range w.Nodes {
			rig.Put(t, w.Main.Client(peer), "/through/"+peer.Name, "")
		}
	}
	after := w.Main.Await(rig.Voters(3), rig.Healthy())
	writer.Verify()
	if after.ClusterID != before.ClusterID || after.Generation != before.Generation || !maps.Equal(rig.IDs(after), rig.IDs(before)) {
		t.Errorf("the cluster changed from %+v to %+v", before, after)
	}
}
