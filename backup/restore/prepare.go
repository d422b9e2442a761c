package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/dbstream"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// How far a restore has come after each stage.
const (
	downloadedPercent = 50
	replayedPercent   = 75
)

// Prepare turns a backup and its change log into one snapshot, w.Dir/SnapshotFile,
// and proves that w.Binary opens it.
func Prepare(ctx context.Context, r *backup.Repository, point model.RestorePoint, w Workspace) (snapshot model.Snapshot, err error) {
	err = w.use(true, func(w *work) error {
		rec, err := r.Recipe(ctx, point, w.Binary.Actual)
		if err != nil {
			return err
		}
		if snapshot, err = w.build(ctx, r, rec, offline.Finish{Target: w.Binary.Actual, ShrinkAbove: w.shrinkAbove()}); err != nil {
			return err
		}
		if quota := etcd.Quota(w.Env); quota > 0 && snapshot.Size > quota {
			return backup.Refuse("backup %s holds %d MiB of live data, above etcd's quota of %d MiB: run `etcd-manager configure-cluster --quota %dGiB`, or if none is configured, raise ETCD_QUOTA_BACKEND_BYTES on every node",
				rec.Base.Name, snapshot.Size>>20, quota>>20, (snapshot.Size*5/4)>>30+1)
		}
		if w.Built != nil {
			if err := fsutil.SyncDir(w.file()); err != nil {
				return err
			}
			if err := w.Built(snapshot); err != nil {
				return err
			}
		}
		if _, err := w.prove(ctx, snapshot.Revision); err != nil {
			return fmt.Errorf("backup %s cannot be used: %w", rec.Base.Name, err)
		}
		snapshot.HighestRevision = highestRevision(ctx, r, rec, snapshot.Revision)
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
	// Objects is zero if the data is not Kubernetes'.
	Objects model.Decoding `json:"objects,omitzero"`
}

// Verify restores a point into a throw-away etcd, and leaves nothing behind.
func Verify(ctx context.Context, r *backup.Repository, point model.RestorePoint, w Workspace) (v Verified, err error) {
	err = w.use(false, func(w *work) error {
		rec, err := r.Recipe(ctx, point, w.Binary.Actual)
		if err != nil {
			return err
		}
		s, err := w.build(ctx, r, rec, offline.Finish{Target: w.Binary.Actual, CheckPages: true})
		if err != nil {
			return err
		}
		v = Verified{Revision: s.Revision, Time: s.Time, Size: s.Size, EtcdVersion: s.EtcdVersion}
		census, err := offline.Run(ctx, offline.Job{Census: &offline.Census{File: w.file(), Revision: s.Revision}}, nil)
		if err != nil {
			return fmt.Errorf("backup %s cannot be used: %w", rec.Base.Name, err)
		}
		v.Objects = census.Objects
		if v.Keys, err = w.prove(ctx, s.Revision); err != nil {
			return fmt.Errorf("backup %s cannot be used: %w", rec.Base.Name, err)
		}
		return nil
	})
	return v, err
}

// shrinkAbove leaves a restored cluster room to write before its quota.
func (w *work) shrinkAbove() int64 { return etcd.Quota(w.Env) / 10 * 9 }

func (w *work) build(ctx context.Context, r *backup.Repository, rec backup.Recipe, job offline.Finish) (model.Snapshot, error) {
	result, err := w.assemble(ctx, r, rec, job)
	return w.describe(result), err
}

// assemble writes the snapshot file, in one pass if there is no log to replay.
func (w *work) assemble(ctx context.Context, r *backup.Repository, rec backup.Recipe, job offline.Finish) (offline.Result, error) {
	d, err := r.Download(ctx, rec.Base)
	if err != nil {
		return offline.Result{}, err
	}
	need := d.Size
	if !job.Target.IsZero() {
		need += d.Size + offline.WALSpace // For the data directory that is made from it.
	}
	var sum string
	if err = w.checkSpace(need); err == nil {
		err = w.create(d.Size, func(file io.Writer) (err error) {
			sum, err = d.CopyTo(file)
			return err
		})
	}
	d.Close()
	if err != nil {
		return offline.Result{}, err
	}

	job.File, job.Revision, job.Reserve = w.file(), rec.Revision, w.reserve
	result, err := w.replay(ctx, r, rec.Segments, job)
	if err != nil {
		return offline.Result{}, fmt.Errorf("backup %s cannot be used: %w", rec.Base.Name, err)
	}
	w.report(replayedPercent)
	if result.Time.Before(rec.Base.Time) {
		result.Time = rec.Base.Time
	}
	result.SHA256 = cmp.Or(result.SHA256, sum)
	return result, nil
}

func (w *work) replay(ctx context.Context, r *backup.Repository, segments []catalog.Segment, job offline.Finish) (offline.Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	input, out := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		err := r.SendSegments(ctx, out, segments, func(n int) {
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
func highestRevision(ctx context.Context, r *backup.Repository, rec backup.Recipe, own int64) int64 {
	tracker := dbstream.NewTracker(max(own, rec.Catalog.HighestRevision()))
	if newest, _ := rec.Catalog.Latest(); newest.Foreign() && newest.Name != rec.Base.Name {
		if d, err := r.Download(ctx, newest); err == nil {
			defer d.Close()
			if _, err := d.CopyTo(tracker); err != nil {
				return max(own, rec.Catalog.HighestRevision())
			}
		}
	}
	return tracker.Revision()
}

// countLimit is how long a throw-away etcd may take to count its keys.
const countLimit = 2 * time.Minute

// scratchJob founds a cluster of one, for a throw-away etcd.
func (w *work) scratchJob() offline.Install {
	const name = "scratch"
	return offline.Install{
		DataDir: filepath.Join(w.Dir, name), Name: name, Token: name, Target: w.Binary.Actual, Reserve: w.reserve,
		Founders: []model.Founder{{Name: name, PeerURLs: []string{"unix://peer:0"}}},
	}
}

func (w *work) startScratch(ctx context.Context, dataDir string) (*etcd.Process, *etcd.Client, error) {
	process, client, err := etcd.StartScratch(ctx, etcd.Scratch{Binary: w.Binary, DataDir: dataDir, Env: w.Env})
	var exit *etcd.ExitError
	if (errors.As(err, &exit) || errors.Is(err, etcd.ErrScratchSilent)) && ctx.Err() == nil {
		err = backup.Refuse("%w", err)
	}
	return process, client, err
}

// prove installs the snapshot as a founder would, starts etcd on it, and counts its keys.
func (w *work) prove(ctx context.Context, revision int64) (keys int64, err error) {
	job := w.scratchJob()
	job.File = w.file()
	if _, err := offline.Run(ctx, offline.Job{Install: &job}, nil); err != nil {
		return 0, err
	}
	w.report((replayedPercent + 100) / 2)
	process, client, err := w.startScratch(ctx, job.DataDir)
	if err != nil {
		return 0, err
	}
	defer process.Kill()
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, countLimit)
	defer cancel()
	all, err := client.Raw().Get(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithCountOnly())
	switch {
	case errors.Is(err, rpctypes.ErrUserEmpty):
		return -1, nil
	case err != nil:
		return 0, fmt.Errorf("reading the restored keys: %w", err)
	case all.Header.Revision <= revision:
		return 0, backup.Refuse("etcd opened it at revision %d, but it should be above %d", all.Header.Revision, revision)
	}
	return all.Count, nil
}
