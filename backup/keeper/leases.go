package keeper

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"k8s.io/klog/v2"

	"etcd-manager/backup/internal/segment"
	"etcd-manager/internal/wait"
)

const (
	// leasePause gathers lookups, and is far below the shortest TTL that etcd grants.
	leasePause = 100 * time.Millisecond
	// Each lookup waits for the writes before it, so it takes many at once to keep up with a burst.
	parallelLookups = 128
	lookupsAtATime  = 8 * parallelLookups
	// leasePatience is how long an etcd that answers no lookup may hold a segment up, and
	// lastLeasePatience the same for the last segments of a duty.
	leasePatience     = 10 * time.Second
	lastLeasePatience = 500 * time.Millisecond
)

// leaseLookup is a lease that a batch uses. Watches say nothing of leases, so their
// TTLs are asked for: soon, while a short one still exists.
type leaseLookup struct {
	batch *batch
	id    int64
}

func (r *recorder) keepLookingUp(ctx context.Context) {
	for r.newLease.For(ctx, time.Hour) == nil {
		for lookups := r.takeLookups(); len(lookups) > 0 && ctx.Err() == nil; lookups = r.takeLookups() {
			_ = r.lookUp(ctx, lookups, leasePatience) // leasesOf asks again, and reports.
		}
		_ = wait.For(ctx, leasePause) // The loop's condition sees the context end.
	}
}

func (r *recorder) takeLookups() (taken []leaseLookup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := min(len(r.lookups), lookupsAtATime)
	taken = slices.Clone(r.lookups[:n])
	r.lookups = r.lookups[n:]
	if len(r.lookups) == 0 {
		r.lookups = nil
	}
	return taken
}

// lookUp stops at the first lookup that fails, or takes longer than the limit.
func (r *recorder) lookUp(ctx context.Context, lookups []leaseLookup, limit time.Duration) error {
	return wait.Each(ctx, parallelLookups, lookups, func(ctx context.Context, l leaseLookup) error {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		lease, err := r.leases.LeaseTimeToLive(ctx, &etcdserverpb.LeaseTimeToLiveRequest{ID: l.id})
		if err != nil {
			return err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if lease.GrantedTTL > 0 {
			l.batch.leases[l.id] = lease.GrantedTTL
		} else if l.batch.leases[l.id] == segment.TTLUnknown {
			l.batch.leases[l.id] = segment.TTLGone
		}
		return nil
	})
}

// leasesOf returns a closed batch's leases. It waits for their TTLs for as long as etcd
// answers. If etcd is silent for too long the changes matter more, and whole is false.
func (r *recorder) leasesOf(ctx context.Context, b *batch, patience time.Duration) (leases map[int64]int64, whole bool, err error) {
	unknown, answered := r.unknownLeases(b), time.Now()
	for len(unknown) > 0 {
		failure := r.lookUp(ctx, unknown, patience)
		if ctx.Err() != nil {
			return nil, false, ctx.Err()
		}
		left := r.unknownLeases(b)
		if len(left) < len(unknown) {
			unknown, answered = left, time.Now()
			continue
		}
		if time.Since(answered) >= patience {
			klog.FromContext(ctx).Error(failure, "Storing changes without the TTLs of their leases, which the next snapshot will have", "leases", len(left))
			break
		}
		_ = wait.For(ctx, leasePause) // The next round sees the context end.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(b.leases), len(unknown) == 0, nil
}

// unknownLeases takes a batch's lookups over from keepLookingUp.
func (r *recorder) unknownLeases(b *batch) (unknown []leaseLookup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lookups = slices.DeleteFunc(r.lookups, func(l leaseLookup) bool { return l.batch == b })
	for id, ttl := range b.leases {
		if ttl == segment.TTLUnknown {
			unknown = append(unknown, leaseLookup{b, id})
		}
	}
	return unknown
}
