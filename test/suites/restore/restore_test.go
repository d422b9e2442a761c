package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func TestRestoreToEachKindOfPoint(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, quickLog)
	client, n, first := c.Client(), c.Nodes[0], c.Await().Generation
	rig.Put(t, client, "/k/a", "in the snapshot")
	name := takeBackup(c)
	revision := rig.Put(t, client, "/k/a", "at the revision")
	awaitStored(c, rig.Put(t, client, "/k/a", "at the time"))
	moment := time.Now()
	awaitStored(c, rig.Put(t, client, "/k/a", "the latest"))

	for _, step := range []struct {
		want string
		args []string
	}{
		{"the latest", []string{"latest"}},
		{"in the snapshot", []string{name}},
		{"at the time", []string{"--to-time", moment.Format(time.RFC3339Nano)}},
		{"at the revision", []string{"--to-revision", fmt.Sprint(revision)}},
	} {
		c.Run(append([]string{"restore-backup", "--wait"}, step.args...)...)
		holds(t, client, map[string]string{"a": step.want})
	}
	if len(setAside(n, first)) != 1 {
		t.Error("the first generation's data was not set aside")
	}

	// What a restore replaces is backed up first, so a mistake can be taken back.
	last := rig.Put(t, client, "/k/b", "replaced by mistake")
	c.Run("restore-backup", name, "--wait")
	all := backups(c)
	i := slices.IndexFunc(all, func(b backup.Info) bool { return b.Revision == last })
	if i < 0 {
		t.Fatalf("no backup has revision %d: %+v", last, all)
	}
	c.Run("restore-backup", all[i].Name, "--wait")
	holds(t, client, map[string]string{"a": "at the revision", "b": "replaced by mistake"})

	file := filepath.Join(t.TempDir(), "snapshot.db")
	c.Run("export-backup", "latest", file, "--to-revision", fmt.Sprint(revision+1))
	imported := strings.Fields(c.Run("import-backup", file))[2]
	c.Run("restore-backup", imported, "--wait")
	holds(t, client, map[string]string{"a": "at the time"})
}

func TestRevisionRisesAndOldWatchesFail(t *testing.T) {
	t.Parallel()
	// Without the log, only the members know how far the revision had come.
	c := rig.StartCluster(t, 1, "--change-log-interval=0")
	client := c.Client()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	seen := rig.Put(t, client, "/k/a", "kept")
	name := takeBackup(c)
	watch := client.Watch(ctx, "/k/", clientv3.WithPrefix(), clientv3.WithRev(seen+1))
	var last int64
	for i := range 1000 {
		last = rig.Put(t, client, fmt.Sprint("/k/later/", i), "")
	}
	for seen < last {
		r := <-watch
		need.NoError(t, errors.Join(r.Err(), ctx.Err()))
		seen = r.Events[len(r.Events)-1].Kv.ModRevision
	}

	c.Run("restore-backup", name, "--wait")
	holds(t, client, map[string]string{"a": "kept"})
	if r := <-watch; !errors.Is(r.Err(), rpctypes.ErrCompacted) {
		t.Errorf("the open watch got %v and %d events, and not the news of a compaction", r.Err(), len(r.Events))
	}
	// A second restore of the same backup must rise above the first.
	for range 2 {
		before := seen
		seen = rig.Put(t, client, "/k/b", "")
		if seen <= before+1 {
			t.Fatalf("the revision went from %d to %d", before, seen)
		}
		if r := <-client.Watch(ctx, "/k/", clientv3.WithPrefix(), clientv3.WithRev(before+1)); !errors.Is(r.Err(), rpctypes.ErrCompacted) {
			t.Fatalf("a watch resumed after revision %d got %v", before, r.Err())
		}
		if before == last {
			c.Run("restore-backup", name, "--wait")
		}
	}
}

