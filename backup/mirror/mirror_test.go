package mirror

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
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
