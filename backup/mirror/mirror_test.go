package mirror

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

const (
	token   model.Token = "AAAAAAAAAAAAAAAAAAAAAAAAAA"
	specKey string      = "control/etcd-cluster-spec"
)

// bucket is a store in memory, which a fake clock can wait on.
type bucket struct {
	store.Store
	name string

	mu       sync.Mutex
	data     map[string][]byte
	times    map[string]time.Time
	requests int
	// before, if set, may fail or delay a request. After sees the state that each write leaves.
	before func(ctx context.Context, verb, key string) error
	after  func()
}

func newBucket(name string) *bucket {
	return &bucket{name: name, data: map[string][]byte{}, times: map[string]time.Time{}}
}

func (b *bucket) String() string { return "s3://" + b.name }

func (b *bucket) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *bucket) set(before func(ctx context.Context, verb, key string) error) {
	b.locked(func() { b.before = before })
}

func (b *bucket) do(ctx context.Context, verb, key string, f func() error) (err error) {
	var before func(context.Context, string, string) error
	b.locked(func() { b.requests, before = b.requests+1, b.before })
	if before != nil {
		err = before(ctx, verb, key)
	}
	if err == nil {
		b.locked(func() { err = f() })
	}
	return err
}

func (b *bucket) write(ctx context.Context, key string, data []byte, once bool) error {
	return b.do(ctx, "write", key, func() error {
		if _, taken := b.data[key]; taken && once {
			return store.ErrExists
		}
		b.data[key], b.times[key] = bytes.Clone(data), time.Now()
		if b.after != nil {
			b.after()
		}
		return nil
	})
}

func (b *bucket) Create(ctx context.Context, key string, data []byte) error {
	return b.write(ctx, key, data, true)
}

func (b *bucket) Put(ctx context.Context, key string, r io.Reader) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	return b.write(ctx, key, data, false)
}

func (b *bucket) Get(ctx context.Context, key string) (body io.ReadCloser, err error) {
	err = b.do(ctx, "get", key, func() error {
		data, ok := b.data[key]
		if body = io.NopCloser(bytes.NewReader(data)); !ok {
			return store.ErrNotFound
		}
		return nil
	})
	return body, err
}

func (b *bucket) under(prefix string) (objects []store.Object) {
	for key, data := range b.data {
		if strings.HasPrefix(key, prefix) {
			objects = append(objects, store.Object{Key: key, Size: int64(len(data)), Modified: b.times[key]})
		}
	}
	return store.Listing(objects)
}

func (b *bucket) List(ctx context.Context, prefix string) (objects []store.Object, err error) {
	err = b.do(ctx, "list", prefix, func() error { objects = b.under(prefix); return nil })
	return objects, err
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	return b.do(ctx, "delete", key, func() error { delete(b.data, key); return nil })
}

func (b *bucket) Sweep(context.Context, time.Time) error { return nil }

func (b *bucket) catalog() *catalog.Catalog {
	return catalog.New(b.under(catalog.SnapshotPrefix), b.under(catalog.LogPrefix))
}

func (b *bucket) contents() (all map[string][]byte) {
	b.locked(func() { all = maps.Clone(b.data) })
	return all
}

func (b *bucket) reach() (revision int64) {
	b.locked(func() {
		c := b.catalog()
		latest, _ := c.Latest()
		revision, _ = c.Reach(latest)
	})
	return revision
}

func (b *bucket) destination(parents ...store.Store) Destination {
	return Destination{b, func() ([]store.Store, error) { return parents, nil }}
}

// cluster writes to a store as a manager does.
type cluster struct {
	*bucket
	t        *testing.T
	files    *controlfile.Files
	revision int64
	tell     func(key string)
}

