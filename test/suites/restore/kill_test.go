package restore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const keysInStep = 20

// setAll gives every key one value, in one transaction.
func setAll(t *testing.T, client *clientv3.Client, value string) map[string]string {
	t.Helper()
	keys := map[string]string{}
	var puts []clientv3.Op
	for i := range keysInStep {
		keys[fmt.Sprint(i)] = value
		puts = append(puts, clientv3.OpPut(fmt.Sprint("/k/", i), value))
	}
	rig.Try(t, "a transaction", func(ctx context.Context) error {
		_, err := client.Txn(ctx).Then(puts...).Commit()
		return err
	})
	return keys
}

// firstToLog returns a function that waits for a node to log the text from now on.
func firstToLog(c *rig.Cluster, text string) func() *rig.Node {
	known := map[*rig.Node]int{}
	for _, n := range c.Nodes {
		known[n] = len(n.Log())
	}
	return func() *rig.Node {
		c.T.Helper()
		ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
		defer cancel()
		for wait.For(ctx, 5*time.Millisecond) == nil {
			for _, n := range c.Nodes {
				if strings.Contains(n.Log()[known[n]:], text) {
					return n
				}
			}
		}
		c.T.Fatalf("no node logged %q", text)
		return nil
	}
}

// A step is logged just before it is taken, so each kill lands in it or soon after.
func TestTheCoordinatorDiesAtEachStepOfARestore(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	client := c.Client()
	restored := setAll(t, client, "restored")
	name := takeBackup(c)

	var reads atomic.Int64
	for _, n := range c.Nodes {
		own := c.Client(n)
		holds(t, own, restored)
		keepReading(t, own, "/k/", func(r *clientv3.GetResponse) {
			reads.Add(1)
			values := map[string]int{}
			for _, kv := range r.Kvs {
				values[string(kv.Value)]++
			}
			if !slices.Equal(slices.Collect(maps.Values(values)), []int{keysInStep}) {
				t.Errorf("%s served these values, so many times each: %v", n.Name, values)
			}
		})
	}

	for i, step := range []string{
		"preparing backup", "backing up the data that is about to be replaced", "copying the snapshot from", "asking the members to get ready",
		"asking the members to agree", "the members agreed to start from", " in the restored cluster", "Set data aside", "restore-backup succeeded",
	} {
		t.Logf("killing at %q", step)
		setAll(t, client, "replaced")
		before, awaitStep := reads.Load(), firstToLog(c, step)
		c.Run("restore-backup", name)
		victim := awaitStep()
		victim.Kill()
		// In every other round the two that are left must finish alone.
		if i%2 == 0 {
			victim.Start()
		}
		awaitQueue(c)
		if !victim.Running() {
			victim.Start()
		}
		c.Await(rig.Voters(3), rig.Healthy())
		for _, n := range c.Nodes {
			holds(t, c.Client(n), restored)
		}
		if generations(c) != i+2 || reads.Load() == before {
			t.Fatalf("after %d restores there are %d generations, and %d reads", i+1, generations(c), reads.Load()-before)
		}
	}
}

// awaitQueue waits until every command has succeeded.
func awaitQueue(c *rig.Cluster) {
	c.T.Helper()
	need.Eventually(c.T, rig.Patience, "the commands to end", func(ctx context.Context) error {
		for _, command := range listing[[]model.Command](c, "list-commands") {
			if !command.Result.Done() {
				_ = wait.For(ctx, 200*time.Millisecond) // Each look starts a process.
				return fmt.Errorf("%s has come to %+v", command.Kind, command.Result)
			}
			if command.Result.State != model.CommandSucceeded {
				c.T.Fatalf("%s failed: %s", command.Kind, command.Result.Message)
			}
		}
		return nil
	})
}
