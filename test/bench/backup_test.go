package bench

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/test/etcdbin"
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
	c.Await(rig.Says("etcd-manager "+command), rig.That("every member answers", func(s model.Status) bool {
		return len(s.Members) == len(c.Nodes) && !slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return !m.Answers })
	}))
}

func byHand(b *testing.B, script string, args ...string) {
	b.Helper()
	if _, err := rig.Command(b.Context(), rig.Env(), append([]string{"sh", "-ec", script, "sh"}, args...)...); err != nil {
		b.Fatal(err)
	}
}

// BenchmarkWritesGone loses every disk at points spread over the log's interval,
// the first just before a flush, where the loss is greatest.
func BenchmarkWritesGone(b *testing.B) {
	const interval = 5 * time.Second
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
		_ = wait.For(b.Context(), interval*time.Duration(count-i)/time.Duration(count)-200*time.Millisecond)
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

// BenchmarkRestore starts from blank disks. By hand, the backup is unpacked once,
// and the three members restore it side by side. The store is a directory, where
// a command is noticed within 250 ms; in S3 that takes up to 5 s.
func BenchmarkRestore(b *testing.B) {
	c := rig.StartCluster(b, 3, noLog)
	writePods(b, c.Client(), podKeys)
	name, _ := snapshotNow(c)
	etcdutl := etcdbin.Tool(b, "etcdutl")
	var ours, pickedUp, hand []float64
	for range samples(3) {
		blankDisks(c, c.Nodes, "restore-backup")
		all, began := clients(c), time.Now()
		c.Run("restore-backup", name)
		took := untilServing(b, began, all...)
		waited := stepTime(b, c.Await(), "beginning restore-backup").Sub(began).Seconds()
		ours, pickedUp = append(ours, took), append(pickedUp, took-waited)
		expectPods(b, all[0], podKeys)
		c.Await(rig.Voters(3), rig.Healthy())
		kill(c)
		closeAll(all)

		e, file := newBare(b, 3), filepath.Join(b.TempDir(), "snapshot.db")
		all, began = clients(e.Cluster), time.Now()
		byHand(b, `gunzip < "$1" > "$2"`, filepath.Join(c.Store, name, "etcd.backup.gz"), file)
		var group errgroup.Group
		for _, n := range e.Nodes {
			group.Go(func() error {
				argv := []string{etcdutl, "snapshot", "restore", file, "--bump-revision=1000000000", "--mark-compacted"}
				_, err := rig.Command(b.Context(), rig.Env(), append(argv, e.identity(n)...)...)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			b.Fatal(err)
		}
		e.start()
		hand = append(hand, untilServing(b, began, all...))
		expectPods(b, all[0], podKeys)
		kill(e.Cluster)
		closeAll(all)
	}
	const title = "50,000 keys of 2 KiB are restored to three members"
	record(b, figure{Name: title + ", from the command's start", Unit: "s", Ours: ours, Bare: hand, Target: "at most twice as long", Met: median(ours) <= 2*median(hand)})
	record(b, figure{Name: title + ", from the command's pick-up", Unit: "s", Ours: pickedUp, Bare: hand})
}

// BenchmarkRecover has two members return on blank disks.
func BenchmarkRecover(b *testing.B) {
	c := rig.StartCluster(b, 3, noLog)
	client := c.Client()
	writePods(b, client, podKeys)
	var ours []float64
	for range samples(3) {
		expectPods(b, c.Client(c.Nodes[2]), podKeys)
		blankDisks(c, c.Nodes[:2], "recover")
		began := time.Now()
		c.Run("recover", "--yes")
		c.Await(rig.Voters(3))
		ours = append(ours, time.Since(began).Seconds())
		expectPods(b, client, podKeys)
		c.Await(rig.Healthy())
	}
	record(b, figure{Name: "recover has three voters, with 50,000 keys of 2 KiB", Unit: "s", Ours: ours, Target: "within 25 s", Met: slices.Max(ours) <= 25})
}

func BenchmarkSnapshot(b *testing.B) {
	c := rig.StartCluster(b, 1, noLog)
	writePods(b, c.Client(), podKeys)
	etcdctl, file := etcdbin.Tool(b, "etcdctl"), filepath.Join(b.TempDir(), "snapshot.db")
	var ours, hand []float64
	for range samples(3) {
		began := time.Now()
		snapshotNow(c)
		ours = append(ours, time.Since(began).Seconds())

		began = time.Now()
		byHand(b, `"$1" --endpoints "$2" --cacert "$3/etcd-clients-ca.crt" --cert "$3/client.crt" --key "$3/client.key" snapshot save "$4"; gzip -f "$4"`,
			etcdctl, c.Nodes[0].ClientURL(), c.PKI, file)
		hand = append(hand, time.Since(began).Seconds())
	}
	record(b, figure{Name: "backup --wait of 50,000 keys of 2 KiB", Unit: "s", Ours: ours, Bare: hand, Target: "faster than etcdctl and gzip", Met: median(ours) < median(hand)})
}

// peakMemory is the most anonymous memory, in MiB, that a daemon had during the work.
func peakMemory(daemon *rig.Process, work func()) float64 {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var sampler sync.WaitGroup
	var peak atomic.Int64
	sampler.Go(func() {
		for wait.For(ctx, 10*time.Millisecond) == nil {
			peak.Store(max(peak.Load(), daemon.AnonymousMemory()))
		}
	})
	work()
	cancel()
	sampler.Wait()
	return float64(peak.Load()) / (1 << 20)
}

// BenchmarkF31Memory runs each size once, with the change log on. The restore
// replays the log of a tenth of the keys. A key takes over 4 KB of the database.
func BenchmarkF31Memory(b *testing.B) {
	for _, size := range []struct {
		name string
		keys int
	}{{"100MB", 23_000}, {"1GB", 230_000}} {
		b.Run(size.name, func(b *testing.B) {
			c := rig.StartCluster(b, 1)
			n, client := c.Nodes[0], c.Client()
			var backingUp, restoring float64
			backupPeak := peakMemory(n.Process, func() {
				writePods(b, client, size.keys)
				_, backingUp = snapshotNow(c)
				writePods(b, client, size.keys/10)
				awaitLog(b, c, rig.Put(b, client, "/last", ""))
			})
			database := c.Await().Members[0].DBSize
			blankDisks(c, c.Nodes, "restore-backup")
			restorePeak := peakMemory(n.Process, func() {
				began := time.Now()
				c.Run("restore-backup", "latest", "--wait")
				restoring = time.Since(began).Seconds()
			})
			expectPods(b, client, size.keys)

			of := fmt.Sprintf(" a database of %d MB", database/1e6)
			const target = "under 128 MiB"
			record(b, figure{Name: "The daemon's peak anonymous memory, logging and backing up" + of, Unit: "MiB", Ours: []float64{backupPeak}, Target: target, Met: backupPeak < 128})
			record(b, figure{Name: "The daemon's peak anonymous memory, restoring" + of, Unit: "MiB", Ours: []float64{restorePeak}, Target: target, Met: restorePeak < 128})
			record(b, figure{Name: "Backing up" + of, Unit: "s", Ours: []float64{backingUp}})
			record(b, figure{Name: "Restoring" + of, Unit: "s", Ours: []float64{restoring}})
		})
	}
}

func awaitLog(b *testing.B, c *rig.Cluster, revision int64) {
	b.Helper()
	need.Eventually(b, rig.Patience, "the log to reach the store", func(context.Context) error {
		var all []backup.Info
		if err := json.Unmarshal([]byte(c.Run("list-backups", "--json")), &all); err != nil {
			b.Fatal(err)
		}
		if newest := all[len(all)-1]; newest.ToRevision < revision {
			return fmt.Errorf("it is at revision %d of %d", newest.ToRevision, revision)
		}
		return nil
	})
}
