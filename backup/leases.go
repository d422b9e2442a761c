package backup

import (
	"context"
	"maps"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"etcd-manager/backup/internal/segment"
	"etcd-manager/internal/wait"
)

const (
	// leasePause gathers lookups, and is far below the shortest TTL that etcd grants.
	leasePause = 100 * time.Millisecond
	// leaseLimit is how long unanswered lookups may hold a segment up.
	leaseLimit = 500 * time.Millisecond
)

// leaseLookup is a lease that a batch uses. Watches say nothing of leases, so their
// TTLs are asked for: soon, while a short one still exists.
type leaseLookup struct {
	batch *batch
	id    int64
}

func (r *recorder) keepLookingUp(ctx context.Context) {
	for r.newLease.For(ctx, time.Hour) == nil {
		r.mu.Lock()
		lookups := r.lookups
		r.lookups = nil
		r.mu.Unlock()
		r.lookUp(ctx, lookups, 10*leaseLimit)
		_ = wait.For(ctx, leasePause) // The loop's condition sees the context end.
	}
}

func (r *recorder) lookUp(ctx context.Context, lookups []leaseLookup, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(parallelCalls)
	for _, l := range lookups {
		group.Go(func() error {
			lease, err := r.client.TimeToLive(ctx, clientv3.LeaseID(l.id))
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
	_ = group.Wait() // A TTL may stay unknown: the changes matter more.
}

// leasesOf returns a closed batch's leases, after a last try for the unknown ones.
func (r *recorder) leasesOf(ctx context.Context, b *batch) map[int64]int64 {
	var unknown []leaseLookup
	r.mu.Lock()
	r.lookups = slices.DeleteFunc(r.lookups, func(l leaseLookup) bool { return l.batch == b })
	for id, ttl := range b.leases {
		if ttl == segment.TTLUnknown {
			unknown = append(unknown, leaseLookup{b, id})
		}
	}
	r.mu.Unlock()
	r.lookUp(ctx, unknown, leaseLimit)
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(b.leases)
}