func newCluster(t *testing.T, name string, generation model.Token) *cluster {
	c := &cluster{bucket: newBucket(name), t: t, revision: 1, tell: func(string) {}}
	c.files = controlfile.New(c.bucket)
	_, err := c.files.Record(t.Context(), model.Generation{Token: generation})
	need.NoError(t, errors.Join(err, c.files.MarkCreated(t.Context()), c.files.Claim(t.Context(), name),
		c.files.SetSpec(t.Context(), model.Spec{MemberCount: 3}), c.files.SetStatus(t.Context(), model.Status{Cluster: name})))
	return c
}

func (c *cluster) snapshot(size int) catalog.Snapshot { return c.snapshotOf(time.Now().UTC(), size) }

func (c *cluster) snapshotOf(now time.Time, size int) catalog.Snapshot {
	s := catalog.Snapshot{Name: catalog.NewName(now), Time: now, Order: now, Token: token, Revision: c.revision}
	for _, key := range []string{s.DataKey(), s.FactsKey(), s.MetaKey()} {
		need.NoError(c.t, c.Put(c.t.Context(), key, storetest.Noise(size)))
		size = 10
		c.tell(key)
	}
	return s
}

// write stores a segment every five seconds.
func (c *cluster) write(segments int) (last string) {
	for range segments {
		time.Sleep(5 * time.Second)
		last = catalog.Segment{Token: token, First: c.revision + 1, Last: c.revision + 3, FirstTime: time.Now(), LastTime: time.Now()}.Key()
		c.revision += 3
		storetest.Put(c.t, c, last, last)
		c.tell(last)
	}
	return last
}

func (c *cluster) lead(to *bucket, keep Retention) *Mirror {
	m := New(c.bucket, []Destination{to.destination()}, keep)
	c.tell = m.Stored
	m.Follow(c.t.Context(), Duty{Generation: token})
	c.t.Cleanup(func() { m.Stop(c.t.Context()) })
	return m
}

func week() Retention {
	return Retention{Hourly: 168 * time.Hour, Daily: 168 * time.Hour, Log: 168 * time.Hour}
}

func wantLevel(t *testing.T, when string, c *cluster, m *Mirror, to *bucket) {
	t.Helper()
	time.Sleep(10 * time.Second)
	if s := m.Status()[0]; to.reach() != c.revision || s != (model.CopyStatus{Store: to.String()}) {
		t.Fatalf("%s: the copy reaches %d of %d, and says %+v", when, to.reach(), c.revision, s)
	}
}

func TestACopyFollowsAClustersLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, to := newCluster(t, "main", token), newBucket("far")
		to.after = func() {
			held := to.catalog()
			latest, _ := held.Latest()
			if reach, _ := held.Reach(latest); len(held.Hollow) > 0 || held.LogEnd(token) > reach {
				t.Errorf("the copy shows half a backup, or a gap after revision %d", reach)
			}
		}
		need.NoError(t, c.files.SetPaused(t.Context(), true))
		_, err := c.files.Queue(t.Context(), model.Command{Kind: model.CommandReset})
		need.NoError(t, err)
		first := c.snapshot(100)
		c.write(3)
		m := c.lead(to, week())
		c.write(3)
		wantLevel(t, "at first", c, m, to)
		for key := range c.contents() {
			_, copied := to.contents()[key]
			if private := strings.Contains(key, "commands/") || strings.Contains(key, "paused") || strings.Contains(key, "status"); copied == private {
				t.Errorf("%s: copied is %t", key, copied)
			}
		}

		requests := func() (n int) {
			c.locked(func() { n = c.requests })
			to.locked(func() { n += to.requests })
			return n
		}
		before := requests()
		time.Sleep(72 * time.Hour)
		if n := requests() - before; n != 0 {
			t.Errorf("%d requests while idle", n)
		}

		to.set(func(ctx context.Context, verb, key string) error {
			if verb == "write" && strings.HasSuffix(key, "backup.gz") {
				return wait.For(ctx, 10*time.Minute)
			}
			return nil
		})
		c.snapshot(wholeLimit + 1)
		c.write(4)
		if synctest.Wait(); to.reach() != c.revision {
			t.Error("the log waits for a slow snapshot")
		}
		time.Sleep(10 * time.Minute)
		wantLevel(t, "after a slow snapshot", c, m, to)

		to.set(func(context.Context, string, string) error { return errors.New("no route") })
		for range 4 {
			c.write(180)
			c.snapshot(100)
		}
		c.write(2)
		if s := m.Status()[0]; s.Lag(time.Now()) < time.Hour || !strings.Contains(s.Error, "no route") {
			t.Errorf("after an hour away: %+v", s)
		}
		to.set(nil)
		wantLevel(t, "after an hour away", c, m, to)
		if to.locked(func() { before = len(to.catalog().Logs[token]) }); before != 1 {
			t.Errorf("the log is in %d pieces", before)
		}

		m.Follow(t.Context(), Duty{})
		c.write(1)
		m = c.lead(to, week())
		synctest.Wait()
		late := catalog.Segment{Token: token, First: c.revision + 1, Last: c.revision + 1, FirstTime: time.Now(), LastTime: time.Now()}
		storetest.Put(t, c, late.Key(), "the old leader's last")
		c.revision++
		wantLevel(t, "after a change of leader", c, m, to)

		segment := c.write(1)
		synctest.Wait()
		held := to.contents()
		need.NoError(t, c.Delete(t.Context(), first.MetaKey()))
		for _, key := range []string{segment, first.DataKey(), specKey} {
			storetest.Put(t, c, key, "ransom")
			m.Stored(key)
		}
		c.snapshot(100)
		wantLevel(t, "after the damage", c, m, to)
		for key, data := range held {
			if !bytes.Equal(to.contents()[key], data) {
				t.Errorf("%s has followed a deletion or an overwrite", key)
			}
		}

		spec := model.Spec{MemberCount: 5}
		need.NoError(t, c.files.SetSpec(t.Context(), spec))
		m.Follow(t.Context(), Duty{Generation: token, Spec: spec})
		synctest.Wait()
		if got, err := controlfile.New(to).Spec(t.Context()); got != spec {
			t.Errorf("the copy's spec is %+v: %v", got, err)
		}

		need.NoError(t, controlfile.New(to).SetStatus(t.Context(), model.Status{Cluster: "main"}))
		held = to.contents()
		c.write(2)
		c.snapshot(100)
		time.Sleep(time.Hour)
		if s := m.Status()[0]; !maps.EqualFunc(held, to.contents(), bytes.Equal) || !strings.Contains(s.Error, "a cluster reports to") {
			t.Errorf("a copy that has become a store was written to, or says %+v", s)
		}
	})
}

func TestACopyHasItsOwnRetention(t *testing.T) {
	for _, locked := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c, to := newCluster(t, "main", token), newBucket("far")
			written, deletes := map[string]int{}, 0
			to.set(func(_ context.Context, verb, key string) (err error) {
				to.locked(func() {
					if verb == "write" && catalog.IsMetaKey(key) {
						written[key]++
					} else if verb == "delete" && locked {
						deletes, err = deletes+1, store.ErrLocked
					}
				})
				return err
			})
			m := c.lead(to, Retention{Hourly: 2 * time.Hour, Log: time.Hour})
			for range 24 {
				c.snapshot(10)
				c.write(1)
				time.Sleep(15*time.Minute - 5*time.Second)
			}
			wantLevel(t, "in the end", c, m, to)
			if n := len(to.catalog().Snapshots); locked && (n != 24 || deletes > 8) || !locked && (n < 5 || n > 8) {
				t.Errorf("locked %t: %d snapshots, after %d refusals", locked, n, deletes)
			}
			if len(written) != 24 || slices.Max(slices.Collect(maps.Values(written))) > 1 {
				t.Errorf("what was pruned came back: %v", written)
			}
		})
	}
}

