package cluster

import (
	"context"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func leaderIsNot(name model.Name) func(model.MemberStatus) bool {
	return func(m model.MemberStatus) bool { return m.Name != name }
}

func canStop(n *rig.Node, c *rig.Cluster, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(c.T.Context(), rig.Patience)
	defer cancel()
	return rig.Command(ctx, rig.Env(), append([]string{c.Binary, "can-stop", "--state-dir", n.StateDir}, args...)...)
}

func TestASlowDiskAndPlannedMaintenance(t *testing.T) {
	t.Parallel()
	need.Root(t)
	need.Program(t, "strace")
	c := rig.NewCluster(t, 3, "--backup-verify-interval=0")
	// On a busy machine a few slow syncs outlast the default, and etcd would elect before a manager acts.
	c.Env = append(c.Env, "ETCD_ELECTION_TIMEOUT=5000")
	c.Form(3)
	slow := c.WithRole(model.RoleLeader)
	w, pid := rig.WriteEvery(t, c.Client(), 100*time.Millisecond), slow.EtcdPID()

	t.Log("Leadership leaves a slow disk, and its etcd is not killed")
	heal, began := slow.SlowSyncs(400*time.Millisecond), time.Now()
	leader := c.Node(c.AwaitRole(model.RoleLeader, leaderIsNot(slow.Name)).Name)
	t.Logf("It moved after %s", time.Since(began))
	leader.Await(rig.Says("the disk of "+string(slow.Name)+" is slow"), rig.That("it is degraded, and has the figures", func(s model.Status) bool {
		m := rig.Member(s, slow.Name)
		return s.Verdict == model.Degraded && m.SlowDisk && m.SyncSeconds >= 0.4 && rig.Member(s, leader.Name).PeerSeconds > 0
	}))
	if !strings.Contains(slow.Log(), `rule="slow-disk"`) || slow.EtcdPID() != pid {
		t.Errorf("leadership moved for another reason, or etcd %d was restarted as %d", pid, slow.EtcdPID())
	}
	heal()
	c.Await(rig.Voters(3), rig.Healthy())

	t.Log("It moves on request")
	c.Run("move-leader", string(slow.Name), "--wait")
	if now := c.WithRole(model.RoleLeader); now != slow {
		t.Errorf("%s leads, and not %s", now.Name, slow.Name)
	}
	c.Run("move-leader", "--wait")
	if c.WithRole(model.RoleLeader) == slow {
		t.Error("the leader has stayed")
	}

	t.Log("One node can stop, and the next only once that is back")
	first, second := c.Nodes[2], c.Nodes[1]
	out, err := canStop(first, c, "--wait")
	rig.Succeeded(t, out, err)
	first.Stop()
	if out, err := canStop(second, c); err == nil || !strings.Contains(out, "NO") {
		t.Errorf("with n3 away, n2 may stop: %s%v", out, err)
	}
	out, err = canStop(second, c, string(first.Name), "--wait")
	rig.Succeeded(t, out, err)
	first.Start()
	out, err = canStop(second, c, "--wait")
	rig.Succeeded(t, out, err)
	second.Stop()
	w.Verify()
}
