package backup_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
	"etcd-manager/test/storetest"
)

// vault is a bucket with a backup and a segment for each hour.
type vault struct {
	*storetest.Bucket
	t   *testing.T
	all catalog.Plan
}

func fillVault(t *testing.T, rules storetest.Rules, hours int) vault {
	v := vault{Bucket: storetest.NewBucket(rules), t: t}
	for i := range int64(hours) {
		now := time.Now().UTC()
		s := catalog.Snapshot{Name: catalog.NewName(now), Time: now, Order: now, Token: "g", Revision: i + 1}
		segment := catalog.Segment{Token: "g", First: i + 2, Last: i + 2, FirstTime: now, LastTime: now}
		v.put(s.PendingKey(), s.DataKey(), s.FactsKey(), s.MetaKey(), segment.Key())
		_ = v.Delete(t.Context(), s.PendingKey()) // As Write does.
		v.all.Snapshots, v.all.Segments = append(v.all.Snapshots, s), append(v.all.Segments, segment)
		time.Sleep(time.Hour)
	}
	v.Requests()
	return v
}

func (v vault) put(keys ...string) {
	for _, key := range keys {
		Check(v.Put(v.t.Context(), key, strings.NewReader("content")))
	}
}

// prune has a new keeper expire all that it sees.
func (v vault) prune() error {
	r := Must(backup.Open(v.Bucket, backup.Encryption{}))
	c := Must(r.Catalog(v.t.Context()))
	plan := catalog.Plan{Snapshots: c.Snapshots}
	for _, run := range c.Logs["g"] {
		plan.Segments = append(plan.Segments, run.Segments...)
	}
	return errors.Join(r.Remove(v.t.Context(), plan), r.RemoveLeftovers(v.t.Context(), c.Leftovers, time.Now().Add(time.Hour)))
}

func (v vault) want(visible, versions int) {
	v.t.Helper()
	if listed := Must(v.List(v.t.Context(), "")); len(listed) != visible || len(v.All("")) != versions {
		v.t.Fatalf("%d files and %d versions, want %d and %d", len(listed), len(v.All("")), visible, versions)
	}
}

func TestPruningFreesVersions(t *testing.T) {
	for _, versioned := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			v := fillVault(t, storetest.Rules{Versioned: versioned}, 600)
			kops := catalog.Snapshot{Name: "2000-01-01T00:00:00Z-000001"}
			v.put(kops.DataKey(), kops.MetaKey())
			Check(v.prune())
			v.want(0, 0)
		})
	}
}

func TestPruningGoesOnWhereVersionsAreTooManyToList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := fillVault(t, storetest.Rules{Versioned: true}, 20)
		v.SetMaxListed(10)
		Check(v.prune())
		v.want(0, 2*20)
	})
}

func TestPruningNeverPurgesWhatAnotherHidOrOverwrote(t *testing.T) {
	for name, harm := range map[string]func(v vault, key string){
		"deleted":     func(v vault, key string) { Check(v.Delete(v.t.Context(), key)) },
		"overwritten": func(v vault, key string) { v.put(key) },
		"both":        func(v vault, key string) { Check(v.Delete(v.t.Context(), key)); v.put(key) },
	} {
		for _, part := range []string{"", ".meta", "backup.gz", ".json"} {
			t.Run(fmt.Sprint(name, " ", part), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					v := fillVault(t, storetest.Rules{Versioned: true}, 3)
					good := slices.DeleteFunc(v.All(""), func(x store.Version) bool { return !x.Current || x.Marker })
					for _, x := range good {
						if strings.HasSuffix(x.Key, part) || strings.HasPrefix(x.Key, catalog.LogPrefix) {
							harm(v, x.Key)
						}
					}
					// One keeper planned before the harm, and others come after.
					Check(Must(backup.Open(v.Bucket, backup.Encryption{})).Remove(t.Context(), v.all))
					Check(errors.Join(v.prune(), v.prune()))
					for _, x := range good {
						if _, err := v.GetVersion(t.Context(), x.Key, x.ID); err != nil {
							t.Errorf("%s: %v", x.Key, err)
						}
					}
				})
			})
		}
	}
}

