package release

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/test/rig"
)

func TestRollingUpgradeKeepsTheMembersAndEveryWrite(t *testing.T) {
	t.Parallel()
	c, release := rig.NewCluster(t, 3, quickLog), rig.Release(t)
	for _, n := range c.Nodes {
		n.Binary = release
	}
	before, client := c.Form(3), c.Client()
	first, last := c.Nodes[0], c.Nodes[2]
	w := rig.WriteEvery(t, client, 30*time.Millisecond)
	// lead has one node take the backups for a while, and carry out a request.
	lead := func(n *rig.Node) {
		t.Helper()
		moveLeader(c, n, rig.IDs(before)[n.Name])
		w.Advance()
		awaitStored(c, rig.Put(t, client, "/led-by/"+string(n.Name), ""))
		c.Run("backup", "--wait")
		w.Advance()
		awaitStored(c, rig.Put(t, client, "/led-by/"+string(n.Name), ""))
	}
	lead(first)
	for _, n := range c.Nodes {
		n.Stop()
		n.Binary = ""
		n.Start()
		for _, n := range c.Nodes {
			n.Await(rig.Voters(3), rig.Healthy())
		}
		lead(n)
		if n != last {
			lead(last)
		}
	}
	w.Verify()

	after := c.Await(rig.Voters(3), rig.Healthy())
	if after.Generation != before.Generation || after.ClusterID != before.ClusterID || !maps.Equal(rig.IDs(after), rig.IDs(before)) {
		t.Errorf("generation %s with %v became %s with %v", before.Generation, rig.IDs(before), after.Generation, rig.IDs(after))
	}
	if len(after.Warnings) > 0 || after.Backup.Fork != nil {
		t.Errorf("the status has the warnings %q, and the fork %+v", after.Warnings, after.Backup.Fork)
	}
	rig.Put(t, client, "/last", "") // This follows any write that the writer has given up on.
	wantLatestIsLive(c, client, 1)
	// The log is unbroken, across every change of sides.
	live, oldest := rig.ReadAll(t, client), listing[backup.Info](c, "list-backups")[0]
	wantEntries(t, "the oldest backup with its log", exported(c, oldest.Name, fmt.Sprint("--to-revision=", live.Revision)), entries(live))
}

func moveLeader(c *rig.Cluster, to *rig.Node, id model.MemberID) {
	c.T.Helper()
	rig.Try(c.T, string(to.Name)+" to lead", func(ctx context.Context) error {
		leader := c.WithRole(model.RoleLeader)
		if leader == to {
			return nil
		}
		_, err := c.Client(leader).MoveLeader(ctx, uint64(id))
		return errors.Join(err, errors.New(string(leader.Name)+" leads"))
	})
}
