package keeper_test

import (
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/lease"

	"etcd-manager/backup"
	"etcd-manager/backup/keeper"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
)

func TestATTLThatEtcdDidNotTellIsNotGuessedShort(t *testing.T) {
	t.Parallel()
	live, r := Start(t, etcd.BuiltIn()), NewStore(t).Repo()
	first := Must(keeper.New(r, Options(t)).Snapshot(t.Context(), live.Duty()))
	// This keeper can watch, but its lookups go to a port where nothing listens.
	deaf, d := Must(etcd.Dial(FreeURL(t), nil)), live.Duty()
	defer deaf.Close()
	d.Client = deaf.Raw()
	k, stop := Keep(t, r, Options(t), d)
	id := Must(live.Grant(t.Context(), 86400)).ID
	revision := live.Set("/k", "v", clientv3.WithLease(id))
	Await(t, "the change to be seen", k, func(s model.BackupStatus) bool { return !s.LogPendingSince.IsZero() })
	stop()
	ttl := func(req backup.Request) int64 {
		return Must(Restore(t, r, req, live.Binary).TimeToLive(t.Context(), id)).GrantedTTL
	}
	if got := ttl(backup.Request{Name: model.LatestBackup, ToRevision: revision}); got != lease.MaxLeaseTTL {
		t.Errorf("an unknown TTL became %d", got)
	}
	next, _ := Keep(t, r, Options(t), live.Duty())
	Await(t, "a snapshot that has the lease", next, func(s model.BackupStatus) bool { return s.Newest != first })
	if got := ttl(backup.Request{Name: model.LatestBackup}); got != 86400 {
		t.Errorf("the TTL is %d", got)
	}
}
