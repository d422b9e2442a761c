package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func writeSpec(c *rig.Cluster, spec string) {
	need.NoError(c.T, os.WriteFile(filepath.Join(c.Store, "control", "etcd-cluster-spec"), []byte(spec), 0o644))
}

func TestUpgradeThroughEveryVersionAndBack(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "--etcd-version="+etcdbin.V35Old)
	c.EtcdDir = etcdbin.Dir(t, etcdbin.V35Old, etcdbin.V35, etcdbin.V36)
	id := c.Form(3).ClusterID
	w := rig.Write(t, c.Client())

	c.Run("configure-cluster", "--etcd-version=v"+etcdbin.V37)
	c.Await(rig.That("a member runs 3.6", func(s model.Status) bool { return rig.Member(s, "n2").Version.Minor >= 6 }))
	leader := c.WithRole(model.RoleLeader)
	leader.Kill()
	leader.Start()
	c.Await(rig.Voters(3), rig.Runs(etcdbin.V37), rig.Healthy())
	if logs := allLogs(c); !strings.Contains(logs, "backing up before the move") {
		t.Error("no backup came first")
	}
	for _, n := range c.Nodes {
		rest := n.Log()
		for _, version := range []string{etcdbin.V35Old, etcdbin.V35, etcdbin.V36, etcdbin.V37} {
			var found bool
			if _, rest, found = strings.Cut(rest, `version="`+version+`"`); !found {
				t.Fatalf("%s did not run %s in its turn", n.Name, version)
			}
		}
	}

	c.Run("configure-cluster", "--etcd-version="+etcdbin.V35)
	if s := c.Await(rig.Voters(3), rig.Runs(etcdbin.V35), rig.Healthy()); s.ClusterID != id {
		t.Errorf("the cluster ID changed from %s to %s", id, s.ClusterID)
	}
	w.Verify()
	// The next routine backup is 15 minutes away, and those from before are too new for 3.5.
	rig.Try(t, "a backup that can be restored", func(context.Context) error {
		_, err := c.Try("restore-backup", "latest")
		return err
	})
}

func TestADiskIsReplacedWhileADowngradeIsEnabled(t *testing.T) {
	t.Parallel()
	t.Run("before the first restart", func(t *testing.T) {
		t.Parallel()
		c := rig.NewCluster(t, 3)
		c.EtcdDir = etcdbin.Dir(t, etcdbin.V36)
		c.Form(3)
		client := c.Client()
		w := rig.Write(t, client)
		c.Run("pause")
		c.Await(rig.Says("paused"))
		c.Run("configure-cluster", "--etcd-version="+etcdbin.V36)
		rig.Try(t, "the cluster's version to fall", func(ctx context.Context) error {
			_, _ = client.Downgrade(ctx, clientv3.DowngradeEnable, "3.6")
			s, err := client.Status(ctx, c.Nodes[0].ClientURL())
			if err == nil && (!s.DowngradeInfo.GetEnabled() || s.StorageVersion != "3.6.0") {
				err = fmt.Errorf("the storage version is %s", s.StorageVersion)
			}
			return err
		})
		n := c.WithRole(model.RoleVoter)
		replaced(c, n, func() { n.Kill(); n.Wipe(); n.Start(); c.Run("resume") })
		c.Await(rig.Voters(3), rig.Runs(etcdbin.V36), rig.Healthy())
		w.Verify()
	})
	t.Run("after the last restart, on a release that does not report it", func(t *testing.T) {
		t.Parallel()
		c := rig.NewCluster(t, 3, "--etcd-version="+etcdbin.V36)
		// etcd would end the downgrade by itself in a few seconds.
		c.EtcdDir, c.Env = etcdbin.Dir(t, etcdbin.V35, etcdbin.V36), []string{"ETCD_EXPERIMENTAL_DOWNGRADE_CHECK_TIME=1h"}
		c.Form(3)
		w := rig.Write(t, c.Client())
		c.Run("configure-cluster", "--etcd-version="+etcdbin.V35)
		c.Await(rig.Voters(3), rig.Runs(etcdbin.V35), rig.Healthy())
		n := c.WithRole(model.RoleVoter)
		replaced(c, n, func() { n.Kill(); n.Wipe(); n.Start() })
		w.Verify()
	})
}

