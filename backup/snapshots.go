package backup

import (
	"context"
	"io"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

func (k *Keeper) keepSnapshots(ctx context.Context, d Duty) {
	retry := k.backoff()
	for {
		pause, err := k.snapshotIfDue(ctx, d)
		if err != nil {
			err = wait.For(ctx, retry.Next())
		} else {
			retry.Reset()
			err = k.wakeSnapshots.For(ctx, pause)
		}
		if err != nil {
			return
		}
	}
}

// Recheck has a running Keeper look now whether the store still holds its newest
// snapshot, and take another if not.
func (k *Keeper) Recheck() { k.wakeSnapshots.Send() }

// snapshotIfDue returns how long it need not be called again.
func (k *Keeper) snapshotIfDue(ctx context.Context, d Duty) (time.Duration, error) {
	var newest catalog.Snapshot
	var wanted bool
	k.locked(func() { newest, wanted = k.newest, k.wanted })
	// After a downgrade, the cluster could not be restored from its newest snapshot.
	if running := d.Spec().EtcdVersion; !running.IsZero() && running.CompareMinor(newest.Version) < 0 {
		wanted = true
	}
	// A snapshot from a clock that ran far ahead must not hold the next one up.
	if left := k.opts.Interval - time.Since(newest.Time).Abs(); !wanted && newest.Token == d.Token && left > 0 {
		var c *catalog.Catalog
		if err := k.attempt(ctx, opSnapshot, func() (err error) { c, err = k.repo.snapshots(ctx, newest.Name+"/"); return err }); err != nil {
			return 0, err
		}
		if len(c.Snapshots) > 0 {
			k.setFailure(ctx, opSnapshot, nil)
			return min(left, lookInterval), nil
		}
	}
	_, err := k.snapshot(ctx, d)
	return k.opts.Interval, err
}

// Snapshot takes one now, and returns its name. It needs no quorum, and is safe
// beside Run.
func (k *Keeper) Snapshot(ctx context.Context, d Duty) (name string, err error) {
	if err := k.attempt(ctx, opSnapshot, func() (err error) { d.Token, err = k.knownHistory(ctx, d); return err }); err != nil {
		return "", err
	}
	return k.snapshot(ctx, d)
}

// snapshot files one under d.Token, which names a history.
func (k *Keeper) snapshot(ctx context.Context, d Duty) (name string, err error) {
	select {
	case k.turn <- struct{}{}:
		defer func() { <-k.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	defer releaseMemory()
	k.locked(func() { k.writing = time.Now() })
	defer k.locked(func() { k.writing = time.Time{} })
	var s catalog.Snapshot
	err = k.attempt(ctx, opSnapshot, func() (err error) {
		if err := d.Token.Validate(); err != nil {
			return err
		}
		s, err = k.repo.write(ctx, source{token: d.Token, spec: d.Spec(), open: d.openSnapshot, room: k.room()})
		return err
	})
	if err != nil {
		// The failure stays in the status until one succeeds, so Run tries again.
		if ctx.Err() == nil {
			k.askForSnapshot()
		}
		return "", err
	}
	k.locked(func() {
		if k.newest.Token != s.Token || k.log == nil {
			k.from = s.Time
		}
		k.newest, k.wanted, k.writing, k.to = s, false, time.Time{}, s.Time
	})
	k.succeeded(ctx, opSnapshot)
	k.wakeSnapshots.Send()
	k.wakeLog.Send()
	k.wakePrune.Send()
	klog.FromContext(ctx).Info("Took a backup", "name", s.Name, "revision", s.Revision, "bytes", s.Size)
	return s.Name, nil
}

// releaseMemory gives a snapshot's buffers back. An idle daemon allocates so little
// that the runtime would hold them for minutes. Pooled ones go at the second collection.
func releaseMemory() {
	runtime.GC()
	debug.FreeOSMemory()
}

func (d Duty) openSnapshot(ctx context.Context, s *catalog.Snapshot) (io.ReadCloser, error) {
	status, err := d.status(ctx)
	if err != nil {
		return nil, err
	}
	// This returns with the first bytes, so the time is not before any change in them.
	stream, err := d.Client.SnapshotWithVersion(ctx)
	if err != nil {
		return nil, err
	}
	s.Revision, s.Time = max(status.Header.Revision, 1), time.Now().UTC()
	release, _, _ := strings.Cut(status.Version, "-")
	s.Version, _ = model.ParseVersion(release) // A backup that names no version is still a backup.
	return stream.Snapshot, nil
}
