package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/restore"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// BenchmarkMemory runs each size once, with the change log on. The restore
// replays the log of a tenth of the keys. A key takes over 4 KB of the database.
func BenchmarkMemory(b *testing.B) {
	var backups, restores cost
	var megabytes [2]int64
	for size, keys := range []int{23_000, 230_000} {
		c := rig.StartCluster(b, 1)
		n, client := c.Nodes[0], c.Client()
		backups.memory.add(size, peakMemory(n.AnonymousMemory, func() {
			writePods(b, client, keys)
			_, took := snapshotNow(c)
			backups.time.add(size, took)
			writePods(b, client, keys/10)
			awaitLog(b, c, rig.Put(b, client, "/last", ""))
		}))
		megabytes[size] = c.Await().Members[0].DBSize / 1e6
		blankDisks(c, c.Nodes, "restore-backup")
		restores.memory.add(size, peakMemory(n.AnonymousMemory, func() {
			restores.time.add(size, timed(func() { c.Run("restore-backup", "latest", "--wait") }))
		}))
		expectPods(b, client, keys)
		kill(c)
		_ = client.Close()
	}
	report := func(job string, c cost) {
		name := fmt.Sprintf("A database of %d and %d MB: %s", megabytes[0], megabytes[1], job)
		record(b, c.time.figure(name, "s"))
		f := c.memory.figure(name+", the daemon's peak memory", "MiB")
		f.Target, f.Met = "under 128 MiB", slices.Max(slices.Concat(f.Small, f.Ours)) < 128
		record(b, f)
	}
	report("a backup", backups)
	report("a restore", restores)
}

func awaitLog(b *testing.B, c *rig.Cluster, revision int64) {
	b.Helper()
	need.Eventually(b, rig.Patience, "the log to reach the store", func(context.Context) error {
		if all := listBackups(b, c); all[len(all)-1].ToRevision < revision {
			return fmt.Errorf("it is at revision %d of %d", all[len(all)-1].ToRevision, revision)
		}
		return nil
	})
}

func listBackups(b *testing.B, c *rig.Cluster) (all []backup.Info) {
	need.NoError(b, json.Unmarshal([]byte(c.Run("list-backups", "--json")), &all))
	return all
}

// BenchmarkManyBackups has a backup for every 15 minutes, as if nothing had ever pruned them.
// Retention is short, so that ten times the backups are ten times as many to delete.
func BenchmarkManyBackups(b *testing.B) {
	var listing, pruning cost
	for size, count := range []int{1000, 10_000} {
		c, original := oneBackup(b, "--backup-verify-interval=0", "--hourly-backups-retention=1h", "--daily-backups-retention=1d", "--v=1")
		for i := 1; i < count; i++ {
			copyBackup(b, c.Store, original, original.Time.Add(-time.Duration(i)*15*time.Minute))
		}
		syscall.Sync() // Else what is timed would wait for these writes.
		if listed := len(listBackups(b, c)); listed != count {
			b.Fatalf("%d of %d backups are listed", listed, count)
		}
		for range samples(5) {
			listing.command(b, c, size, "list-backups")
		}

		n := c.Nodes[0]
		n.Start()
		pruning.measure(size, n.AnonymousMemory, func() {
			need.Eventually(b, rig.Patience, "a pruning pass", func(context.Context) error {
				if !strings.Contains(n.Log(), "Pruned backups") {
					return errors.New("none has ended")
				}
				return nil
			})
		})
		if left := len(listBackups(b, c)); left < 4 || left > 10 {
			b.Fatalf("%d of %d backups are left", left, count)
		}
		kill(c)
	}
	listing.record(b, "1,000 and 10,000 backups: list-backups")
	pruning.record(b, "1,000 and 10,000 backups: a daemon starts and prunes them")
}

// BenchmarkLongChangeLog has one snapshot, so that all of the log is replayed.
func BenchmarkLongChangeLog(b *testing.B) {
	var listing, replaying cost
	for size, segments := range []int{1728, 17_280} {
		c, original := oneBackup(b)
		began := original.Time.Add(-time.Duration(segments) * logInterval)
		copyBackup(b, c.Store, original, began)
		need.NoError(b, os.RemoveAll(filepath.Join(c.Store, original.Name)))
		revision := writeLog(b, c.Store, original, began, segments)
		syscall.Sync()
		if all := listBackups(b, c); len(all) != 1 || all[0].ToRevision != revision {
			b.Fatalf("the log reaches revision %d, but the list is %+v", revision, all)
		}
		for range samples(5) {
			listing.command(b, c, size, "list-backups")
		}
		for range samples(3) {
			var v restore.Verified
			out := replaying.command(b, c, size, "verify-backup", "latest", "--json", "--etcd-dir="+c.EtcdDir)
			if err := json.Unmarshal([]byte(out), &v); err != nil || v.Revision != revision || v.Keys != loggedKeys {
				b.Fatalf("revision %d with %d keys did not come back: %s", revision, loggedKeys, out)
			}
		}
	}
	listing.record(b, "2.4 and 24 hours of change log: list-backups")
	replaying.record(b, "2.4 and 24 hours of change log: verify-backup replays it")
}
