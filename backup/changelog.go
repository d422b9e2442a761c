package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// opWatch holds the failure to read changes from etcd, apart from that to store them.
const opWatch Operation = "watch"

// keepLog writes the change log after a revision; or, given zero, after the
// generation's first snapshot.
func (k *Keeper) keepLog(ctx context.Context, d Duty, position int64) {
	if position == 0 {
		s, err := k.awaitSnapshot(ctx, d.Token, 0)
		if err != nil {
			return
		}
		position = s.Revision
	}
	log := newRecorder(d, position)
	k.locked(func() { k.log, k.stored = log, position })
	var jobs sync.WaitGroup
	jobs.Go(func() { k.keepRecording(ctx, d.Token, log) })
	jobs.Go(func() { log.keepLookingUp(ctx) })
	k.keepFlushing(ctx, d.Token, log)
	jobs.Wait()

	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWords)
	defer cancel()
	if err := safely(func() error { return k.flush(last, d.Token, log) }); err != nil {
		klog.FromContext(ctx).Info("Leaving the end of the change log to the next manager", "err", err)
	}
}

// awaitSnapshot waits for the generation to have a snapshot beyond a revision.
func (k *Keeper) awaitSnapshot(ctx context.Context, token model.Token, after int64) (catalog.Snapshot, error) {
	for retry := k.backoff(); ; {
		var s catalog.Snapshot
		k.locked(func() { s = k.newest })
		if s.Token == token && s.Revision > after {
			return s, nil
		}
		if s.Token == token { // Else one is already under way.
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
	k.locked(func() { k.wanted = true })
	k.wakeSnapshots.Send()
}

func (k *Keeper) keepRecording(ctx context.Context, token model.Token, log *recorder) {
	retry := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for failures := 0; ctx.Err() == nil; {
		began := time.Now()
		switch err := safely(func() error { return log.follow(ctx) }); {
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
			if failures++; failures >= 8 { // A restart of etcd is no failure of the log.
				k.setFailure(ctx, opWatch, fmt.Errorf("reading changes from etcd: %w", err))
			}
			_ = wait.For(ctx, retry.Next())
		}
	}
}

func (k *Keeper) keepFlushing(ctx context.Context, token model.Token, log *recorder) {
	retry := wait.Backoff{Min: min(k.opts.LogInterval, 250*time.Millisecond), Max: max(k.opts.LogInterval, 5*time.Second)}
	// Counting from the start of a flush keeps a slow store from widening what can be lost.
	for began := time.Now(); log.ready.For(ctx, k.opts.LogInterval-time.Since(began)) == nil; {
		began = time.Now()
		if log.idle() {
			k.locked(func() { k.to = began.UTC() })
		}
		if log.following() {
			k.setFailure(ctx, opWatch, nil)
		}
		for retry.Reset(); k.attempt(ctx, opLog, func() error { return k.flush(ctx, token, log) }) != nil; {
			if wait.For(ctx, retry.Next()) != nil {
				return
			}
		}
	}
}

// flush stores what has been recorded so far, in order.
func (k *Keeper) flush(ctx context.Context, token model.Token, log *recorder) error {
	upTo := log.at()
	for b := log.oldest(upTo); b != nil; b = log.oldest(upTo) {
		if room := k.room(); room != nil {
			if err := room(); err != nil {
				return err
			}
		}
		if err := k.repo.putSegment(ctx, token, b, log.leasesOf(ctx, b)); err != nil {
			return err
		}
		log.dropOldest()
		k.locked(func() {
			if k.stored = b.Last; b.LastTime.After(k.to) {
				k.to = b.LastTime.UTC()
			}
		})
		k.succeeded(ctx, opLog)
	}
	return nil
}

func (r *Repository) putSegment(ctx context.Context, token model.Token, b *batch, leases map[int64]int64) error {
	var data bytes.Buffer
	sealed, err := r.encrypt(&data)
	if err != nil {
		return err
	}
	if err := cmp.Or(b.Encode(sealed, token, leases), sealed.Close()); err != nil {
		return err
	}
	s := catalog.Segment{Token: token, First: b.First, Last: b.Last, FirstTime: b.FirstTime, LastTime: b.LastTime, Encrypted: r.encrypts()}
	return r.put(ctx, s.Key(), &data)
}
