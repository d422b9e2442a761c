package mirror

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const (
	// maxRetryPause is how soon a copy that is back is noticed, and refusedPause one that was refused.
	maxRetryPause = 8 * time.Second
	refusedPause  = time.Minute
	// maxQueue bounds the segments that wait. A comparison finds those beyond it.
	maxQueue = 4096
	forever  = 24 * time.Hour
)

// follower keeps one copy for the length of one duty, in two lanes, so that the change log never
// waits for a large file. keepUp copies each new segment and setting. keepComparing lists both
// stores, at the start and after each snapshot, and copies the rest.
type follower struct {
	pair
	keep                 Retention
	wakeLog, wakeCompare wait.Signal
	// recording is held while the records are copied, so that an older spec never overtakes a newer.
	recording sync.Mutex
	// Only keepComparing touches these.
	sourceReports bool
	pruneAfter    time.Time

	mu sync.Mutex
	// admitted is true while the copy is known to be ours.
	admitted bool
	// Each is when such work was asked for, and zero if none is owed. Comparing lasts until
	// the copy has the newest snapshots.
	comparison, comparing, records, recordsUnderWay time.Time
	// queue is the segments to copy, and recent those stored since the last comparison began.
	queue, recent []item
	reach         map[model.Token]int64
	backlog       int
	// logError and compareError are the lanes' present failures.
	logError, compareError string
}

func newFollower(p pair, keep Retention, behindSince time.Time) *follower {
	return &follower{pair: p, keep: keep, wakeLog: wait.NewSignal(), wakeCompare: wait.NewSignal(), comparison: behindSince}
}

func (f *follower) locked(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *follower) status() model.CopyStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := model.CopyStatus{Backlog: f.backlog, Error: cmp.Or(f.compareError, f.logError)}
	s.BehindSince = earliest(f.comparison, f.comparing, f.records, f.recordsUnderWay)
	for _, it := range f.queue {
		if len(it.files) > 0 {
			s.BehindSince = earliest(s.BehindSince, it.time)
		}
	}
	return s
}

// earliest passes over zero times.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

func (f *follower) stored(key string) {
	segment, isSegment := catalog.ParseSegment(key)
	switch {
	case isSegment:
		it := segmentItem(segment, store.Object{Key: key, Size: unknownSize})
		f.locked(func() {
			if len(f.queue) >= maxQueue {
				f.askToCompare(it.time)
				return
			}
			f.queue = append(f.queue, it)
			if !f.comparing.IsZero() && len(f.recent) < maxQueue {
				f.recent = append(f.recent, it)
			}
		})
		f.wakeLog.Send()
	case backup.IsRecipientsKey(key):
		f.recordsChanged()
	case catalog.IsMetaKey(key), catalog.IsKeepKey(key):
		f.locked(func() { f.askToCompare(time.Now()) })
	}
}

func (f *follower) recordsChanged() {
	f.locked(func() { f.records = cmp.Or(f.records, time.Now()) })
	f.wakeLog.Send()
}

// askToCompare is called with f.mu held.
func (f *follower) askToCompare(since time.Time) {
	f.comparison = earliest(f.comparison, since)
	f.wakeCompare.Send()
}

// keepUp runs the lane of the change log.
func (f *follower) keepUp(ctx context.Context) {
	t := newTransfer(f.pair, streamMemory)
	t.sparesDisk = true
	f.repeat(ctx, f.wakeLog, &f.logError, func() (bool, error) {
		if worked, err := f.copyChangedRecords(ctx); worked {
			return true, err
		}
		it, found := f.nextSegment()
		if !found {
			return false, nil
		}
		err := t.copy(ctx, it)
		if err != nil && !errors.Is(err, errGone) {
			return true, err
		}
		f.locked(func() {
			f.queue = slices.DeleteFunc(f.queue, func(o item) bool { return o.token == it.token && o.after == it.after && o.last == it.last })
			if err == nil && it.after <= f.reach[it.token] {
				f.reach[it.token] = max(f.reach[it.token], it.last)
			}
		})
		return true, nil
	})
}

// nextSegment is one that goes on from what the copy can restore, so that its log never has a gap at the end.
func (f *follower) nextSegment() (item, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.admitted || len(f.queue) == 0 {
		return item{}, false
	}
	if i := slices.IndexFunc(f.queue, func(it item) bool { return it.after <= f.reach[it.token] }); i >= 0 {
		return f.queue[i], true
	}
	if f.comparing.IsZero() { // Another manager has written what comes between.
		f.askToCompare(time.Now())
	}
	return item{}, false
}

func (f *follower) copyChangedRecords(ctx context.Context) (worked bool, err error) {
	f.locked(func() {
		if f.admitted {
			f.recordsUnderWay, f.records = earliest(f.recordsUnderWay, f.records), time.Time{}
			worked = !f.recordsUnderWay.IsZero()
		}
	})
	if !worked {
		return false, nil
	}
	if err = f.checkUnused(ctx); err == nil {
		_, err = f.syncRecords(ctx)
	}
	if err == nil {
		f.locked(func() { f.recordsUnderWay = time.Time{} })
	}
	return true, err
}

// syncRecords returns the source's last generation.
func (f *follower) syncRecords(ctx context.Context) (*model.Generation, error) {
	f.recording.Lock()
	defer f.recording.Unlock()
	from, to, err := f.checkOwner(ctx)
	if err == nil {
		_, err = f.copyRecords(ctx, from, to)
	}
	return from.Latest, err
}

// repeat runs a lane. Work reports whether it found anything to do.
func (f *follower) repeat(ctx context.Context, wake wait.Signal, failure *string, work func() (bool, error)) {
	retry := wait.Backoff{Min: 250 * time.Millisecond}
	for ctx.Err() == nil {
		worked := true
		err := wait.Contain(func() (err error) { worked, err = work(); return err })
		if ctx.Err() != nil {
			return
		}
		f.setFailure(ctx, failure, err)
		if retry.Max = maxRetryPause; backup.IsRefusal(err) || errors.As(err, new(backlogError)) {
			retry.Max = refusedPause
		}
		switch { // The loop's condition sees the context end.
		case err != nil:
			_ = wait.For(ctx, retry.Next())
		case worked:
			retry.Reset()
		default:
			_ = wake.For(ctx, forever)
		}
	}
}

// setFailure logs when the copy starts or ceases to fail.
func (f *follower) setFailure(ctx context.Context, failure *string, err error) {
	var failed, fails bool
	f.locked(func() {
		failed, *failure = f.logError+f.compareError != "", ""
		if err != nil && !errors.Is(err, errNoReport) {
			*failure, _, _ = strings.Cut(err.Error(), "\ngoroutine ") // A panic's stack is for the log.
		}
		if backup.IsRefusal(err) {
			f.admitted = false
			f.askToCompare(time.Now())
		}
		fails = f.logError+f.compareError != ""
	})
	switch {
	case fails && !failed:
		klog.FromContext(ctx).Error(err, "A copy of the store is failing; the backups are not affected")
	case failed && !fails && err == nil:
		klog.FromContext(ctx).Info("The copy of the store works again")
	}
}
