package backup

import (
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/lease"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

func TestATTLThatEtcdDidNotTellIsNotGuessedShort(t *testing.T) {
	t.Parallel()
	live, r := start(t, etcd.BuiltIn()), newStore(t).repo()
	first := must(NewKeeper(r, options(t)).Snapshot(t.Context(), live.duty()))
	// This keeper can watch, but its lookups go to a port where nothing listens.
	deaf, d := must(etcd.Dial(freeURL(), nil)), live.duty()
	defer deaf.Close()
	d.Client = deaf.Raw()
	k, stop := keep(t, r, options(t), d)
	id := must(live.Grant(t.Context(), 86400)).ID
	revision := live.put("/k", "v", clientv3.WithLease(id))
	await(t, "the change to be seen", k, func(s model.BackupStatus) bool { return !s.LogPendingSince.IsZero() })
	stop()
	ttl := func(req Request) int64 {
		return must(restore(t, r, req, live.binary).TimeToLive(t.Context(), id)).GrantedTTL
	}
	if got := ttl(Request{Name: Latest, ToRevision: revision}); got != lease.MaxLeaseTTL {
		t.Errorf("an unknown TTL became %d", got)
	}
	next, _ := keep(t, r, options(t), live.duty())
	await(t, "a snapshot that has the lease", next, func(s model.BackupStatus) bool { return s.Newest != first })
	if got := ttl(Request{Name: Latest}); got != 86400 {
		t.Errorf("the TTL is %d", got)
	}
}
