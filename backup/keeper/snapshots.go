package keeper

import (
	"context"
	"errors"
	"io"
	"strings"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

func (k *Keeper) keepSnapshots(ctx context.Context, s *session) {
	retry := k.backoff()
	for {
		pause, err := k.snapshotIfDue(ctx, s)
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
func (k *Keeper) snapshotIfDue(ctx context.Context, s *session) (time.Duration, error) {
	var newest catalog.Snapshot
	var wanted bool
	k.locked(func() { newest, wanted = k.newest, k.wanted > k.served })
	// After a downgrade, the cluster could not be restored from its newest snapshot.
	if running := s.Spec().EtcdVersion; !running.IsZero() && running.CompareMinor(newest.Version) < 0 {
		wanted = true
	}
	if left := remaining(k.opts.Interval, newest.Time); !wanted && newest.Token == s.history && left > 0 {
		var c *catalog.Catalog
		if err := k.attempt(ctx, opSnapshot, func() (err error) { c, err = k.repo.Snapshots(ctx, newest.Name+"/"); return err }); err != nil {
			return 0, err
		}
		if len(c.Snapshots) > 0 {
			k.setFailure(ctx, opSnapshot, nil)
			if _, local := k.repo.Directory(); !local {
				return min(left, paidLookInterval), nil
			}
			return min(left, lookInterval), nil
		}
	}
	_, err := k.snapshot(ctx, s)
	return k.opts.Interval, err
}

// Snapshot takes one now, and returns its name. It needs no quorum, and is safe
// beside Run.
func (k *Keeper) Snapshot(ctx context.Context, d Duty) (name string, err error) {
	var s *session
	if err := k.attempt(ctx, opSnapshot, func() (err error) { s, err = k.connect(ctx, d); return err }); err != nil {
		return "", err
	}
	defer s.feed.Close()
	if err := k.choosing.Acquire(ctx, 1); err != nil {
		return "", err
	}
	s.history = k.runningHistory(ctx, d.Token)
	if s.history != "" {
		k.choosing.Release(1)
		return k.snapshot(ctx, s)
	}
	defer k.choosing.Release(1)
	if err := k.attempt(ctx, opSnapshot, func() error {
		c, err := k.repo.Catalog(ctx)
		if err == nil {
			_, err = k.chooseHistory(ctx, s, c)
		}
		return err
	}); err != nil {
		return "", err
	}
	return k.snapshot(ctx, s)
}

// runningHistory is that of Run's session, if that is of the generation and its etcd still runs.
func (k *Keeper) runningHistory(ctx context.Context, generation model.Token) model.Token {
	var s *session
	k.locked(func() { s = k.session })
	if s == nil || s.Token != generation {
		return ""
	}
	if _, err := s.status(ctx); err != nil {
		return ""
	}
	return s.history
}

func (k *Keeper) snapshot(ctx context.Context, from *session) (name string, err error) {
	if err := k.turn.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer k.turn.Release(1)
	src := backup.Source{Token: from.history, Spec: from.Spec(), Open: from.openSnapshot, Room: k.room()}
	src.Fingerprint = func(ctx context.Context) *backup.Fingerprint {
		return from.cheapTrailAt(ctx, 0).Fingerprint(from.secret)
	}
	var wanted int
	k.locked(func() { k.writing, wanted, src.AuthRevision = time.Now(), k.wanted, k.authRevision })
	defer k.locked(func() { k.writing = time.Time{} })
	src.Files = k.storeFiles(ctx)
	var s catalog.Snapshot
	err = k.attempt(ctx, opSnapshot, func() (err error) { s, err = k.repo.Write(ctx, src); return err })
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
		k.newest, k.served, k.writing, k.to = s, wanted, time.Time{}, s.Time
	})
	k.succeeded(ctx, opSnapshot)
	k.wakeSnapshots.Send()
	k.wakeLog.Send()
	k.wakePrune.Send()
	klog.FromContext(ctx).Info("Took a backup", "name", s.Name, "revision", s.Revision, "bytes", s.Size)
	return s.Name, nil
}

func (s *session) openSnapshot(ctx context.Context, taken *catalog.Snapshot) (io.ReadCloser, error) {
	status, err := s.status(ctx)
	if err != nil {
		return nil, err
	}
	// This returns with the first bytes, so the time is not before any change in them.
	stream, err := s.Client.SnapshotWithVersion(ctx)
	if err != nil {
		return nil, err
	}
	taken.Revision, taken.Time = max(status.Header.Revision, 1), time.Now().UTC()
	if _, err := s.status(ctx); err != nil { // The stream may be a later process's.
		return nil, errors.Join(err, stream.Snapshot.Close())
	}
	release, _, _ := strings.Cut(status.Version, "-")
	taken.Version, _ = model.ParseVersion(release) // A backup that names no version is still a backup.
	return stream.Snapshot, nil
}

// HoldSnapshots keeps snapshots from starting until release is called. It reports
// false while one is under way. A defragmentation needs this: it would wait for the
// snapshot's upload, and hold up every write meanwhile.
func (k *Keeper) HoldSnapshots() (release func(), ok bool) {
	if !k.turn.TryAcquire(1) {
		return nil, false
	}
	return func() { k.turn.Release(1) }, true
}

// room guards etcd's last free space against a store on the same disk. It is nil
// for any other store.
func (k *Keeper) room() func() error {
	root, local := k.repo.Directory()
	if !local || k.opts.WorkDir == "" || !sameDisk(root, k.opts.WorkDir) {
		return nil
	}
	root = fsutil.Nearest(root)
	return func() error {
		reserve, err := offline.ReserveAt(root)
		if err != nil {
			return err
		}
		return offline.CheckSpace(root, 0, reserve)
	}
}

// sameDisk reports whether two paths, or their nearest existing parents, are on
// one filesystem.
func sameDisk(a, b string) bool {
	var first, second syscall.Stat_t
	return syscall.Stat(fsutil.Nearest(a), &first) == nil && syscall.Stat(fsutil.Nearest(b), &second) == nil && first.Dev == second.Dev
}
