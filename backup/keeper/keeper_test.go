package keeper_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/keeper"
	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/need"
)

func TestMain(m *testing.M) { Main(m) }

// plant stores a backup as kOps would, without real data.
func plant(s *FaultyStore, at time.Time) string {
	name := catalog.NewName(at)
	s.Write(name+"/etcd.backup.gz", "data")
	s.Write(name+"/_etcd_backup.meta", `{"etcdVersion": "3.6.18"}`)
	return name
}

func TestSnapshotsUnderWritesNameTheirExactRevision(t *testing.T) {
	t.Parallel()
	live, r := Start(t, etcd.BuiltIn()), NewStore(t).Repo()
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer cancel()
	for w := range 8 {
		writers.Go(func() {
			for i := 0; ctx.Err() == nil && i < 500; i++ {
				if put, err := live.Put(ctx, fmt.Sprint(w, i%5), strings.Repeat("v", i%7*900)); err == nil && i%50 == 0 {
					_, _ = live.Compact(ctx, put.Header.Revision) // Only to free pages.
				}
			}
		})
	}
	k := keeper.New(r, Options(t))
	for range 6 {
		Must(k.Snapshot(t.Context(), live.Duty()))
	}
	cancel()
	for _, info := range Must(r.List(t.Context())) {
		if v := Must(restore.Verify(t.Context(), r, model.RestorePoint{Backup: info.Name}, Workspace(t, live.Binary))); v.Revision != info.Revision {
			t.Errorf("%s is listed at revision %d, and holds %d", info.Name, info.Revision, v.Revision)
		}
	}
}

// It is not parallel, so that every new goroutine is its own.
func TestHandOverLeavesNoGapAndTakesNoSnapshot(t *testing.T) {
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	r, before := s.Repo(), goleak.IgnoreCurrent()
	_, stopFirst := Keep(t, r, Options(t), live.Duty())
	AwaitLog(t, r, live.Fill("/first/", 10, 10))
	// The old leader has not yet noticed the new one.
	slow := Options(t)
	slow.LogInterval = 35 * time.Millisecond
	_, stopSecond := Keep(t, r, slow, live.Duty())
	live.Fill("/both/", 100, 10)
	stopFirst()
	stopSecond()
	// This backlog comes in fragments, which cut through transactions.
	for i := range 4 {
		value := strings.Repeat("v", 300_000)
		Must(live.Txn(t.Context()).Then(clientv3.OpPut(fmt.Sprint("/a", i), value), clientv3.OpPut(fmt.Sprint("/b", i), value), clientv3.OpPut(fmt.Sprint("/c", i), value)).Commit())
	}
	third, stopThird := Keep(t, r, Options(t), live.Duty())
	AwaitLog(t, r, live.Fill("/third/", 10, 10))

	idle, puts := time.Now().Add(100*time.Millisecond), s.Puts.Load()
	Await(t, "the span to reach the present", third, func(s model.BackupStatus) bool { return s.To.After(idle) })
	infos, status := Must(r.List(t.Context())), third.Status()
	if len(infos) != 1 || !status.From.Equal(infos[0].Time) || s.Puts.Load() != puts {
		t.Errorf("backups are %+v and status is %+v, after %d idle writes", infos, status, s.Puts.Load()-puts)
	}
	stopThird()
	goleak.VerifyNone(t, before)
	SameKeys(t, Restore(t, r, backup.Request{Name: model.LatestBackup}, live.Binary).Dump(), live.Dump())

	next := live.Duty()
	next.Token = "second"
	Keep(t, r, Options(t), next)
	if infos := Must(r.List(t.Context())); len(infos) != 2 || infos[1].Generation != "second" {
		t.Errorf("a new generation left the backups %+v", infos)
	}
}

