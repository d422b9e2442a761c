package restore

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// The sample store has three members on etcd 3.6, and a restore in its queue.
func TestARequestOfKopsRunsOnBlankDisks(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3)
	c.EtcdDir = etcdbin.Dir(t, etcdbin.V36)
	need.NoError(t, os.Mkdir(c.Store, 0o700))
	_, err := rig.Command(t.Context(), rig.Env(), need.Program(t, "tar"), "-xzf", need.Shared(t, "kops-etcd-manager/store.tar.gz"), "-C", c.Store)
	need.NoError(t, err)
	start(c.Nodes...)
	awaitQueue(c)
	s, client := oneCluster(c), c.Client()
	if keys := rig.Read(t, client, "/registry/"); len(keys) != 201 || keys["/registry/pods/199"] != "pod-199" || s.Members[0].Version.String() != etcdbin.V36 {
		t.Errorf("restored %d keys, on etcd %s", len(keys), s.Members[0].Version)
	}
	rig.Try(t, "the lease", func(ctx context.Context) error {
		r, err := client.TimeToLive(ctx, 8359704195358245086, clientv3.WithAttachedKeys())
		if err == nil && (r.GrantedTTL != 100000 || len(r.Keys) != 1) {
			t.Fatalf("the lease came back as %+v", r)
		}
		return err
	})
	// kOps' etcd-manager would run one that was left, should the operator go back.
	if left, _ := filepath.Glob(filepath.Join(c.Store, "control", "*", "_command.json")); len(left) > 0 {
		t.Errorf("%v is still queued", left)
	}
}

func TestABadBackupFailsTheCommandAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1)
	n, w := c.Nodes[0], rig.Write(t, c.Client())
	corrupt, vanishing := takeBackup(c), takeBackup(c)
	pid, before := n.EtcdPID(), c.Await(rig.Healthy())

	refused(c, "there is no backup", "restore-backup", "2020-01-01T00:00:00Z-000001", "--wait")
	refused(c, "outside the span", "restore-backup", "--to-time", "1h ago", "--wait")

	// Damage at the end gets past the command's own check, and so reaches the daemon.
	path := filepath.Join(c.Store, corrupt, "etcd.backup.gz")
	data, err := os.ReadFile(path)
	need.NoError(t, err)
	data[len(data)-6] ^= 1
	need.NoError(t, os.WriteFile(path, data, 0o600))
	refused(c, "restore-backup failed: preparing backup "+corrupt, "restore-backup", corrupt, "--wait")
	if out := c.Run("list-commands"); !strings.Contains(out, "checksum") {
		t.Errorf("the result does not name the cause:\n%s", out)
	}

	// kOps' tool queues a restore without looking for the backup.
	need.NoError(t, os.RemoveAll(filepath.Join(c.Store, vanishing)))
	request := filepath.Join(t.TempDir(), "request")
	need.NoError(t, os.Mkdir(request, 0o700))
	need.NoError(t, os.WriteFile(filepath.Join(request, "_command.json"), kopsRequest(vanishing), 0o600))
	need.NoError(t, os.Rename(request, filepath.Join(c.Store, "control", "2026-01-01T00:00:00Z-000000")))
	c.Await(rig.That("the request has failed", func(s model.Status) bool {
		return slices.ContainsFunc(s.Recent, func(a model.Activity) bool { return strings.Contains(a.Reason, "there is no backup "+vanishing) })
	}))

	after := c.Await(rig.Healthy())
	w.Verify()
	if n.EtcdPID() != pid || after.Generation != before.Generation {
		t.Error("etcd was restarted")
	}
}

func TestAForeignStoreIsLeftUntouchedAndAnEmptiedOneFilledIn(t *testing.T) {
	t.Parallel()
	other := rig.StartCluster(t, 1)
	takeBackup(other)
	other.Nodes[0].Stop()
	other.Run("reset", "--yes")
	untouched := contents(t, other.Store)

	c := rig.StartCluster(t, 1, quickLog)
	n, client, own, token := c.Nodes[0], c.Client(), c.Store, c.Await().Generation
	rig.Put(t, client, "/k/a", "ours")
	n.Stop()
	c.Store, n.Args = other.Store, []string{"--backup-interval=1s"}
	n.Start()
	w := rig.Write(t, client)
	s := c.Await(rig.Voters(1), rig.Says("of another cluster"), rig.Says("--backup-store"))
	c.Await(rig.That("two backups were due", func(now model.Status) bool { return now.Time.Sub(s.Time).Seconds() > 2 }))
	w.Verify()
	n.Stop()
	if s.Verdict != model.Degraded || s.Generation != token || !maps.Equal(contents(t, other.Store), untouched) {
		t.Fatalf("the other cluster's store was written to or obeyed, or the verdict is wrong: %+v", s)
	}

	c.Store, n.Args = own, nil
	n.Start()
	awaitStored(c, rig.Put(t, client, "/k/b", "before"))
	need.NoError(t, os.Rename(own, own+".gone"))
	revision := rig.Put(t, client, "/k/b", "after")
	rig.Try(t, "the path to be a store again", func(context.Context) error {
		_, err := c.Try("list-backups")
		return err
	})
	awaitStored(c, revision)
	c.Await(rig.Healthy())

	// What was filled in, spec included, is enough to come back from.
	c.Args = nil
	loseDisks(n)
	c.Await(rig.Says("restore-backup latest"), rig.That("the store names the generation", func(s model.Status) bool { return s.Generation == token }))
	c.Run("restore-backup", "latest", "--wait")
	holds(t, client, map[string]string{"a": "ours", "b": "after"})
	if _, err := os.Stat(filepath.Join(own, "control", "etcd-cluster-created")); err != nil {
		t.Error(err)
	}
}

func TestTheDrillPassesAndFindsDamage(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, quickLog, "--backup-verify-interval=1s")
	n := c.Nodes[0]
	pid, name := n.EtcdPID(), takeBackup(c)
	c.Await(rig.That("a drill has passed", func(s model.Status) bool { return !s.Backup.Verified.IsZero() }))

	need.NoError(t, os.Truncate(filepath.Join(c.Store, name, "etcd.backup.gz"), 100))
	damaged := c.Await(rig.Says("verify: "), rig.Says("truncated"))
	if damaged.Verdict != model.Degraded {
		t.Errorf("the verdict is %s", damaged.Verdict)
	}
	takeBackup(c)
	c.Await(rig.Healthy(), rig.That("a drill has passed again", func(s model.Status) bool { return s.Backup.Verified.After(damaged.Time) }))
	if n.EtcdPID() != pid {
		t.Error("a drill restarted etcd")
	}
}

func kopsRequest(name string) []byte {
	return fmt.Appendf(nil, `{"timestamp": "%d", "restoreBackup": {"clusterSpec": {"memberCount": 1}, "backup": %q}}`, time.Now().UnixNano(), name)
}
