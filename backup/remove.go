package backup

import (
	"context"
	"fmt"
	"time"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/wait"
)

// Remove deletes what retention gives up. Segments go first, so that none is left
// without the snapshot that it needs.
func (r *Repository) Remove(ctx context.Context, plan catalog.Plan) error {
	err := wait.Each(ctx, parallelCalls, plan.Segments, func(ctx context.Context, s catalog.Segment) error { return r.delete(ctx, s.Key()) })
	if err != nil {
		return err
	}
	return wait.Each(ctx, parallelCalls, plan.Snapshots, r.remove)
}

// remove deletes the metadata first, and last the file that marks the rest as ours
// to finish. Any other file in the folder stays.
func (r *Repository) remove(ctx context.Context, s catalog.Snapshot) error {
	mark := s.FactsKey()
	if s.Foreign() {
		mark = s.PendingKey()
		if err := r.markPending(ctx, s); err != nil {
			return err
		}
	}
	if !s.Order.Equal(s.Time) {
		return r.delete(ctx, s.MetaKey(), s.DataKey(), s.OrderKey(), mark)
	}
	return r.delete(ctx, s.MetaKey(), s.DataKey(), mark)
}

// RemoveLeftovers deletes unfinished backups and uploads that nothing has touched since a time.
func (r *Repository) RemoveLeftovers(ctx context.Context, leftovers []catalog.Leftover, before time.Time) error {
	err := wait.Each(ctx, parallelCalls, leftovers, func(ctx context.Context, l catalog.Leftover) error {
		if named, _ := catalog.ParseName(l.Name); named.After(before) || l.Touched.After(before) {
			return nil
		}
		return r.delete(ctx, l.Keys...)
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, listLimit)
	defer cancel()
	if err := r.store.Sweep(ctx, before); err != nil {
		return fmt.Errorf("removing interrupted uploads: %w", err)
	}
	return nil
}