func TestStoreOutageBoundsTheBufferAndAGapBringsASnapshot(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	k, _ := Keep(t, s.Repo(), Options(t), live.Duty())
	outage := func() (last int64) {
		s.Down.Store(true)
		last = live.Fill("/big/", 2*keeper.BufferSize>>20, 1<<20)
		Await(t, "a full buffer", k, func(status model.BackupStatus) bool {
			return strings.Contains(status.Error, "503") && !status.LogPendingSince.IsZero() && k.BufferFull()
		})
		if held := (k.Recorded() - (last - 2*keeper.BufferSize>>20)) << 20; held > keeper.BufferSize+keeper.SegmentSize {
			t.Errorf("%d bytes are buffered", held)
		}
		return last
	}
	last := outage()
	s.Down.Store(false)
	AwaitLog(t, s.Repo(), last)
	if names := Must(s.Repo().Names(t.Context())); len(names) != 1 {
		t.Errorf("an outage alone caused snapshots: %v", names)
	}

	Must(live.Compact(t.Context(), outage(), clientv3.WithCompactPhysical()))
	down := k.Status()
	if !down.LogFailing || down.Logged != last {
		t.Errorf("with the store down at revision %d, the status is %+v", last, down)
	}
	first := down.Newest
	s.Down.Store(false)
	Await(t, "a new snapshot", k, func(s model.BackupStatus) bool { return s.Newest != first && s.Error == "" && s.From.Equal(s.Taken) })
	// A full database takes no write that would bring a segment.
	head := Must(live.Get(t.Context(), "/any")).Header.Revision
	Await(t, "the snapshot to count as stored", k, func(s model.BackupStatus) bool { return s.Logged == head && !s.LogFailing })
	end := live.Set("/after", "the gap")
	need.Eventually(t, Patience, "the log to go on", func(ctx context.Context) error {
		_, err := s.Repo().Resolve(ctx, backup.Request{Name: model.LatestBackup, ToRevision: end})
		return err
	})
	SameKeys(t, Restore(t, s.Repo(), backup.Request{Name: model.LatestBackup}, live.Binary).Dump(), live.Dump())
	_, err := s.Repo().Resolve(t.Context(), backup.Request{Name: first, ToRevision: end})
	WantRefusal(t, err, "gap")
}

func TestAClusterThatWentBackInTimeStartsANewHistory(t *testing.T) {
	t.Parallel()
	r := NewStore(t).Repo()
	type history struct {
		live     *Server
		backup   string
		revision int64
	}
	var histories []history
	// Each etcd starts behind the one before, under the same token, and then passes it.
	for i, want := range []model.Token{"first", "first.1", "first.2"} {
		live := Start(t, etcd.BuiltIn())
		asked := Must(keeper.New(r, Options(t)).Snapshot(t.Context(), live.Duty()))
		_, stop := Keep(t, r, Options(t), live.Duty())
		revision := live.Fill(fmt.Sprintf("/life-%d/", i), 5*(i+1), 1)
		need.Eventually(t, Patience, "the change log", func(ctx context.Context) error {
			_, err := r.Resolve(ctx, backup.Request{Name: asked, ToRevision: revision})
			return err
		})
		stop()
		if infos := Must(r.List(t.Context())); len(infos) != i+1 || infos[i].Generation != want {
			t.Fatalf("the backups are %+v, and the last should be of %s", infos, want)
		}
		SameKeys(t, Restore(t, r, backup.Request{Name: model.LatestBackup}, live.Binary).Dump(), live.Dump())
		histories = append(histories, history{live, asked, revision})
	}
	first := histories[0]
	SameKeys(t, Restore(t, r, backup.Request{Name: first.backup, ToRevision: first.revision}, first.live.Binary).Dump(), first.live.Dump())
}

