package keeper

import (
	"context"
	"time"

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
	c, err := k.repo.Catalog(ctx)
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
	if err := k.repo.Remove(ctx, plan); err != nil {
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
	k.locked(func() { writing = k.writing })
	if !writing.IsZero() && writing.Add(-time.Minute).Before(before) {
		before = writing.Add(-time.Minute) // The store's clock may be behind ours.
	}
	return k.repo.RemoveLeftovers(ctx, leftovers, before)
}