func TestBackdatedSnapshotsDisplaceNoneInACopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, to := newCluster(t, "main", token), newBucket("far")
		m := c.lead(to, Retention{Hourly: 6 * time.Hour, Daily: 168 * time.Hour, Log: time.Hour})
		time.Sleep(time.Minute)
		for range 30 {
			c.snapshot(10)
			c.write(1)
			time.Sleep(time.Hour - 5*time.Second)
		}
		c.snapshot(10)
		wantLevel(t, "before", c, m, to)
		genuine := to.catalog().Snapshots
		for _, s := range genuine {
			c.snapshotOf(s.Time.Truncate(time.Hour), 10)
		}
		c.snapshot(10)
		wantLevel(t, "after", c, m, to)
		left := to.contents()
		for _, s := range genuine {
			if time.Since(s.Time) < 6*time.Hour || s.Time.Hour() == 0 {
				if left[s.MetaKey()] == nil {
					t.Errorf("%s was pruned", s.Name)
				}
			}
		}
		if len(genuine) < 7 || len(to.catalog().Snapshots) <= len(genuine) {
			t.Errorf("the copy had %d snapshots, and has %d", len(genuine), len(to.catalog().Snapshots))
		}
	})
}

func TestKeepsAndIncludedFilesArriveAndDamageDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, to := newCluster(t, "main", token), newBucket("far")
		set := catalog.NewFileSet(strings.Repeat("a", catalog.FileSetDigits), false)
		damaged := c.snapshot(10)
		c.write(1)
		kept := c.snapshot(10).With(set)
		for _, key := range append(kept.MarkKeys(), set.Key(), catalog.Verdict{Number: 1, Damaged: true}.Key(damaged.Subject())) {
			storetest.Put(t, c, key, "x")
		}
		to.after = func() {
			if to.data[kept.MetaKey()] != nil && (to.data[set.Key()] == nil || to.data[kept.MarkKeys()[0]] == nil) {
				t.Error("a backup shows before its files")
			}
		}
		m := c.lead(to, Retention{Log: time.Minute})
		wantLevel(t, "at first", c, m, to)
		storetest.WantKeys(t, to, damaged.Name)
		kept.Kept = "audit"
		for _, key := range []string{kept.KeepKey(kept.Kept), kept.ReleasedKey()} {
			storetest.Put(t, c, key, "x")
			m.Stored(key)
			synctest.Wait()
		}
		for range 3 {
			time.Sleep(48 * time.Hour)
			c.write(1)
			c.snapshot(10)
		}
		wantLevel(t, "days later", c, m, to)
		if got := to.catalog().KeptAs("audit"); len(got) != 1 || got[0].Files != set || len(to.catalog().Snapshots) > 3 {
			t.Errorf("the copy keeps %+v, of %d", got, len(to.catalog().Snapshots))
		}
	})
}

func TestACopyThatNobodyKeepsFallsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(newBucket("main"), []Destination{newBucket("far").destination(), newBucket("far").destination()}, week())
		time.Sleep(time.Hour)
		kept := &model.BackupStatus{Copies: []model.CopyStatus{{Store: "s3://far"}, {Store: "s3://far (2)"}}}
		if got := m.Account(kept); !slices.Equal(got, kept.Copies) || m.Warnings() != nil {
			t.Errorf("while they are kept: %+v", got)
		}
		time.Sleep(time.Minute)
		if got := m.Account(&model.BackupStatus{}); got[1].Lag(time.Now()) != time.Minute || got[1].Error == "" || len(m.Warnings()) != 2 {
			t.Errorf("while the first release leads: %+v", got)
		}
	})
}

