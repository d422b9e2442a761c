package backup

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/dbstream"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

// How far a restore has come after each stage.
const (
	downloadedPercent = 50
	replayedPercent   = 75
)

// recipe is what makes up one restore point.
type recipe struct {
	catalog  *catalog.Catalog
	base     catalog.Snapshot
	revision int64
	segments []catalog.Segment
}

func (r *Repository) recipe(ctx context.Context, point model.RestorePoint, target model.Version) (rec recipe, err error) {
	if point.Backup == Latest { // kOps' etcd-manager-ctl queues whatever was typed.
		resolved, err := r.Resolve(ctx, Request{Name: Latest, ToRevision: point.Revision, ToTime: point.Until})
		if err != nil {
			return rec, err
		}
		point = resolved.Point
	}
	if err := checkName(point.Backup); err != nil {
		return rec, err
	}
	if rec.catalog, err = r.catalog(ctx); err != nil {
		return rec, err
	}
	if rec.base, err = r.find(rec.catalog, point.Backup); err != nil {
		return rec, err
	}
	version, err := r.check(ctx, rec.base)
	if err != nil {
		return rec, err
	}
	if err := offline.CheckVersion(version, target); err != nil {
		return rec, refuse("backup %s cannot be used: %w", point.Backup, err)
	}
	if !point.Until.IsZero() {
		resolved, err := r.resolve(ctx, rec.catalog, Request{Name: point.Backup, ToTime: point.Until})
		if err != nil {
			return rec, err
		}
		if point = resolved.Point; !point.Until.IsZero() {
			return rec, refuse("the change log of backup %s cannot be used: %w", point.Backup, errNoIdentity)
		}
	}
	if rec.revision = point.Revision; rec.revision != 0 {
		rec.segments, err = cover(rec.catalog, rec.base, rec.revision)
	}
	return rec, err
}

// Prepare turns a backup and its change log into one snapshot, w.Dir/SnapshotFile,
// and proves that w.Binary opens it.
func (r *Repository) Prepare(ctx context.Context, point model.RestorePoint, w Workspace) (snapshot model.Snapshot, err error) {
	err = w.use(true, func(w *work) error {
		rec, err := r.recipe(ctx, point, w.Binary.Actual)
		if err != nil {
			return err
		}
		if snapshot, err = r.build(ctx, rec, w, offline.Finish{Target: w.Binary.Actual, ShrinkAbove: w.shrinkAbove()}); err != nil {
			return err
		}
		if quota := etcd.Quota(w.Env); quota > 0 && snapshot.Size > quota {
			return refuse("backup %s holds %d MiB of live data, above etcd's quota of %d MiB: raise ETCD_QUOTA_BACKEND_BYTES on every node", rec.base.Name, snapshot.Size>>20, quota>>20)
		}
		if _, err := w.prove(ctx, snapshot.Revision); err != nil {
			return fmt.Errorf("backup %s cannot be used: %w", rec.base.Name, err)
		}
		snapshot.HighestRevision = r.highestRevision(ctx, rec, snapshot.Revision)
		return nil
	})
	return snapshot, err
}

// Verified describes a backup that a real etcd has served.
type Verified struct {
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
	// Keys is -1 if etcd's own authentication keeps them from being counted.
	Keys        int64         `json:"keys"`
	Size        int64         `json:"size"`
	EtcdVersion model.Version `json:"etcdVersion"`
}

// Verify restores a point into a throw-away etcd, and leaves nothing behind.
func (r *Repository) Verify(ctx context.Context, point model.RestorePoint, w Workspace) (v Verified, err error) {
	err = w.use(false, func(w *work) error {
		rec, err := r.recipe(ctx, point, w.Binary.Actual)
		if err != nil {
			return err
		}
		s, err := r.build(ctx, rec, w, offline.Finish{Target: w.Binary.Actual, CheckPages: true})
		if err != nil {
			return err
		}
		v = Verified{Revision: s.Revision, Time: s.Time, Size: s.Size, EtcdVersion: s.EtcdVersion}
		if v.Keys, err = w.prove(ctx, s.Revision); err != nil {
			return fmt.Errorf("backup %s cannot be used: %w", rec.base.Name, err)
		}
		return nil
	})
	return v, err
}

// shrinkAbove leaves a restored cluster room to write before its quota.
func (w *work) shrinkAbove() int64 { return etcd.Quota(w.Env) / 10 * 9 }

func (r *Repository) build(ctx context.Context, rec recipe, w *work, job offline.Finish) (model.Snapshot, error) {
	result, err := r.assemble(ctx, rec, w, job)
	return w.describe(result), err
}

// assemble writes the snapshot file, in one pass if there is no log to replay.
func (r *Repository) assemble(ctx context.Context, rec recipe, w *work, job offline.Finish) (offline.Result, error) {
	d, err := r.download(ctx, rec.base)
	if err != nil {
		return offline.Result{}, err
	}
	need := d.size
	if !job.Target.IsZero() {
		need += d.size + offline.WALSpace // For the data directory that is made from it.
	}
	var sum string
	if err = w.checkSpace(need); err == nil {
		err = w.create(d.size, func(file io.Writer) (err error) {
			sum, err = d.copyTo(file)
			return err
		})
	}
	if d.Close(); err != nil {
		return offline.Result{}, err
	}

	job.File, job.Revision, job.Reserve = w.file(), rec.revision, w.reserve
	result, err := r.replay(ctx, rec.segments, w, job)
	if err != nil {
		return offline.Result{}, fmt.Errorf("backup %s cannot be used: %w", rec.base.Name, err)
	}
	w.report(replayedPercent)
	if result.Time.Before(rec.base.Time) {
		result.Time = rec.base.Time
	}
	result.SHA256 = cmp.Or(result.SHA256, sum)
	return result, nil
}

func (r *Repository) replay(ctx context.Context, segments []catalog.Segment, w *work, job offline.Finish) (offline.Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	input, out := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		err := r.sendSegments(ctx, out, segments, func(n int) {
			w.report(downloadedPercent + (replayedPercent-downloadedPercent)*n/len(segments))
		})
		sent <- err
		_ = out.Close()
	}()
	result, err := offline.Run(ctx, offline.Job{Finish: &job}, input)
	if result.UnknownTTLs > 0 {
		klog.FromContext(ctx).Info("The change log lacks the TTLs of some leases, so they get etcd's longest; etcdctl lease revoke ends one", "leases", result.UnknownTTLs)
	}
	select {
	case sendErr := <-sent: // If fetching failed, the child could only see a gap.
		return result, cmp.Or(sendErr, err)
	default:
	}
	cancel()
	_ = input.Close()
	<-sent
	return result, err
}

func (w *work) describe(result offline.Result) model.Snapshot {
	return model.Snapshot{
		SHA256: result.SHA256, Size: result.Size, Time: result.Time,
		Revision: result.Revision, HighestRevision: result.Revision, EtcdVersion: w.Binary.Actual,
	}
}

// highestRevision also looks into the newest backup if kOps took it, as no listing
// shows that one's revision. It may be damaged, which must not bar an older one.
func (r *Repository) highestRevision(ctx context.Context, rec recipe, own int64) int64 {
	tracker := dbstream.NewTracker(max(own, rec.catalog.HighestRevision()))
	if newest, _ := rec.catalog.Latest(); newest.Foreign() && newest.Name != rec.base.Name {
		if d, err := r.download(ctx, newest); err == nil {
			defer d.Close()
			if _, err := d.copyTo(tracker); err != nil {
				return max(own, rec.catalog.HighestRevision())
			}
		}
	}
	return tracker.Revision()
}