func TestEncryption(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	key := Must(age.GenerateX25519Identity())
	withKey := func(key *age.X25519Identity) *backup.Repository {
		file := filepath.Join(t.TempDir(), "key")
		Check(os.WriteFile(file, []byte("\ufeff# a comment\r\n"+key.String()+" \r\n"), 0o600))
		return Must(backup.Open(s, backup.Encryption{IdentityFile: file}))
	}
	writer, opts := Must(backup.Open(s, backup.Encryption{Recipients: []string{key.Recipient().String() + "\n"}})), Options(t)
	opts.VerifyInterval = time.Millisecond
	k, stop := Keep(t, writer, opts, live.Duty())
	AwaitLog(t, writer, live.Set("/secret", "x"))
	if pause, err := k.DrillIfDue(t.Context(), live.Duty(), "first"); err != nil || pause != opts.VerifyInterval || k.Status().Error != "" || len(s.Keys("drill/")) > 0 {
		t.Errorf("a drill without the key gave %v and %+v", err, k.Status())
	}
	stop()
	for _, name := range s.Keys("") {
		hidden := strings.HasPrefix(string(Must(os.ReadFile(s.Path(name)))), "age-encryption.org/")
		if strings.Contains(name, "_etcd_backup.meta") || strings.Contains(name, ".gz") && !hidden {
			t.Errorf("%s is visible to kOps, or not encrypted", name)
		}
	}
	if name := Must(s.Repo().Holdings(t.Context())).Newest; name == "" || !Must(s.Repo().List(t.Context()))[0].Encrypted {
		t.Error("an encrypted backup is not listed")
	}
	SameKeys(t, Restore(t, withKey(key), backup.Request{Name: model.LatestBackup}, live.Binary).Dump(), live.Dump())

	point := Must(writer.Resolve(t.Context(), backup.Request{Name: model.LatestBackup})).Point
	_, err := restore.Prepare(t.Context(), writer, point, Workspace(t, live.Binary))
	WantRefusal(t, err, "--backup-identity-file")
	_, err = withKey(Must(age.GenerateX25519Identity())).Resolve(t.Context(), backup.Request{Name: model.LatestBackup})
	WantRefusal(t, err, "cannot be decrypted")

	_, asRecipient := backup.Open(s, backup.Encryption{Recipients: []string{key.String()}})
	_, asPath := backup.Open(s, backup.Encryption{IdentityFile: key.String()})
	for _, err := range []error{asRecipient, asPath} {
		if err == nil || strings.Contains(err.Error(), key.String()[16:30]) {
			t.Errorf("a misplaced private key gave %v", err)
		}
	}
}

func TestDrillKeepsToItsIntervalAcrossKeepers(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	plant(s, time.Now().Add(-25*time.Hour))
	opts := Options(t)
	Must(keeper.New(s.Repo(), opts).Snapshot(t.Context(), live.Duty()))
	opts.VerifyInterval = 24 * time.Hour
	first, stop := Keep(t, s.Repo(), opts, live.Duty())
	Await(t, "a drill", first, func(s model.BackupStatus) bool { return !s.Verified.IsZero() })
	stop()
	if left := Must(os.ReadDir(opts.WorkDir)); len(left) > 0 {
		t.Errorf("the drill left %v", left)
	}
	second, stop := Keep(t, s.Repo(), opts, live.Duty())
	if pause := Must(second.DrillIfDue(t.Context(), live.Duty(), "first")); pause < 23*time.Hour || !second.Status().Verified.Equal(first.Status().Verified) {
		t.Errorf("the next drill is due in %s, with status %+v", pause, second.Status())
	}
	stop()

	s.Write(first.Status().Newest+"/etcd.backup.gz", strings.Repeat("rot", 100_000))
	opts.VerifyInterval = 10 * time.Millisecond
	third, _ := Keep(t, s.Repo(), opts, live.Duty())
	Await(t, "a failed drill", third, func(s model.BackupStatus) bool {
		return strings.HasPrefix(s.Error, "verify: ") && strings.Contains(s.Error, "corrupt")
	})
}

func TestAnEmptiedStoreIsFilledAgain(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	k := keeper.New(s.Repo(), Options(t))
	Check(os.RemoveAll(s.Path(Must(k.Snapshot(t.Context(), live.Duty())))))
	Check(k.SnapshotIfDue(t.Context(), live.Duty()))
	if names := Must(s.Repo().Names(t.Context())); len(names) != 1 {
		t.Errorf("the store holds %v", names)
	}
}

