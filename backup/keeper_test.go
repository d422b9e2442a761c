package backup

import (
	"context"
	"encoding/json"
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

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

// plant stores a backup as kOps would, without real data.
func plant(s *testStore, at time.Time) string {
	name := catalog.NewName(at)
	s.write(name+"/etcd.backup.gz", "data")
	s.write(name+"/_etcd_backup.meta", `{"etcdVersion": "3.6.18"}`)
	return name
}

func TestSnapshotsKeepTheLayoutOfKops(t *testing.T) {
	t.Parallel()
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	name := must(NewKeeper(s.repo(), options(t)).Snapshot(t.Context(), live.duty()))
	var got map[string]any
	check(json.Unmarshal(must(os.ReadFile(s.path(name+"/_etcd_backup.meta"))), &got))
	info, version := must(s.repo().List(t.Context()))[0], live.binary.Actual
	if want := fmt.Sprintf("map[clusterSpec:map[etcdVersion:%s memberCount:3] etcdVersion:%[1]s timestamp:%d]", version, info.Time.Unix()); fmt.Sprint(got) != want {
		t.Errorf("the metadata is %v, want %s", got, want)
	}
	if _, quoted := got["timestamp"].(string); !quoted || len(s.keys("")) != 3 || !s.has(name+"/etcd.backup.gz") {
		t.Errorf("the store holds %v, with the timestamp %#v", s.keys(""), got["timestamp"])
	}
	if info.Name != name || info.Revision != 1 || info.Generation != "first" || info.EtcdVersion != version || info.Encrypted {
		t.Errorf("listed %+v", info)
	}
}

func TestSnapshotsUnderWritesNameTheirExactRevision(t *testing.T) {
	t.Parallel()
	live, r := start(t, etcd.BuiltIn()), newStore(t).repo()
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
	k := NewKeeper(r, options(t))
	for range 6 {
		must(k.Snapshot(t.Context(), live.duty()))
	}
	cancel()
	for _, info := range must(r.List(t.Context())) {
		if v := must(r.Verify(t.Context(), model.RestorePoint{Backup: info.Name}, workspace(t, live.binary))); v.Revision != info.Revision {
			t.Errorf("%s is listed at revision %d, and holds %d", info.Name, info.Revision, v.Revision)
		}
	}
}

// It is not parallel, so that every new goroutine is its own.
func TestHandOverLeavesNoGapAndTakesNoSnapshot(t *testing.T) {
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	r, before := s.repo(), goleak.IgnoreCurrent()
	_, stopFirst := keep(t, r, options(t), live.duty())
	awaitLog(t, r, live.fill("/first/", 10, 10))
	// The old leader has not yet noticed the new one.
	slow := options(t)
	slow.LogInterval = 35 * time.Millisecond
	_, stopSecond := keep(t, r, slow, live.duty())
	live.fill("/both/", 100, 10)
	stopFirst()
	stopSecond()
	// This backlog comes in fragments, which cut through transactions.
	for i := range 4 {
		value := strings.Repeat("v", 300_000)
		must(live.Txn(t.Context()).Then(clientv3.OpPut(fmt.Sprint("/a", i), value), clientv3.OpPut(fmt.Sprint("/b", i), value), clientv3.OpPut(fmt.Sprint("/c", i), value)).Commit())
	}
	third, stopThird := keep(t, r, options(t), live.duty())
	awaitLog(t, r, live.fill("/third/", 10, 10))

	idle, puts := time.Now().Add(100*time.Millisecond), s.puts.Load()
	await(t, "the span to reach the present", third, func(s model.BackupStatus) bool { return s.To.After(idle) })
	infos, status := must(r.List(t.Context())), third.Status()
	if len(infos) != 1 || !status.From.Equal(infos[0].Time) || s.puts.Load() != puts {
		t.Errorf("backups are %+v and status is %+v, after %d idle writes", infos, status, s.puts.Load()-puts)
	}
	stopThird()
	goleak.VerifyNone(t, before)
	sameKeys(t, restore(t, r, Request{Name: Latest}, live.binary).dump(), live.dump())

	next := live.duty()
	next.Token = "second"
	keep(t, r, options(t), next)
	if infos := must(r.List(t.Context())); len(infos) != 2 || infos[1].Generation != "second" {
		t.Errorf("a new generation left the backups %+v", infos)
	}
}

func TestStoreOutageBoundsTheBufferAndAGapBringsASnapshot(t *testing.T) {
	t.Parallel()
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	k, _ := keep(t, s.repo(), options(t), live.duty())
	outage := func() (last int64) {
		s.down.Store(true)
		last = live.fill("/big/", 2*bufferSize>>20, 1<<20)
		await(t, "a full buffer", k, func(status model.BackupStatus) bool {
			return strings.Contains(status.Error, "503") && !status.LogPendingSince.IsZero() && !k.log.following() && !k.log.hasRoom()
		})
		if held := (k.log.at() - (last - 2*bufferSize>>20)) << 20; held > bufferSize+segmentSize {
			t.Errorf("%d bytes are buffered", held)
		}
		return last
	}
	last := outage()
	s.down.Store(false)
	awaitLog(t, s.repo(), last)
	if names := must(s.repo().Names(t.Context())); len(names) != 1 {
		t.Errorf("an outage alone caused snapshots: %v", names)
	}

	must(live.Compact(t.Context(), outage(), clientv3.WithCompactPhysical()))
	first := k.Status().Newest
	s.down.Store(false)
	await(t, "a new snapshot", k, func(s model.BackupStatus) bool { return s.Newest != first && s.Error == "" && s.From.Equal(s.Taken) })
	end := live.put("/after", "the gap")
	need.Eventually(t, patience, "the log to go on", func(ctx context.Context) error {
		_, err := s.repo().Resolve(ctx, Request{Name: Latest, ToRevision: end})
		return err
	})
	sameKeys(t, restore(t, s.repo(), Request{Name: Latest}, live.binary).dump(), live.dump())
	_, err := s.repo().Resolve(t.Context(), Request{Name: first, ToRevision: end})
	wantRefusal(t, err, "gap")
}

func TestAClusterThatWentBackInTimeStartsANewHistory(t *testing.T) {
	t.Parallel()
	r := newStore(t).repo()
	type history struct {
		live     *server
		backup   string
		revision int64
	}
	var histories []history
	// Each etcd starts behind the one before, under the same token, and then passes it.
	for i, want := range []model.Token{"first", "first.1", "first.2"} {
		live := start(t, etcd.BuiltIn())
		asked := must(NewKeeper(r, options(t)).Snapshot(t.Context(), live.duty()))
		_, stop := keep(t, r, options(t), live.duty())
		revision := live.fill(fmt.Sprintf("/life-%d/", i), 5*(i+1), 1)
		need.Eventually(t, patience, "the change log", func(ctx context.Context) error {
			_, err := r.Resolve(ctx, Request{Name: asked, ToRevision: revision})
			return err
		})
		stop()
		if infos := must(r.List(t.Context())); len(infos) != i+1 || infos[i].Generation != want {
			t.Fatalf("the backups are %+v, and the last should be of %s", infos, want)
		}
		sameKeys(t, restore(t, r, Request{Name: Latest}, live.binary).dump(), live.dump())
		histories = append(histories, history{live, asked, revision})
	}
	first := histories[0]
	sameKeys(t, restore(t, r, Request{Name: first.backup, ToRevision: first.revision}, first.live.binary).dump(), first.live.dump())
}

func TestEncryption(t *testing.T) {
	t.Parallel()
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	key := must(age.GenerateX25519Identity())
	withKey := func(key *age.X25519Identity) *Repository {
		file := filepath.Join(t.TempDir(), "key")
		check(os.WriteFile(file, []byte("\ufeff# a comment\r\n"+key.String()+" \r\n"), 0o600))
		return must(Open(s, Encryption{IdentityFile: file}))
	}
	writer, opts := must(Open(s, Encryption{Recipients: []string{key.Recipient().String() + "\n"}})), options(t)
	opts.VerifyInterval = time.Millisecond
	k, stop := keep(t, writer, opts, live.duty())
	awaitLog(t, writer, live.put("/secret", "x"))
	if pause, err := k.drillIfDue(t.Context(), live.duty(), "first"); err != nil || pause != opts.VerifyInterval || k.Status().Error != "" || s.has(drillKey) {
		t.Errorf("a drill without the key gave %v and %+v", err, k.Status())
	}
	stop()
	for _, name := range s.keys("") {
		hidden := strings.HasPrefix(string(must(os.ReadFile(s.path(name)))), "age-encryption.org/")
		if strings.Contains(name, "_etcd_backup.meta") || strings.Contains(name, ".gz") && !hidden {
			t.Errorf("%s is visible to kOps, or not encrypted", name)
		}
	}
	if name := must(s.repo().Holdings(t.Context())).Newest; name == "" || !must(s.repo().List(t.Context()))[0].Encrypted {
		t.Error("an encrypted backup is not listed")
	}
	sameKeys(t, restore(t, withKey(key), Request{Name: Latest}, live.binary).dump(), live.dump())

	point := must(writer.Resolve(t.Context(), Request{Name: Latest})).Point
	_, err := writer.Prepare(t.Context(), point, workspace(t, live.binary))
	wantRefusal(t, err, "--backup-identity-file")
	_, err = withKey(must(age.GenerateX25519Identity())).Resolve(t.Context(), Request{Name: Latest})
	wantRefusal(t, err, "cannot be decrypted")

	_, asRecipient := Open(s, Encryption{Recipients: []string{key.String()}})
	_, asPath := Open(s, Encryption{IdentityFile: key.String()})
	for _, err := range []error{asRecipient, asPath} {
		if err == nil || strings.Contains(err.Error(), key.String()[16:30]) {
			t.Errorf("a misplaced private key gave %v", err)
		}
	}
}

func TestDrillKeepsToItsIntervalAcrossKeepers(t *testing.T) {
	t.Parallel()
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	plant(s, time.Now().Add(-25*time.Hour))
	opts := options(t)
	must(NewKeeper(s.repo(), opts).Snapshot(t.Context(), live.duty()))
	opts.VerifyInterval = 24 * time.Hour
	first, stop := keep(t, s.repo(), opts, live.duty())
	await(t, "a drill", first, func(s model.BackupStatus) bool { return !s.Verified.IsZero() })
	stop()
	if left := must(os.ReadDir(opts.WorkDir)); len(left) > 0 {
		t.Errorf("the drill left %v", left)
	}
	second, stop := keep(t, s.repo(), opts, live.duty())
	if pause := must(second.drillIfDue(t.Context(), live.duty(), "first")); pause < 23*time.Hour || !second.Status().Verified.Equal(first.Status().Verified) {
		t.Errorf("the next drill is due in %s, with status %+v", pause, second.Status())
	}
	stop()

	s.write(first.Status().Newest+"/etcd.backup.gz", strings.Repeat("rot", 100_000))
	opts.VerifyInterval = 10 * time.Millisecond
	third, _ := keep(t, s.repo(), opts, live.duty())
	await(t, "a failed drill", third, func(s model.BackupStatus) bool {
		return strings.HasPrefix(s.Error, "verify: ") && strings.Contains(s.Error, "corrupt")
	})
}

func TestAnEmptiedStoreIsFilledAgain(t *testing.T) {
	t.Parallel()
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	k := NewKeeper(s.repo(), options(t))
	check(os.RemoveAll(s.path(must(k.Snapshot(t.Context(), live.duty())))))
	session := must(k.connect(t.Context(), live.duty()))
	defer session.feed.Close()
	session.history = session.Token
	must(k.snapshotIfDue(t.Context(), session))
	if names := must(s.repo().Names(t.Context())); len(names) != 1 {
		t.Errorf("the store holds %v", names)
	}
}

func TestLeftoversGoAndStrayFilesStay(t *testing.T) {
	t.Parallel()
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	old := time.Now().Add(-3 * 365 * 24 * time.Hour)
	for i := range 10 {
		killed := catalog.Snapshot{Name: catalog.NewName(old.Add(time.Duration(i) * time.Second)), Token: "first", Revision: 5, Time: old, Encrypted: i%2 == 0}
		for _, key := range []string{killed.PendingKey(), killed.DataKey(), killed.FactsKey()}[:1+i%3] {
			s.write(key, "x")
			check(os.Chtimes(s.path(key), old, old))
		}
	}
	stays := []string{
		"README", "2019-notes.txt", "changelog/first/notes.txt", "changelog/first/1-2-3-4.log.gz", "other/etcd.backup.gz",
		plant(s, old.Add(time.Hour)) + "/notes.txt",
		catalog.NewName(old.Add(2*time.Hour)) + "/etcd.backup.gz", // Not marked as ours.
		catalog.NewName(time.Now()) + "/etcd-manager.pending",     // Another manager is at work.
	}
	for _, key := range stays {
		s.write(key, "x")
		check(os.Chtimes(s.path(key), old, old))
	}
	k, _ := keep(t, s.repo(), options(t), live.duty())
	slices.Sort(stays)
	need.Eventually(t, patience, "leftovers to go", func(context.Context) error {
		left := slices.DeleteFunc(s.keys(""), func(key string) bool { return strings.HasPrefix(key, k.Status().Newest) })
		if !slices.Equal(left, stays) {
			return fmt.Errorf("the store holds %v, want %v", left, stays)
		}
		return nil
	})
}

func TestPruningBacksOffAndKeepsTheNewest(t *testing.T) {
	t.Parallel()
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	for day := range 100 {
		plant(s, time.Now().AddDate(-3, 0, -day))
	}
	s.keeps.Store(true)
	opts := options(t)
	var mu sync.Mutex
	var failures []time.Time
	var pruned atomic.Bool
	opts.Interval, opts.OnResult = 100*time.Millisecond, func(op Operation, err error) {
		mu.Lock()
		defer mu.Unlock()
		if op == opPrune && err != nil {
			failures = append(failures, time.Now())
		}
		pruned.Store(op == opPrune && err == nil && !s.keeps.Load() || pruned.Load())
	}
	k, stop := keep(t, s.repo(), opts, live.duty())
	await(t, "four failures", k, func(s model.BackupStatus) bool {
		mu.Lock()
		defer mu.Unlock()
		return len(failures) >= 4 && strings.Contains(s.Error, "prune: ") && strings.Contains(s.Error, "403")
	})
	s.keeps.Store(false)
	await(t, "pruning to resume", k, func(s model.BackupStatus) bool { return s.Error == "" && pruned.Load() })
	stop()
	if pause := failures[3].Sub(failures[2]); pause < 3*opts.Interval {
		t.Errorf("the third pause was only %s", pause)
	}
	names := must(s.repo().Names(t.Context()))
	if len(names) < 2 || names[0] < catalog.NewName(time.Now().Add(-time.Hour)) {
		t.Fatalf("backups are %v", names)
	}

	plan := must(s.repo().catalog(t.Context())).Retain(catalog.Policy{Hourly: opts.HourlyRetention, Daily: opts.DailyRetention}, time.Now().AddDate(3, 0, 0))
	if !maps.Equal(plan.Keep, map[string]catalog.Reason{names[len(names)-1]: catalog.Newest}) {
		t.Errorf("once all have aged out, retention keeps %v", plan.Keep)
	}
}
