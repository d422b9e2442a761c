//go:build linux

package clouds

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/machines"
	"etcd-manager/test/rig"
)

// holds checks all through a span of time that something stays true.
func holds(t testing.TB, span time.Duration, what string, check func() error) {
	t.Helper()
	pace := time.NewTicker(500 * time.Millisecond)
	defer pace.Stop()
	for end := time.Now().Add(span); time.Now().Before(end); <-pace.C {
		if err := check(); err != nil {
			t.Fatalf("it did not stay true that %s: %v", what, err)
		}
	}
}

// onEveryNode wants the healthy voters to be the nodes, at their present addresses.
func onEveryNode(nodes []*machines.Node) rig.Condition {
	return func(s model.Status) error {
		missing := map[string]bool{}
		for _, n := range nodes {
			missing[n.PeerAddress.String()] = true
		}
		for _, m := range s.Members {
			if m.Healthy && m.Role.Votes() {
				delete(missing, m.Address.String())
			}
		}
		if len(missing) > 0 {
			return fmt.Errorf("no healthy voter is at %v", missing)
		}
		return nil
	}
}

// awaitSame waits for health on all nodes, and expects the members that were before.
func awaitSame(w *machines.Cloud, c *machines.Cluster, before model.Status) {
	w.T.Helper()
	after := c.Await(onEveryNode(w.Nodes), rig.Voters(len(w.Nodes)), rig.Healthy())
	expectSame(w.T, before, after)
}

func expectSame(t testing.TB, before, after model.Status) {
	t.Helper()
	if after.ClusterID != before.ClusterID || after.Generation != before.Generation || !maps.Equal(rig.IDs(after), rig.IDs(before)) {
		t.Fatalf("cluster %s with %v became %s with %v", before.ClusterID, rig.IDs(before), after.ClusterID, rig.IDs(after))
	}
}

// undisturbed returns a check that the nodes' daemons and etcd are still the
// processes of now.
func undisturbed(c *machines.Cluster, nodes ...*machines.Node) func() error {
	pids := map[*machines.Node]int{}
	for _, n := range nodes {
		pids[n] = n.EtcdPID(c)
	}
	return func() error {
		for n, pid := range pids {
			if now := n.EtcdPID(c); now != pid || now == 0 {
				return fmt.Errorf("the etcd of %s was process %d, and is %d", n.Name, pid, now)
			}
		}
		return nil
	}
}

// awaitMetric waits until a series of the main cluster passes a test.
func awaitMetric(w *machines.Cloud, n *machines.Node, ok func(float64) bool, name string, labels ...string) {
	w.T.Helper()
	rig.Try(w.T, name+" on "+n.Name, func(ctx context.Context) error {
		value, err := n.Metric(ctx, w.Main, "etcd_manager_"+name, labels...)
		if err == nil && !ok(value) {
			err = fmt.Errorf("it is %v", value)
		}
		return err
	})
}

func is(want float64) func(float64) bool { return func(got float64) bool { return got == want } }

func positive(value float64) bool { return value > 0 }

func awaitCode(w *machines.Cloud, n *machines.Node, path string, want int) {
	w.T.Helper()
	rig.Try(w.T, path+" on "+n.Name, func(ctx context.Context) error {
		code, body, err := n.Get(ctx, w.Main, path)
		if err == nil && code != want {
			err = fmt.Errorf("status %d, not %d: %s", code, want, body)
		}
		return err
	})
}
