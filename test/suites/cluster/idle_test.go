package cluster

import (
	"context"
	"fmt"
	"testing"
	"time"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func TestAnIdleClusterWritesNoRaftEntries(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, "--change-log-interval=100ms")
	client := c.Client()
	rig.Put(t, client, "/a", "x")

	// The checks of etcd's users are due each second, and a status makes one of them.
	const quiet = 4 * time.Second
	var index uint64
	var since time.Time
	need.Eventually(t, rig.Patience, "the Raft log to stand still", func(ctx context.Context) error {
		c.Await(rig.Healthy())
		status, err := client.Status(ctx, c.Nodes[0].ClientURL())
		if err != nil {
			return err
		}
		if status.RaftIndex != index {
			index, since = status.RaftIndex, time.Now()
		}
		if time.Since(since) < quiet {
			return fmt.Errorf("it reached entry %d only %s ago", index, time.Since(since))
		}
		return nil
	})
}
