package restore

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// Safety rule 2: each sign of an earlier cluster, with every other one removed.
func TestNoEmptyClusterWhereThereWasData(t *testing.T) {
	t.Parallel()
	earlier := rig.StartCluster(t, 1)
	rig.Put(t, earlier.Client(), "/k/a", "precious")
	name, token := takeBackup(earlier), earlier.Await().Generation
	earlier.Nodes[0].Stop()

	const record, marker = "control/etcd-manager/generations", "control/etcd-cluster-created"
	copyDir := func(t *testing.T, from, to string) { need.NoError(t, os.CopyFS(to, os.DirFS(from))) }
	for title, evidence := range map[string]struct {
		leave func(*testing.T, *rig.Cluster)
		says  string
	}{
		"a backup": {func(t *testing.T, c *rig.Cluster) {
			copyDir(t, filepath.Join(earlier.Store, name), filepath.Join(c.Store, name))
		}, "the newest backup is " + name},
		"a record": {func(t *testing.T, c *rig.Cluster) {
			copyDir(t, filepath.Join(earlier.Store, record), filepath.Join(c.Store, record))
		}, "bring back the old volumes"},
		"an empty marker": {func(t *testing.T, c *rig.Cluster) {
			need.NoError(t, os.MkdirAll(filepath.Join(c.Store, "control"), 0o700))
			need.NoError(t, os.WriteFile(filepath.Join(c.Store, marker), nil, 0o600))
		}, "the store has the marker"},
		"data that was set aside": {func(t *testing.T, c *rig.Cluster) {
			copyDir(t, filepath.Join(earlier.Nodes[0].DataDir, "data", string(token), "member", "snap"), filepath.Join(c.Nodes[0].DataDir, "data-trashcan", "old", "member", "snap"))
		}, "n1 holds etcd data"},
	} {
		t.Run(title, func(t *testing.T) {
			c := rig.NewCluster(t, 1, "--member-count=1")
			evidence.leave(t, c)
			records, n := generations(c), c.Nodes[0]
			n.Start()
			c.Await(rig.Says(evidence.says), rig.Says("`etcd-manager reset` to start empty"))
			refused(c, "--yes", "reset")
			if n.EtcdPID() != 0 || generations(c) != records {
				t.Fatal("a cluster was founded unasked")
			}
			c.Run("reset", "--yes", "--wait")
			holds(t, c.Client(), nil)
			if title == "a backup" && !strings.Contains(c.Run("verify-backup", name), " 1 key,") {
				t.Error("the old backup did not outlast the reset")
			}
		})
	}
}

func TestDataOnOneMemberForbidsAnEmptyCluster(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	old, survivor, client := c.Await().Generation, c.Nodes[2], c.Client()
	rig.Put(t, client, "/k/a", "precious")
	kill(c.Nodes...)
	need.NoError(t, os.RemoveAll(c.Store))

	// The blank ones are a majority, come first by name, and are there first.
	loseDisks(c.Nodes[:2]...)
	c.Await(rig.Says("2 of 3 members are here"))
	survivor.Start()
	s := c.Await(rig.Says("the data of n1, n2 is lost"), rig.Says("etcd-manager recover"))
	if s.Generation != old || c.Nodes[0].EtcdPID() != 0 || c.Nodes[1].EtcdPID() != 0 {
		t.Fatalf("a cluster was founded unasked: %+v", s)
	}

	c.Run("reset", "--yes", "--wait")
	oneCluster(c)
	holds(t, client, nil)
	if len(setAside(survivor, old)) != 1 {
		t.Error("the last copy of the data was not set aside")
	}
}

func TestResetBacksUpWhatItGivesUp(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, "--change-log-interval=0")
	client := c.Client()
	awaitStored(c, 1)
	revision := rig.Put(t, client, "/k/a", "precious")
	c.Run("reset", "--yes", "--wait")
	holds(t, client, nil)
	c.Await(rig.That("the empty cluster is backed up", func(s model.Status) bool { return len(backups(c)) == 3 }))
	c.Run("restore-backup", "--to-revision", fmt.Sprint(revision), "--wait")
	holds(t, client, map[string]string{"a": "precious"})
}
