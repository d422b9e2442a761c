package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const (
	backlogParallel = 4
	// settleTime outlasts the last write of the manager that took the backups before.
	settleTime = 5 * time.Second
	// leftoverAge is how long an unfinished backup in a copy is left for its writer.
	leftoverAge = time.Hour
	// lockedPause is how long pruning rests once a lock or the key has kept something.
	lockedPause = 6 * time.Hour
)

// errNoReport holds the copying back for the moments in which the store itself could pass for a copy.
var errNoReport = errors.New("the store has no status yet")

// backlogError is a failure that leaves the copy with the newest state.
type backlogError struct{ error }

func (e backlogError) Unwrap() error { return e.error }

// settle asks for one more comparison, soon after the duty has begun.
func (f *follower) settle(ctx context.Context) {
	if wait.For(ctx, settleTime) == nil {
		f.locked(func() { f.askToCompare(time.Now()) })
	}
}

// keepComparing runs the lane of everything but the newest segments.
func (f *follower) keepComparing(ctx context.Context) {
	t := newTransfer(f.pair, streamMemory)
	t.sparesDisk = true
	var unfinished bool
	f.repeat(ctx, f.wakeCompare, &f.compareError, func() (wanted bool, err error) {
		f.locked(func() {
			if wanted = unfinished || !f.comparison.IsZero(); wanted {
				f.comparing, f.comparison, f.recent = cmp.Or(earliest(f.comparing, f.comparison), time.Now()), time.Time{}, nil
			}
		})
		if !wanted {
			return false, nil
		}
		unfinished = true
		if err = f.compare(ctx, t); err == nil {
			unfinished = false
		}
		return true, err
	})
}

func (f *follower) compare(ctx context.Context, t *transfer) error {
	p, err := f.plan(ctx)
	if err != nil {
		return err
	}
	f.locked(func() {
		f.admitted, f.reach, f.queue, f.backlog = true, p.reach, append(p.tail, f.recent...), len(p.backlog)
	})
	f.wakeLog.Send()
	for _, it := range slices.Concat(p.sets, p.heads) {
		if err := t.copy(ctx, it); err != nil {
			return err
		}
		f.locked(func() { f.reach[it.token] = max(f.reach[it.token], it.last) })
	}
	f.locked(func() { f.comparing, f.recent = time.Time{}, nil })
	f.wakeLog.Send()

	// A newer snapshot comes before the backlog, which the next comparison finds again.
	undisturbed := func() (ok bool) { f.locked(func() { ok = f.comparison.IsZero() }); return ok }
	left := len(p.backlog)
	err = t.copyEach(ctx, backlogParallel, p.backlog, undisturbed, func(_ item, err error) {
		if err == nil {
			left--
		}
		if err == nil || errors.Is(err, errGone) {
			f.locked(func() { f.backlog-- })
		}
	})
	if err == nil && left == 0 { // Else the copy lacks something that retention has counted on.
		err = f.prune(ctx, p)
	}
	if err != nil {
		return backlogError{err}
	}
	return nil
}

// plan asks the copy first, so that one that is away costs the store no request.
func (f *follower) plan(ctx context.Context) (p plan, err error) {
	if err := f.checkPlace(ctx); err != nil {
		return p, err
	}
	if !f.sourceReports {
		if reports, err := f.from.control.Reported(ctx); !reports {
			return p, cmp.Or(err, errNoReport)
		}
		f.sourceReports = true
		return f.plan(ctx) // Only now does a lack of reports show that the copy is another place.
	}
	latest, err := f.syncRecords(ctx)
	if err != nil {
		return p, err
	}
	from, to, err := f.list(ctx)
	if err != nil {
		return p, err
	}
	return makePlan(from, to, latest, &f.keep, time.Now()), nil
}

// prune takes a lock, or a key that may not delete, for the operator's wish.
func (f *follower) prune(ctx context.Context, p plan) error {
	if time.Now().Before(f.pruneAfter) {
		return nil
	}
	err := f.checkUnused(ctx)
	if err != nil {
		return err
	}
	if err = f.to.backups.Remove(ctx, p.expired); err == nil {
		err = f.to.backups.RemoveLeftovers(ctx, p.leftovers, time.Now().Add(-leftoverAge))
	}
	if err == nil && p.freesSets {
		err = f.to.backups.RemoveUnusedFiles(ctx)
	}
	if store.Refused(err) {
		klog.FromContext(ctx).V(1).Info("The copy keeps what has expired", "reason", err)
		f.pruneAfter = time.Now().Add(lockedPause)
	} else if err != nil {
		return fmt.Errorf("pruning: %w", err)
	}
	return nil
}