func TestQueuedRestoreRunsUnaidedAndOnce(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3, quickLog)
	client := c.Client()
	awaitStored(c, 1)
	first := backups(c)[0]

	// The log goes on, from the first snapshot, when a leader stops and when one dies.
	w := rig.Write(t, client)
	for _, end := range []func(*rig.Process){(*rig.Process).Stop, (*rig.Process).Kill} {
		leader := c.WithRole(model.RoleLeader)
		end(leader.Process)
		w.Advance()
		leader.Start()
		c.Await(rig.Voters(3))
	}
	w.Stop()
	revision := rig.Put(t, client, "/k/a", "restored")
	awaitStored(c, revision)
	rig.Put(t, client, "/k/a", "replaced")

	c.Run("restore-backup", first.Name, "--to-revision", fmt.Sprint(revision))
	awaitQueue(c)
	before := oneCluster(c)
	holds(t, client, map[string]string{"a": "restored"})
	if lost := w.Lost(); len(lost) > 0 {
		t.Errorf("the log lacks %d of %d writes, the first being %s", len(lost), len(w.Acks()), lost[0].Key)
	}

	rig.Put(t, client, "/k/a", "written since")
	kill(c.Nodes...)
	start(c.Nodes...)
	takeBackup(c) // Once this has run, the managers have been through the queue.
	after := oneCluster(c)
	holds(t, client, map[string]string{"a": "written since"})
	if after.Generation != before.Generation || !maps.Equal(rig.IDs(after), rig.IDs(before)) || generations(c) != 2 {
		t.Errorf("the restore ran again: %d generations, %s then %s", generations(c), before.Generation, after.Generation)
	}
}

func TestTheStoreBringsBackWritesAndLeasesWhenEveryDiskIsLost(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3, quickLog)
	client, old := c.Client(), c.Await()
	grant := func(ttl int64) (id clientv3.LeaseID) {
		rig.Try(t, "a lease", func(ctx context.Context) error {
			r, err := client.Grant(ctx, ttl)
			if err == nil {
				id = r.ID
			}
			return err
		})
		return id
	}
	long := grant(3600)
	rig.Put(t, client, "/k/long", "in the snapshot", clientv3.WithLease(long))
	name := takeBackup(c)
	rig.Put(t, client, "/k/plain", "in the log")
	short := grant(4)
	alive, stop := context.WithCancel(t.Context())
	defer stop()
	_, err := client.KeepAlive(alive, short)
	need.NoError(t, err)
	awaitStored(c, rig.Put(t, client, "/registry/masterleases/a", "a", clientv3.WithLease(short)))
	stop()

	loseDisks(c.Nodes...)
	c.Await(rig.Says("etcd-manager restore-backup latest"), rig.Says(name), rig.That("all three answer", func(s model.Status) bool {
		return len(s.Members) == 3 && !slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return !m.Answers })
	}))
	refused(c, "restore-backup latest", "recover", "--yes", "--wait")
	for _, n := range c.Nodes {
		if n.EtcdPID() != 0 {
			t.Fatalf("%s started etcd unasked", n.Name)
		}
	}

	c.Run("restore-backup", "latest", "--wait")
	holds(t, client, map[string]string{"long": "in the snapshot", "plain": "in the log"})
	rig.Try(t, "the long lease", func(ctx context.Context) error {
		r, err := client.TimeToLive(ctx, long, clientv3.WithAttachedKeys())
		if err == nil && (r.GrantedTTL != 3600 || len(r.Keys) != 1) {
			t.Fatalf("the lease came back as %+v", r)
		}
		return err
	})
	// The history shows the short lease's key even if it has expired already.
	rig.Try(t, "the key of the short lease to expire", func(ctx context.Context) error {
		now, err := client.Get(ctx, "/registry/masterleases/a")
		if err != nil || len(now.Kvs) > 0 {
			return errors.Join(err, errors.New("it is there"))
		}
		then, err := client.Get(ctx, "/registry/masterleases/a", clientv3.WithRev(now.Header.Revision-1))
		if err == nil && (len(then.Kvs) != 1 || then.Kvs[0].Lease != int64(short)) {
			t.Fatalf("the key came back as %v, and not on lease %d", then.Kvs, short)
		}
		return err
	})
	if s := oneCluster(c); s.Generation == old.Generation {
		t.Error("the restored cluster has the old token")
	}
}
