package bench

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const (
	podSize = 2 << 10
	podKeys = 50_000
	// noLog keeps the work of logging a bulk load out of what is timed next.
	noLog = "--change-log-interval=0"
)

// writePods writes so many keys of 2 KiB, which gzip halves.
func writePods(b *testing.B, client *clientv3.Client, keys int) {
	b.Helper()
	const batch = 100
	var group errgroup.Group
	group.SetLimit(4)
	for first := 0; first < keys; first += batch {
		group.Go(func() error {
			random, value := rand.NewChaCha8([32]byte{byte(first), byte(first >> 8), byte(first >> 16)}), make([]byte, podSize/2)
			var puts []clientv3.Op
			for i := first; i < min(first+batch, keys); i++ {
				_, _ = random.Read(value)
				puts = append(puts, clientv3.OpPut(fmt.Sprintf("/registry/pods/%08d", i), hex.EncodeToString(value)))
			}
			_, err := client.Txn(b.Context()).Then(puts...).Commit()
			return err
		})
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
}

func expectPods(b *testing.B, client *clientv3.Client, keys int) {
	b.Helper()
	rig.Try(b, "a count of the keys", func(ctx context.Context) error {
		r, err := client.Get(ctx, "/registry/pods/", clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err == nil && r.Count != int64(keys) {
			b.Fatalf("%d of %d keys came back", r.Count, keys)
		}
		return err
	})
}

// snapshotNow returns the backup's name, and the seconds from the coordinator's
// taking the command up to its result.
func snapshotNow(c *rig.Cluster) (name string, seconds float64) {
	c.T.Helper()
	_, name, _ = strings.Cut(c.Run("backup", "--wait"), "took backup ")
	s := c.WithRole(model.RoleLeader).Await()
	return strings.TrimSpace(name), stepTime(c.T, s, "backup succeeded").Sub(stepTime(c.T, s, "beginning backup")).Seconds()
}

// stepTime is when the coordinator last took a step with such a reason.
func stepTime(t testing.TB, s model.Status, reason string) time.Time {
	t.Helper()
	for _, a := range slices.Backward(s.Recent) {
		if strings.HasPrefix(a.Reason, reason) {
			return a.Time
		}
	}
	t.Fatalf("%s took no step %q: %+v", s.ReportedBy, reason, s.Recent)
	return time.Time{}
}

// blankDisks freezes the daemons in one instant, kills them, starts them on blank disks, and
// waits until the cluster names the command that mends it.
func blankDisks(c *rig.Cluster, nodes []*rig.Node, command string) {
	c.T.Helper()
	for _, n := range nodes {
		if n.Running() {
			n.Signal(syscall.SIGSTOP)
		}
	}
	for _, n := range nodes {
		n.Kill()
		n.Wipe()
	}
	for _, n := range nodes {
		n.Start()
	}
	c.Await(rig.Says("etcd-manager "+command), everyMemberAnswers(len(c.Nodes)))
}

func everyMemberAnswers(count int) rig.Condition {
	return rig.That("every member answers", func(s model.Status) bool {
		return len(s.Members) == count && !slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return !m.Answers })
	})
}

// BenchmarkWritesGone loses every disk at points spread over the log's interval,
// the first just before a flush, where the loss is greatest.
func BenchmarkWritesGone(b *testing.B) {
	c := rig.StartCluster(b, 3)
	client, count := c.Client(), samples(4)
	var gone []float64
	for i := range count {
		w := rig.Write(b, client)
		segments := func() int {
			all, _ := filepath.Glob(filepath.Join(c.Store, "changelog", "*", "*.log.gz"))
			return len(all)
		}
		before := segments()
		need.Eventually(b, rig.Patience, "a flush of the log", func(context.Context) error {
			if segments() == before {
				return errors.New("none yet")
			}
			return nil
		})
		_ = wait.For(b.Context(), logInterval*time.Duration(count-i)/time.Duration(count)-200*time.Millisecond)
		blankDisks(c, c.Nodes, "restore-backup")
		w.Stop()
		c.Run("restore-backup", "latest", "--wait")
		var span time.Duration
		if lost, acks := w.Lost(), w.Acks(); len(lost) > 0 {
			span = acks[len(acks)-1].Time.Sub(lost[0].Time)
		}
		gone = append(gone, span.Seconds())
		c.Await(rig.Voters(3), rig.Healthy())
	}
	record(b, figure{Name: "Writes gone with every disk lost", Unit: "s", Ours: gone, Target: "at most 6 s", Met: slices.Max(gone) <= 6})
}

func BenchmarkSnapshot(b *testing.B) {
	c := rig.StartCluster(b, 1, noLog)
	writePods(b, c.Client(), podKeys)
	file := filepath.Join(b.TempDir(), "snapshot.db")
	save := append(etcdctl(b, c, c.Nodes...), "snapshot", "save", file)
	var ours, hand []float64
	for range samples(3) {
		ours = append(ours, timed(func() { snapshotNow(c) }))
		hand = append(hand, timed(func() { run(b, save...); run(b, "gzip", "-f", file) }))
	}
	record(b, figure{Name: "backup --wait of 50,000 keys of 2 KiB", Unit: "s", Ours: ours, Bare: hand, Target: "faster than etcdctl and gzip", Met: median(ours) < median(hand)})
}