func TestWhatIsLockedIsPrunedOnceItsLockEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hours, locked = 800, 720
		v := fillVault(t, storetest.Rules{Versioned: true, Lock: locked*time.Hour + time.Minute}, hours)
		if err := v.prune(); !errors.Is(err, store.ErrLocked) {
			t.Fatal(err)
		}
		v.want(4*locked, 6*locked)
		v.Requests()
		if err := v.prune(); !errors.Is(err, store.ErrLocked) {
			t.Fatal(err)
		}
		if kinds, all := v.Requests(); all > 100 {
			t.Errorf("a round in which all is locked took %v", kinds)
		}
		time.Sleep(locked * time.Hour)
		Check(v.prune())
		v.want(0, 0)
	})
}

func TestPruningWithFewerRights(t *testing.T) {
	for _, rules := range []storetest.Rules{{NoVersionDeletes: true}, {NoVersionListing: true}, {NoDeletes: true}} {
		synctest.Test(t, func(t *testing.T) {
			const hours = 200
			rules.Versioned = true
			v := fillVault(t, rules, hours)
			if err := v.prune(); !rules.NoDeletes {
				Check(err)
				v.want(0, 10*hours)
			} else if kinds, all := v.Requests(); !errors.Is(err, store.ErrDenied) || all > 120 {
				t.Fatalf("%v after %v", err, kinds)
			} else {
				v.want(5*hours, 5*hours)
			}
		})
	}
}

func TestPruningOnMinIO(t *testing.T) {
	need.Time(t)
	server := s3server.Start(t)
	usual := s3server.Env(server.URL)
	for name, c := range map[string]struct {
		bucket            string
		env               []string
		refusal           error
		visible, versions int
	}{
		// Of two backups, another party has overwritten the data of one, which keeps its 3 versions, and gains 4.
		"plain":                  {server.Bucket(t), usual, nil, 0, 0},
		"versioned":              {server.VersionedBucket(t), usual, nil, 0, 7},
		"locked":                 {server.LockedBucket(t), usual, store.ErrLocked, 4, 11},
		"no deletes":             {server.VersionedBucket(t), server.EnvWithoutDeletes(t), store.ErrDenied, 7, 8},
		"no deletes of versions": {server.VersionedBucket(t), server.EnvDenying(t, "s3:DeleteObjectVersion"), nil, 0, 15},
	} {
		t.Run(name, func(t *testing.T) {
			s, now := Must(stores.Open("s3://"+c.bucket+"/main", c.env)), time.Now().UTC()
			old := catalog.Snapshot{Name: catalog.NewName(now.Add(-time.Hour)), Time: now, Order: now, Token: "g", Revision: 1}
			plan := catalog.Plan{Snapshots: []catalog.Snapshot{old, old}, Segments: []catalog.Segment{{Token: "g", First: 2, Last: 2, FirstTime: now, LastTime: now}}}
			plan.Snapshots[1].Name = catalog.NewName(now)
			keys := []string{old.DataKey(), plan.Segments[0].Key()}
			for _, b := range plan.Snapshots {
				keys = append(keys, b.DataKey(), b.FactsKey(), b.MetaKey())
			}
			for _, key := range keys {
				Check(s.Put(t.Context(), key, strings.NewReader("content")))
			}
			if err := Must(backup.Open(s, backup.Encryption{})).Remove(t.Context(), plan); !errors.Is(err, c.refusal) {
				t.Fatal(err)
			}
			visible, versions := Must(s.List(t.Context(), "")), Must(s.(store.Versioner).Versions(t.Context(), ""))
			if len(visible) != c.visible || len(versions) != c.versions {
				t.Errorf("%d files and %d versions, want %d and %d", len(visible), len(versions), c.visible, c.versions)
			}
			if err := s.Probe(t.Context()); err != nil && !errors.Is(err, store.ErrNoDeletes) || (err != nil) != (name == "no deletes") {
				t.Errorf("Probe = %v", err)
			}
		})
	}
}
