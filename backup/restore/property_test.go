package restore_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"pgregory.net/rapid"

	"etcd-manager/backup"
	"etcd-manager/backup/keeper"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
)

// history drives a real etcd at random, and remembers what it held at each revision.
type history struct {
	live   *Server
	states map[int64]map[string]Entry
	last   int64
	leases []clientv3.LeaseID
	ttls   map[int64]int64 // Of the leases that were never revoked.
}

func (h *history) op(t *rapid.T, key string) clientv3.Op {
	if rapid.IntRange(0, 3).Draw(t, "kind") == 3 {
		return clientv3.OpDelete(key)
	}
	value := strings.Repeat(rapid.StringN(0, 4, -1).Draw(t, "value"), rapid.SampledFrom([]int{1, 1, 3000}).Draw(t, "repeat"))
	return clientv3.OpPut(key, value, clientv3.WithLease(rapid.SampledFrom(h.leases).Draw(t, "lease")))
}

func (h *history) step(t *rapid.T, k *keeper.Keeper) {
	ctx, keys := t.Context(), rapid.SampledFrom([]string{"\x00", "/a", "/a/1", "/a/2", "/b", "/c", "\xff\xff"})
	switch action := rapid.SampledFrom(strings.Fields("write txn grant write txn range revoke compact snapshot")).Draw(t, "action"); action {
	case "write":
		Must(h.live.Do(ctx, h.op(t, keys.Draw(t, "key"))))
	case "txn":
		var ops []clientv3.Op
		for _, key := range rapid.SliceOfNDistinct(keys, 2, 4, rapid.ID).Draw(t, "keys") {
			ops = append(ops, h.op(t, key))
		}
		Must(h.live.Txn(ctx).Then(ops...).Commit())
	case "range":
		Must(h.live.Delete(ctx, "/a", clientv3.WithPrefix()))
	case "grant":
		lease := Must(h.live.Grant(ctx, rapid.Int64Range(1000, 9000).Draw(t, "ttl")))
		h.leases, h.ttls[int64(lease.ID)] = append(h.leases, lease.ID), lease.TTL
		Must(h.live.Put(ctx, keys.Draw(t, "key"), "leased", clientv3.WithLease(lease.ID)))
	case "revoke":
		if last := len(h.leases) - 1; last > 0 {
			Must(h.live.Revoke(ctx, h.leases[last]))
			delete(h.ttls, int64(h.leases[last]))
			h.leases = h.leases[:last]
		}
	case "compact":
		_, _ = h.live.Compact(ctx, h.last, clientv3.WithCompactPhysical()) // Twice at one revision fails.
	case "snapshot":
		Must(k.Snapshot(ctx, h.live.Duty()))
	}
	h.last = Must(h.live.Get(ctx, "x")).Header.Revision
	h.states[h.last] = h.live.Dump()
}

func TestRestoreEqualsWhatEtcdHeld(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "7", "rapid.checks": "5", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			Check(f.Value.Set(value))
		}
	}
	t.Parallel()
	rapid.Check(t, func(rt *rapid.T) {
		h := &history{
			live: Start(t, etcd.BuiltIn()), last: 1, states: map[int64]map[string]Entry{1: {}},
			leases: []clientv3.LeaseID{clientv3.NoLease}, ttls: map[int64]int64{},
		}
		defer h.live.Kill()
		r := NewStore(t).Repo()
		k, stop := Keep(t, r, Options(t), h.live.Duty())
		AwaitLog(t, r, h.live.Set("/first", "the watch is open"))
		h.states[2] = h.live.Dump()
		for range rapid.IntRange(20, 60).Draw(rt, "steps") {
			h.step(rt, k)
			if rapid.IntRange(0, 9).Draw(rt, "handover") == 9 {
				stop()
				k, stop = Keep(t, r, Options(t), h.live.Duty())
			}
			AwaitLog(t, r, h.last) // Else a compaction may rightly leave a gap.
		}
		stop()

		names := append(Must(r.Names(t.Context()))[:1], model.LatestBackup)
		for _, revision := range []int64{rapid.Int64Range(1, h.last).Draw(rt, "revision"), h.last - rapid.Int64Range(0, h.last-1).Draw(rt, "back")} {
			restored := Restore(t, r, backup.Request{Name: rapid.SampledFrom(names).Draw(rt, "base"), ToRevision: revision}, h.live.Binary)
			if got, want := fmt.Sprint(restored.Dump()), fmt.Sprint(h.states[revision]); got != want {
				rt.Fatalf("at revision %d:\n got %.900q\nwant %.900q", revision, got, want)
			}
			for key, e := range h.states[revision] {
				if e.Lease == 0 {
					continue
				}
				got := Must(restored.TimeToLive(t.Context(), clientv3.LeaseID(e.Lease))).GrantedTTL
				if want, known := h.ttls[e.Lease]; got <= 0 || known && got != want {
					rt.Fatalf("the lease of %q has a TTL of %d, want %d", key, got, want)
				}
			}
			restored.Kill()
		}
	})
}
