package keeper_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/keeper"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	. "etcd-manager/test/backuptest"
)

// crowded is a store that also lists many backups, and a day of log for each 10,000.
type crowded struct {
	*FaultyStore
	extra []store.Object
}

func crowd(s *FaultyStore, backups int) crowded {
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
	c := crowded{FaultyStore: s}
	for _, key := range keys {
		c.extra = append(c.extra, store.Object{Key: key, Size: 1})
	}
	return c
}

func (c crowded) List(ctx context.Context, prefix string) ([]store.Object, error) {
	own, err := c.FaultyStore.List(ctx, prefix)
	return append(slices.DeleteFunc(slices.Clone(c.extra), func(o store.Object) bool { return !strings.HasPrefix(o.Key, prefix) }), own...), err
}

func (c crowded) Delete(context.Context, string) error { c.Deletes.Add(1); return nil }

func TestManyBackupsCostNoReads(t *testing.T) {
	t.Parallel()
	s := crowd(NewStore(t), 10_000)
	r := Must(backup.Open(s, backup.Encryption{}))
	Must(keeper.New(r, Options(t)).Snapshot(t.Context(), Start(t, etcd.BuiltIn()).Duty()))
	// What a daemon and an operator do with a store every day.
	k := keeper.New(r, Options(t))
	Check(k.Prune(t.Context(), "first", "first"))
	Must(r.Resolve(t.Context(), backup.Request{Name: model.LatestBackup}))
	if backups := len(Must(r.List(t.Context()))); backups != 10_001 || s.Gets.Load() > 4 || s.Deletes.Load() < 29_000 {
		t.Errorf("%d backups took %d reads and %d deletes", backups, s.Gets.Load(), s.Deletes.Load())
	}
}
