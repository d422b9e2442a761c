package backup

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// keepPruning prunes at the start, after each snapshot, and each interval without one.
func (k *Keeper) keepPruning(ctx context.Context, s *session) {
	retry := wait.Backoff{Min: min(k.opts.Interval, maxRetryPause), Max: time.Hour}
	for ctx.Err() == nil {
		if k.opts.KeepAll != nil && k.opts.KeepAll(ctx) {
			_ = k.wakePrune.For(ctx, k.opts.Interval)
			continue
		}
		if k.attempt(ctx, opPrune, func() error { return k.prune(ctx, s.Token, s.history) }) != nil {
			_ = wait.For(ctx, retry.Next())
			continue
		}
		retry.Reset()
		k.succeeded(ctx, opPrune)
		_ = k.wakePrune.For(ctx, k.opts.Interval*3/2)
	}
}

func (k *Keeper) prune(ctx context.Context, generation, token model.Token) error {
	policy := catalog.Policy{Hourly: k.opts.HourlyRetention, Daily: k.opts.DailyRetention, Log: k.opts.LogRetention, Current: token}
	var stored int64
	k.locked(func() { policy.Verified, stored = k.drill.Backup, k.stored })
	c, err := k.repo.catalog(ctx)
	if err != nil {
		return err
	}
	// Until this generation has a backup, older ones may be all there is to go back to.
	var plan catalog.Plan
	if _, ok := c.NewestOf(token); ok {
		// The store's clock is a second opinion, and the one that keeps more wins.
		now := time.Now()
		if !c.Touched.IsZero() && c.Touched.Before(now) {
			now = c.Touched
		}
		plan = c.Retain(policy, now)
	}
	// Segments go first, so that none is left without the snapshot that it needs.
	if err := each(ctx, plan.Segments, func(s catalog.Segment) error { return k.repo.delete(ctx, s.Key()) }); err != nil {
		return err
	}
	if err := each(ctx, plan.Snapshots, func(s catalog.Snapshot) error { return k.repo.remove(ctx, s) }); err != nil {
		return err
	}
	if len(plan.Snapshots)+len(plan.Segments) > 0 {
		klog.FromContext(ctx).V(1).Info("Pruned backups", "snapshots", len(plan.Snapshots), "segments", len(plan.Segments))
	}
	left := c.Without(plan)
	if left.History(generation) == token { // Else the history has just begun.
		k.noteFork(left, generation)
	}
	k.locked(func() {
		if from := left.SpanStart(token, max(stored, k.gapEnd)); k.opts.LogInterval > 0 && !from.IsZero() {
			k.from = from
		}
	})
	return k.removeLeftovers(ctx, c.Leftovers)
}

// removeLeftovers clears away what killed writers of ours left. Another manager or
// an import may still be writing, so only what has long been still is touched.
func (k *Keeper) removeLeftovers(ctx context.Context, leftovers []catalog.Leftover) error {
	before := time.Now().Add(-min(max(4*k.opts.Interval, 5*time.Second), time.Hour))
	var writing time.Time
	if k.locked(func() { writing = k.writing }); !writing.IsZero() && writing.Add(-time.Minute).Before(before) {
		before = writing.Add(-time.Minute) // The store's clock may be behind ours.
	}
	err := each(ctx, leftovers, func(l catalog.Leftover) error {
		if named, _ := catalog.ParseName(l.Name); named.After(before) || l.Touched.After(before) {
			return nil
		}
		return k.repo.delete(ctx, l.Keys...)
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, listLimit)
	defer cancel()
	if err := k.repo.store.Sweep(ctx, before); err != nil {
		return fmt.Errorf("removing interrupted uploads: %w", err)
	}
	return nil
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

// each runs f on a few items at a time, and starts no more after a failure.
func each[T any](ctx context.Context, items []T, f func(T) error) error {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	for _, item := range items {
		if failed.Err() != nil {
			break
		}
		group.Go(func() error { return wait.Contain(func() error { return f(item) }) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
