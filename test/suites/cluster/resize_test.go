package cluster

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func hasRole(name model.Name, role model.Role) rig.Condition {
	return rig.That(string(name)+" is a "+string(role), func(s model.Status) bool { return rig.Member(s, name).Role == role })
}

// The first joiner's etcd exits at start, and then its daemon is killed.
func TestGrowthSurvivesAFailingJoiner(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3)
	first, joiner := c.Nodes[0], c.Nodes[1]
	joiner.Start()
	c.Form(1)
	pid, w := first.EtcdPID(), rig.Write(t, c.Client(first))
	taken, err := net.Listen("tcp", netip.AddrPortFrom(joiner.Address, rig.ClientPort).String())
	need.NoError(t, err)
	defer taken.Close()
	c.Run("configure-cluster", "--member-count=3")
	s := c.Await(hasRole(joiner.Name, model.RoleLearner), rig.Says("address already in use"))
	if s.Verdict != model.Degraded || rig.Member(s, joiner.Name).Healthy {
		t.Errorf("with a failing joiner the status is %+v", s)
	}
	joiner.Kill()
	c.Nodes[2].Start()
	c.Await(rig.Voters(2), hasRole("n3", model.RoleVoter))

	joiner.Start()
	c.Await(hasRole(joiner.Name, model.RoleLearner), rig.Says("address already in use"))
	need.NoError(t, taken.Close())
	c.Await(rig.Voters(3), rig.Healthy())
	w.Verify()
	if first.EtcdPID() != pid {
		t.Error("the first member's etcd was restarted")
	}
}

func TestResizeToSevenAndBack(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 7)
	c.Form(3)
	for _, n := range c.Nodes[3:] {
		n.Start()
	}
	w := rig.Write(t, c.Client())
	rig.Await(t, c.StoredStatus, rig.That("all spares are known", func(s model.Status) bool { return len(s.Members) == 7 }))
	if plan := c.Run("configure-cluster", "--member-count=5", "--dry-run"); strings.Count(plan, "promoting") != 2 || !strings.Contains(c.Run("get"), "3") {
		t.Errorf("the dry run printed:\n%s", plan)
	}
	for _, count := range []string{"0", "10"} {
		if _, err := c.Try("configure-cluster", "--member-count="+count); err == nil {
			t.Errorf("a count of %s was accepted", count)
		}
	}
	// The coordinator dies in the middle of growing, and another goes on.
	c.Run("configure-cluster", "--member-count=7")
	c.Await(rig.That("growth has begun", func(s model.Status) bool { return len(rig.IDs(s)) > 3 }))
	leader := c.WithRole(model.RoleLeader)
	leader.Kill()
	leader.Start()
	c.Await(rig.Voters(7))

	dead := c.WithRole(model.RoleVoter)
	dead.Kill()
	c.Run("configure-cluster", "--member-count=6")
	if s := c.Await(rig.Voters(6), rig.Says("prefer an odd count")); rig.Member(s, dead.Name).Role.Votes() {
		t.Errorf("the dead %s was kept", dead.Name)
	}
	c.Run("configure-cluster", "--member-count=1")
	c.Await(rig.Voters(1), rig.Healthy(), rig.That("only one etcd runs", func(model.Status) bool {
		running := 0
		for _, n := range c.Nodes {
			if n.Running() && n.EtcdPID() != 0 {
				running++
			}
		}
		return running == 1
	}))
	w.Verify()
}