func TestOtherPlacesAreLeftUntouched(t *testing.T) {
	c := newCluster(t, "main", token)
	c.snapshot(10)
	idle := func(name string, generation model.Token) *bucket {
		other := newCluster(t, name, generation)
		need.NoError(t, other.Delete(t.Context(), controlfile.OwnPrefix+"status.json"))
		return other.bucket
	}
	holding := func(key string) *bucket {
		b := newBucket("other")
		storetest.Put(t, b, key, "x")
		return b
	}
	for want, to := range map[string]Destination{
		"the store itself":        c.destination(),
		"lies inside the store":   newBucket("main/sub").destination(c),
		"has a store inside it":   holding("main/" + specKey).destination(),
		`the cluster "events"`:    idle("events", token).destination(),
		"holds generation BBBB":   idle("main", "BBBBBBBBBBBBBBBBBBBBBBBBBB").destination(),
		"may belong to another":   holding(controlfile.OwnPrefix + "owner.json").destination(),
		"another cluster's files": holding("2020-01-02T15:04:05Z-000001/_etcd_backup.meta").destination(),
		"holds another cluster's": holding("control/etcd-cluster-created").destination(),
	} {
		before := to.Store.(*bucket).contents()
		_, err := Copy(t.Context(), c, to, time.Time{}, func(Outcome) {})
		need.Error(t, err, want)
		need.Error(t, Check(t.Context(), c, to), want)
		if !backup.IsRefusal(err) || !maps.EqualFunc(before, to.Store.(*bucket).contents(), bytes.Equal) {
			t.Errorf("%s: it was changed, or not refused", want)
		}
	}
}

func TestAStoreOfKopsIsKnownUnderAnotherName(t *testing.T) {
	from := newBucket("kops")
	for key, data := range map[string]string{specKey: `{"memberCount": 1}`, "2020-01-02T15:04:05Z-000001/_etcd_backup.meta": "{}", "2020-01-02T15:04:05Z-000001/etcd.backup.gz": "x"} {
		storetest.Put(t, from, key, data)
	}
	for want, to := range map[string]Destination{"the source itself": from.destination(), "lies inside": newBucket("alias/sub").destination(from)} {
		_, err := Copy(t.Context(), from, to, time.Time{}, func(Outcome) {})
		need.Error(t, err, want)
	}
}

func TestCopyGoesOnAfterAnyCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, "main", token)
		for range 3 {
			c.snapshot(tinyLimit + 1)
			c.write(2)
		}
		total := len(c.contents()) - 1 // The status.
		for cut := range total {
			to, writes := newBucket("far"), 0
			to.set(func(_ context.Context, verb, _ string) (err error) {
				to.locked(func() {
					if verb == "write" {
						if writes++; writes > cut {
							err = errors.New("cut off")
						}
					}
				})
				return err
			})
			_, err := Copy(t.Context(), c, to.destination(), time.Time{}, func(Outcome) {})
			need.Error(t, err, "cut off")
			if hollow := to.catalog().Hollow; hollow != nil {
				t.Errorf("cut at %d: %v has no data", cut, hollow)
			}
			to.set(nil)
			out, err := Copy(t.Context(), c, to.destination(), time.Time{}, func(Outcome) {})
			if err != nil || out.FilesHeld != cut || out.Files != total-cut || out.Bytes != out.BytesToCopy || len(to.contents()) != total {
				t.Errorf("cut at %d of %d: %+v, %v", cut, total, out, err)
			}
		}
	})
}

func TestTheVersionsThatWereCurrent(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	version := func(key string, written int64) store.Version {
		return store.Version{Object: store.Object{Key: key, Modified: at(written)}, ID: fmt.Sprint(key, written)}
	}
	marker, ended := version("a", 20), version("b", 10)
	marker.Marker, ended.Ended = true, at(20)
	all := []store.Version{version("a", 10), marker, version("a", 30), ended, version("c", 10), version("c", 20)}
	for second, want := range map[int64]string{9: "", 10: "a10 b10 c10", 19: "a10 b10 c10", 20: "c20", 30: "a30 c20"} {
		var ids []string
		for _, v := range currentAt(all, at(second)) {
			ids = append(ids, v.ID)
		}
		if got := strings.Join(ids, " "); got != want {
			t.Errorf("at %d: %q, want %q", second, got, want)
		}
	}
}