func TestLeftoversGoAndStrayFilesStay(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	old := time.Now().Add(-3 * 365 * 24 * time.Hour)
	for i := range 10 {
		killed := catalog.Snapshot{Name: catalog.NewName(old.Add(time.Duration(i) * time.Second)), Token: "first", Revision: 5, Time: old, Encrypted: i%2 == 0}
		for _, key := range []string{killed.PendingKey(), killed.DataKey(), killed.FactsKey()}[:1+i%3] {
			s.Write(key, "x")
			Check(os.Chtimes(s.Path(key), old, old))
		}
	}
	stays := []string{
		"README", "2019-notes.txt", "changelog/first/notes.txt", "changelog/first/1-2-3-4.log.gz", "other/etcd.backup.gz",
		plant(s, old.Add(time.Hour)) + "/notes.txt",
		catalog.NewName(old.Add(2*time.Hour)) + "/etcd.backup.gz", // Not marked as ours.
		catalog.NewName(time.Now()) + "/etcd-manager.pending",     // Another manager is at work.
	}
	for _, key := range stays {
		s.Write(key, "x")
		Check(os.Chtimes(s.Path(key), old, old))
	}
	k, _ := Keep(t, s.Repo(), Options(t), live.Duty())
	slices.Sort(stays)
	need.Eventually(t, Patience, "leftovers to go", func(context.Context) error {
		left := slices.DeleteFunc(s.Keys(""), func(key string) bool { return strings.HasPrefix(key, k.Status().Newest) })
		if !slices.Equal(left, stays) {
			return fmt.Errorf("the store holds %v, want %v", left, stays)
		}
		return nil
	})
}

func TestPruningBacksOffAndKeepsTheNewest(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	for day := range 100 {
		plant(s, time.Now().AddDate(-3, 0, -day))
	}
	s.Keeps.Store(true)
	opts := Options(t)
	var mu sync.Mutex
	var failures []time.Time
	var pruned atomic.Bool
	opts.Interval, opts.OnResult = 100*time.Millisecond, func(op keeper.Operation, err error) {
		mu.Lock()
		defer mu.Unlock()
		if op == "prune" && err != nil {
			failures = append(failures, time.Now())
		}
		pruned.Store(op == "prune" && err == nil && !s.Keeps.Load() || pruned.Load())
	}
	k, stop := Keep(t, s.Repo(), opts, live.Duty())
	Await(t, "four failures", k, func(s model.BackupStatus) bool {
		mu.Lock()
		defer mu.Unlock()
		return len(failures) >= 4 && strings.Contains(s.Error, "prune: ") && strings.Contains(s.Error, "403")
	})
	s.Keeps.Store(false)
	Await(t, "pruning to resume", k, func(s model.BackupStatus) bool { return s.Error == "" && pruned.Load() })
	stop()
	if pause := failures[3].Sub(failures[2]); pause < 3*opts.Interval {
		t.Errorf("the third pause was only %s", pause)
	}
	names := Must(s.Repo().Names(t.Context()))
	if len(names) < 2 || names[0] < catalog.NewName(time.Now().Add(-time.Hour)) {
		t.Fatalf("backups are %v", names)
	}

	plan := Must(s.Repo().Catalog(t.Context())).Retain(catalog.Policy{Hourly: opts.HourlyRetention, Daily: opts.DailyRetention}, time.Now().AddDate(3, 0, 0))
	if !maps.Equal(plan.Keep, map[string]catalog.Reason{names[len(names)-1]: catalog.Newest}) {
		t.Errorf("once all have aged out, retention keeps %v", plan.Keep)
	}
}

func TestAFailedSnapshotOnRequestIsTakenAgain(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	k, _ := Keep(t, s.Repo(), Options(t), live.Duty())
	first := k.Status().Newest
	s.Down.Store(true)
	if name, err := k.Snapshot(t.Context(), live.Duty()); err == nil {
		t.Fatalf("took %s with the store down", name)
	}
	s.Down.Store(false)
	Await(t, "another snapshot", k, func(s model.BackupStatus) bool { return s.Newest != first && s.Error == "" })
}
