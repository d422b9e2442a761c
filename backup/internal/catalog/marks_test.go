package catalog

import (
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/store"
)

func TestMarksDecideWhatRetentionRemoves(t *testing.T) {
	now := time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)
	var objects, sets []store.Object
	add := func(daysAgo int, files string, marks ...string) Snapshot {
		at := now.AddDate(0, 0, -daysAgo)
		s := Snapshot{Name: NewName(at), Time: at, Token: "g", Revision: int64(1000 - daysAgo)}
		if files != "" {
			s = s.With(FileSet(strings.Repeat(files, FileSetDigits)))
			sets = append(sets, store.Object{Key: s.Files.Key(), Modified: at})
		}
		for _, key := range append(s.MarkKeys(), s.DataKey(), s.MetaKey(), s.FactsKey()) {
			objects = append(objects, store.Object{Key: key})
		}
		for _, mark := range marks {
			objects = append(objects, store.Object{Key: s.Subject() + mark})
		}
		return s
	}
	kept, released := add(90, "a", ".keep_one"), add(80, "b", ".keep_two", ".released_two")
	expired, before := add(70, "", ".damaged_1"), add(60, "c")
	add(3, "") // An older manager's, which needs the files stored before it.
	mended, damaged := add(2, "d", ".damaged_9", ".sound_10"), add(1, "e", ".damaged_1")
	add(0, "f")
	c := New(store.Listing(objects), nil)
	if _, listed := c.Find(damaged.Name); listed || c.KeptAs("one")[0].Name != kept.Name || len(c.KeptAs("two")) > 0 {
		t.Fatalf("the catalog is %+v", c)
	}
	if _, listed := c.Find(mended.Name); !listed {
		t.Error("a later verdict did not hold")
	}
	plan := c.Retain(Policy{Daily: 7 * 24 * time.Hour, Current: "g"}, now)
	var removed []string
	for _, s := range plan.Snapshots {
		removed = append(removed, s.Name)
		objects = slices.DeleteFunc(objects, func(o store.Object) bool {
			return o.Key == s.DataKey() || o.Key == s.MetaKey() || o.Key == s.FactsKey()
		})
	}
	if want := []string{released.Name, before.Name, expired.Name}; !slices.Equal(removed, want) || !c.FreesFiles(plan) {
		t.Fatalf("removes %q, want %q", removed, want)
	}
	after := New(objects, nil)
	if unused := after.UnusedSets(StoredSets(sets)); len(unused) != 1 || unused[0].Set != released.Files {
		t.Errorf("the unused files are %+v", unused)
	}
	if len(after.Leftovers) != 3 || len(after.Leftovers[0].Keys) != 3 {
		t.Errorf("the marks that are left over are %+v", after.Leftovers)
	}
}