func TestAnotherPatchIsRunAndAnUnusableTargetRestartsNothing(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "--etcd-version="+etcdbin.V35Old)
	c.EtcdDir = etcdbin.Dir(t, etcdbin.V35Old, etcdbin.V35, etcdbin.V36)
	c.Form(3)
	w := rig.Write(t, c.Client())
	n := c.Nodes[2]
	n.Stop()
	n.Args = []string{"--etcd-dir=" + etcdbin.Dir(t, etcdbin.V35)}
	n.Start()
	c.Await(rig.Voters(3), rig.That("it runs the patch it has", func(s model.Status) bool { return rig.Member(s, n.Name).Version.String() == etcdbin.V35 }))
	rig.Await(t, c.StoredStatus, rig.That("the store knows its binaries", func(s model.Status) bool { return len(rig.Member(s, n.Name).Binaries) == 2 }))

	starts := strings.Count(allLogs(c), "Started etcd")
	for _, version := range []string{etcdbin.V36, etcdbin.V37, "3.5.999"} {
		if _, err := c.Try("configure-cluster", "--etcd-version="+version); err == nil || !strings.Contains(err.Error(), "n3") {
			t.Errorf("asking for %s gave %v", version, err)
		}
	}
	// kOps writes the spec without asking.
	writeSpec(c, `{"memberCount": 3, "etcdVersion": "`+etcdbin.V36+`"}`)
	c.Await(rig.Says("etcd "+etcdbin.V36+" is missing on n3"), rig.Voters(3))
	w.Verify()
	if strings.Count(allLogs(c), "Started etcd") != starts {
		t.Error("a member was restarted for a version that cannot be reached")
	}
}

// withBrokenUpgrade forms a cluster on 3.5 whose nodes have a 3.6 that cannot start.
func withBrokenUpgrade(t *testing.T, voters int) *rig.Cluster {
	c := rig.NewCluster(t, voters, "--etcd-version="+etcdbin.V35)
	c.EtcdDir = etcdbin.Dir(t, etcdbin.V35)
	broken := filepath.Join(c.EtcdDir, "etcd-v"+etcdbin.V36, "etcd")
	need.NoError(t, os.Mkdir(filepath.Dir(broken), 0o755))
	need.NoError(t, os.WriteFile(broken, []byte("#!/bin/sh\n[ \"$1\" = --version ] && exec echo 'etcd Version: "+etcdbin.V36+"'\necho 'this build is broken' >&2\nexit 1\n"), 0o755))
	c.Form(voters)
	return c
}

func TestASingleMembersFailedUpgradeCanBeTakenBack(t *testing.T) {
	t.Parallel()
	c := withBrokenUpgrade(t, 1)
	w := rig.Write(t, c.Client())
	c.Run("configure-cluster", "--etcd-version="+etcdbin.V36)
	c.Await(rig.Says("this build is broken"))
	c.Run("configure-cluster", "--etcd-version="+etcdbin.V35)
	c.Await(rig.Runs(etcdbin.V35), rig.Healthy())
	w.Verify()
	if !strings.Contains(allLogs(c), "A short outage follows") {
		t.Error("the outage was not logged as one")
	}
}

func TestUpgradeStopsAtTheFirstMemberThatFails(t *testing.T) {
	t.Parallel()
	c := withBrokenUpgrade(t, 3)
	w := rig.Write(t, c.Client())
	c.Run("configure-cluster", "--etcd-version="+etcdbin.V36)
	c.Await(rig.Says("this build is broken"))
	c.Run("backup", "--wait")
	if stops := strings.Count(allLogs(c), "Stopped etcd"); stops != 1 {
		t.Errorf("%d members were stopped", stops)
	}
	c.Run("configure-cluster", "--etcd-version="+etcdbin.V35)
	c.Await(rig.Voters(3), rig.Runs(etcdbin.V35), rig.Healthy())
	w.Verify()
}
