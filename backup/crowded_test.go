package backup

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/store"
)

// crowded is a store that also lists many backups, and a day of log for each 10,000.
type crowded struct {
	*testStore
	extra []store.Object
}

func crowd(s *testStore, backups int) crowded {
	var keys []string
	segments := backups * 17280 / 10000
	at := func(i, of int) time.Time { return time.Now().Add(-time.Hour - time.Duration(of-i)*5*time.Second) }
	for i := range backups {
		b := catalog.Snapshot{Token: "earlier", Revision: int64(i + 1), Time: at(i, segments)}
		b.Name = catalog.NewName(b.Time)
		keys = append(keys, b.DataKey(), b.MetaKey(), b.FactsKey())
	}
	for i := range segments {
		keys = append(keys, catalog.Segment{Token: "earlier", First: int64(i + 2), Last: int64(i + 2), FirstTime: at(i, segments), LastTime: at(i, segments)}.Key())
	}
	slices.Sort(keys)
	c := crowded{testStore: s}
	for _, key := range keys {
		c.extra = append(c.extra, store.Object{Key: key, Size: 1})
	}
	return c
}

func (c crowded) List(ctx context.Context, prefix string) ([]store.Object, error) {
	own, err := c.testStore.List(ctx, prefix)
	return append(slices.DeleteFunc(slices.Clone(c.extra), func(o store.Object) bool { return !strings.HasPrefix(o.Key, prefix) }), own...), err
}

func (c crowded) Delete(context.Context, string) error { c.deletes.Add(1); return nil }

func TestManyBackupsCostNoReads(t *testing.T) {
	t.Parallel()
	s := crowd(newStore(t), 10_000)
	r := must(Open(s, Encryption{}))
	must(NewKeeper(r, options(t)).Snapshot(t.Context(), start(t, etcd.BuiltIn()).duty()))
	// What a daemon and an operator do with a store every day.
	k := NewKeeper(r, options(t))
	check(k.prune(t.Context(), "first", "first"))
	must(r.Resolve(t.Context(), Request{Name: Latest}))
	if backups := len(must(r.List(t.Context()))); backups != 10_001 || s.gets.Load() > 4 || s.deletes.Load() < 29_000 {
		t.Errorf("%d backups took %d reads and %d deletes", backups, s.gets.Load(), s.deletes.Load())
	}
}
