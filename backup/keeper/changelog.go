package keeper

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// opWatch holds the failure to read changes from etcd, apart from that to store them.
const opWatch Operation = "watch"

// keepLog writes the change log after a revision; or, given zero, after the history's
// first snapshot. It returns what the store still lacks when the context ends.
func (k *Keeper) keepLog(ctx context.Context, s *session, position int64) *recorder {
	if position == 0 {
		first, err := k.awaitSnapshot(ctx, s.history, 0)
		if err != nil {
			return nil
		}
		position = first.Revision
	}
	log := newRecorder(s, position)
	k.locked(func() { k.log, k.stored = log, position })
	var jobs sync.WaitGroup
	jobs.Go(func() { wait.KeepRunning(ctx, func(ctx context.Context) { k.keepRecording(ctx, s.history, log) }) })
	jobs.Go(func() { wait.KeepRunning(ctx, log.keepLookingUp) })
	wait.KeepRunning(ctx, func(ctx context.Context) { k.keepFlushing(ctx, log) })
	jobs.Wait()
	return log
}

// finishLog stores what was recorded of an etcd that has ended, which may be the only
// copy. Once the duty has ended too, it makes one short attempt.
func (k *Keeper) finishLog(ctx context.Context, log *recorder) {
	if ctx.Err() == nil && k.flushUntilStored(ctx, log) == nil {
		return
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalFlushLimit)
	defer cancel()
	if err := wait.Contain(func() error { return k.flush(last, log, lastLeasePatience) }); err != nil {
		klog.FromContext(ctx).Info("Leaving the end of the change log to the next manager", "err", err)
	}
}

// awaitSnapshot waits for the generation to have a snapshot beyond a revision.
func (k *Keeper) awaitSnapshot(ctx context.Context, token model.Token, after int64) (catalog.Snapshot, error) {
	for retry := k.backoff(); ; {
		var s catalog.Snapshot
		var asked bool
		k.locked(func() { s, asked = k.newest, k.wanted > k.served })
		if s.Token == token && s.Revision > after {
			return s, nil
		}
		if s.Token == token && !asked { // Else one is already under way.
			k.askForSnapshot()
			if err := wait.For(ctx, retry.Next()); err != nil {
				return s, err
			}
		}
		if err := k.wakeLog.For(ctx, lookInterval); err != nil {
			return s, err
		}
	}
}

func (k *Keeper) askForSnapshot() {
	k.locked(func() { k.wanted++ })
	k.wakeSnapshots.Send()
}

func (k *Keeper) keepRecording(ctx context.Context, token model.Token, log *recorder) {
	retry := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for failures := 0; ctx.Err() == nil; {
		began := time.Now()
		switch err := wait.Contain(func() error { return log.follow(ctx) }); {
		case errors.Is(err, errFull):
			for !log.hasRoom() && log.drained.For(ctx, time.Hour) == nil {
			}
		case errors.Is(err, errGap):
			klog.FromContext(ctx).Info("etcd has compacted changes that the log lacks; going on from a newer snapshot", "after", log.at())
			if s, err := k.awaitSnapshot(ctx, token, log.at()); err == nil {
				log.skipTo(s.Revision)
				k.locked(func() { k.from, k.gapEnd = s.Time, s.Revision })
			}
		case ctx.Err() == nil:
			if time.Since(began) > retry.Max {
				failures = 0
				retry.Reset()
			}
			failures++
			if failures >= 8 {
				k.setFailure(ctx, opWatch, fmt.Errorf("reading changes from etcd: %w", err))
			}
			_ = wait.For(ctx, retry.Next())
		}
	}
}

func (k *Keeper) keepFlushing(ctx context.Context, log *recorder) {
	// Counting from the start of a flush keeps a slow store from widening what can be lost.
	for began := time.Now(); log.ready.For(ctx, k.opts.LogInterval-time.Since(began)) == nil; {
		began = time.Now()
		if log.current.Load() {
			if log.pendingSince().IsZero() { // The store has every change that etcd has made.
				k.locked(func() { k.to = began.UTC() })
			}
			k.setFailure(ctx, opWatch, nil)
		}
		if k.flushUntilStored(ctx, log) != nil {
			return
		}
	}
}

// flushUntilStored fails only when the context ends.
func (k *Keeper) flushUntilStored(ctx context.Context, log *recorder) error {
	retry := wait.Backoff{Min: min(k.opts.LogInterval, 250*time.Millisecond), Max: max(k.opts.LogInterval, 5*time.Second)}
	for k.attempt(ctx, opLog, func() error { return k.flush(ctx, log, leasePatience) }) != nil {
		if err := wait.For(ctx, retry.Next()); err != nil {
			return err
		}
	}
	return nil
}

// flush stores what has been recorded so far, in order.
func (k *Keeper) flush(ctx context.Context, log *recorder, patience time.Duration) error {
	upTo, s := log.at(), log.session
	for b := log.oldest(upTo); b != nil; b = log.oldest(upTo) {
		if room := k.room(); room != nil {
			if err := room(); err != nil {
				return err
			}
		}
		leases, whole, err := log.leasesOf(ctx, b, patience)
		if err != nil {
			return err
		}
		if log.trail == nil || log.trail.Revision != b.Last { // Else this is a second attempt.
			log.trail = s.extend(ctx, log.trail, b)
		}
		n := backup.Note{Fingerprint: log.trail.Fingerprint(s.secret)}
		var to backup.Recipients
		k.locked(func() {
			if !whole {
				k.lacksTTLs = b.Last
			}
			n.LacksTTLs, to = k.lacksTTLs > k.newest.Revision, k.recipients
		})
		stored := catalog.Segment{Token: s.history, First: b.First, Last: b.Last, FirstTime: b.FirstTime, LastTime: b.LastTime}
		if err := k.repo.PutSegment(ctx, stored, to, &b.Builder, leases, n); err != nil {
			return err
		}
		if !whole {
			k.askForSnapshot()
		}
		log.dropOldest()
		k.locked(func() {
			k.stored = b.Last
			if b.LastTime.After(k.to) {
				k.to = b.LastTime.UTC()
			}
		})
		k.succeeded(ctx, opLog)
	}
	return nil
}
