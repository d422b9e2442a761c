package keeper

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

// After a refusal, pruning rests for so many intervals, and at most so long. Locks last for days.
const (
	refusedIntervals = 24
	refusedRest      = 6 * time.Hour
)

// keepPruning prunes at the start, after each snapshot, and each interval without one.
func (k *Keeper) keepPruning(ctx context.Context, s *session) {
	retry := wait.Backoff{Min: min(k.opts.Interval, maxRetryPause), Max: time.Hour}
	for ctx.Err() == nil {
		if k.opts.KeepAll != nil && k.opts.KeepAll(ctx) {
			_ = k.wakePrune.For(ctx, k.opts.Interval)
			continue
		}
		var refusal error
		if k.attempt(ctx, opPrune, func() (err error) { refusal, err = k.prune(ctx, s.Token, s.history); return err }) != nil {
			_ = wait.For(ctx, retry.Next())
			continue
		}
		retry.Reset()
		k.succeeded(ctx, opPrune)
		if k.noteRefusal(ctx, refusal); refusal != nil {
			_ = wait.For(ctx, min(refusedIntervals*k.opts.Interval, refusedRest))
			continue
		}
		_ = k.wakePrune.For(ctx, k.opts.Interval*3/2)
	}
}

func (k *Keeper) noteRefusal(ctx context.Context, refusal error) {
	var before, now string
	if errors.Is(refusal, store.ErrLocked) {
		now = "they are locked, and are pruned once the lock ends"
	} else if refusal != nil {
		now = "the key may not delete them, so only a lifecycle rule does"
	}
	k.locked(func() { before, k.unpruned = k.unpruned, now })
	if now != "" && now != before {
		klog.FromContext(ctx).Info("The store keeps expired backups: "+now, "answer", refusal)
	}
}

// prune returns apart the refusal by which the store keeps something, since that is no failure.
func (k *Keeper) prune(ctx context.Context, generation, token model.Token) (refusal, err error) {
	policy := catalog.Policy{Hourly: k.opts.HourlyRetention, Daily: k.opts.DailyRetention, Log: k.opts.LogRetention, Current: token}
	var stored int64
	k.locked(func() { policy.Verified, stored = k.drill.Backup, k.stored })
	c, err := k.repo.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	k.noteDamage(ctx, c)
	// Until this generation has a backup, older ones may be all there is to go back to.
	var plan catalog.Plan
	_, begun := c.NewestOf(token)
	if begun {
		// The store's clock is a second opinion, and the one that keeps more wins.
		now := time.Now()
		if !c.Touched.IsZero() && c.Touched.Before(now) {
			now = c.Touched
		}
		plan = c.Retain(policy, now)
	}
	if refusal = k.repo.Remove(ctx, plan); refusal != nil && !store.Refused(refusal) {
		return nil, refusal
	}
	if refusal == nil && len(plan.Snapshots)+len(plan.Segments) > 0 {
		klog.FromContext(ctx).V(1).Info("Pruned backups", "snapshots", len(plan.Snapshots), "segments", len(plan.Segments))
	}
	if c.FreesFiles(plan) {
		if err := k.removeUnusedFiles(ctx); err != nil {
			return nil, err
		}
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
	if err := k.removeLeftovers(ctx, c.Leftovers); !store.Refused(err) {
		return refusal, err
	} else if begun { // Else there is more to do after the first backup.
		refusal = cmp.Or(refusal, err)
	}
	return refusal, nil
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
