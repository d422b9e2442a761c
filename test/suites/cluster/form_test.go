// Package cluster tests the real binary and real etcd on loopback, without root.
package cluster

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/rig"
)

func TestAKilledClusterRestartsInAnyOrderWithoutItsStore(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	before := c.Await(rig.Healthy())
	w := rig.Write(t, c.Client())
	for _, n := range c.Nodes {
		n.Kill()
	}
	// A formed cluster needs no store to restart.
	if err := os.Rename(c.Store, c.Store+".away"); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(c.Store, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	c.Nodes[2].Start()
	c.Nodes[2].Await(rig.Says("no quorum"))
	c.Nodes[0].Start()
	w.Advance()
	c.Nodes[1].Start()
	after := c.Await(rig.Voters(3), rig.Says("the store cannot be read"))
	w.Verify()
	if after.ClusterID != before.ClusterID || after.Generation != before.Generation || !maps.Equal(rig.IDs(after), rig.IDs(before)) {
		t.Errorf("the cluster changed from %+v to %+v", before, after)
	}
}

func TestOthersWaitForTheLateNode(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "--member-count=3")
	c.Nodes[1].Start()
	c.Nodes[2].Start()
	c.Await(rig.Says("2 of 3 members are here"), rig.Says("etcd-manager reset"))
	for _, n := range c.Nodes[1:] {
		if n.EtcdPID() != 0 {
			t.Fatalf("%s started etcd without the third member", n.Name)
		}
	}
	c.Nodes[0].Start()
	id := c.Await(rig.Voters(3), rig.Healthy()).ClusterID
	for _, n := range c.Nodes {
		if s := n.Await(rig.Voters(3)); s.ClusterID != id || strings.Contains(n.Log(), "Set data aside") {
			t.Errorf("%s is in cluster %s, not %s, or set data aside", n.Name, s.ClusterID, id)
		}
	}
}

func TestKilledEtcdIsRestartedAndSIGTERMHandsOver(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	w := rig.Write(t, c.Client())
	follower := c.WithRole(model.RoleVoter)
	old := follower.EtcdPID()
	if err := syscall.Kill(old, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	c.Await(rig.That("etcd runs again", func(model.Status) bool { return follower.EtcdPID() != 0 && follower.EtcdPID() != old }), rig.Voters(3))

	leader := c.WithRole(model.RoleLeader)
	pid := leader.EtcdPID()
	leader.Stop()
	if syscall.Kill(pid, 0) == nil {
		t.Error("etcd outlived its daemon")
	}
	if !strings.Contains(leader.Log(), "Handed over leadership") {
		t.Error("the leader stopped without handing over")
	}
	w.Verify()
}

func TestSecondDaemonOnOneDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1)
	n := c.Nodes[0]
	pid := n.EtcdPID()
	second := rig.Start(t, filepath.Join(t.TempDir(), "second.log"), rig.Env(), n.Argv()...)
	if code := second.Wait(); code == 0 || !strings.Contains(second.Log(), "another etcd-manager is running") {
		t.Fatalf("exit code %d, after:\n%s", code, second.Log())
	}
	c.Await(rig.Healthy())
	if n.EtcdPID() != pid {
		t.Error("the first daemon's etcd was disturbed")
	}
}

func TestBrokenSpecDisturbsNothing(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1)
	pid, spec := c.Nodes[0].EtcdPID(), filepath.Join(c.Store, "control", "etcd-cluster-spec")
	if err := os.WriteFile(spec, []byte(`{"memberCount": 0`), 0o644); err != nil {
		t.Fatal(err)
	}
	if s := c.Await(rig.Says("the spec cannot be read"), rig.Voters(1)); s.Spec.MemberCount != 1 {
		t.Errorf("the spec in force is %+v", s.Spec)
	}
	if err := os.WriteFile(spec, []byte("\ufeff{\"member_count\": \"1\"} \r\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	c.Await(rig.Healthy())
	if c.Nodes[0].EtcdPID() != pid {
		t.Error("etcd was restarted")
	}
}
