package restore

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/server/v3/storage/datadir"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/model"
)

// PrepareSurvivor makes w.Dir/SnapshotFile from a stopped member's data, which it
// only reads. Every entry in the member's log is applied, even one not known to be
// committed, since the leader may have acknowledged it. The member may be a learner,
// or may have been removed.
func PrepareSurvivor(ctx context.Context, dataDir string, w Workspace) (model.Snapshot, error) {
	return w.recover(ctx, dataDir, func(w *work, own offline.Result) (model.Snapshot, error) { return w.sealSurvivor(ctx, own) })
}

// recover applies a survivor's whole log, and has finish make the snapshot file of the result.
func (w Workspace) recover(ctx context.Context, dataDir string, finish func(*work, offline.Result) (model.Snapshot, error)) (snapshot model.Snapshot, err error) {
	if err := w.apart(dataDir); err != nil {
		return snapshot, err
	}
	err = w.use(true, func(w *work) error {
		db, err := os.Stat(datadir.ToBackendFileName(dataDir))
		if err != nil {
			return backup.Refuse("%w", err)
		}
		// The second copy is the data directory that the snapshot then becomes.
		if err := w.checkSpace(2*db.Size() + offline.WALSpace); err != nil {
			return err
		}
		own, err := w.applyLog(ctx, dataDir, false)
		if err == nil {
			snapshot, err = finish(w, own)
		}
		return err
	})
	if err != nil {
		return model.Snapshot{}, fmt.Errorf("recovering from %s: %w", dataDir, err)
	}
	return snapshot, nil
}

// applyLog lets etcd apply the survivor's log to a copy of its database, which
// becomes the snapshot file, as yet without a checksum.
func (w *work) applyLog(ctx context.Context, dataDir string, committedOnly bool) (offline.Result, error) {
	job := w.scratchJob()
	job.Survivor, job.CommittedOnly = dataDir, committedOnly
	logged, err := offline.Run(ctx, offline.Job{Install: &job}, nil)
	if err != nil {
		return logged, err
	}
	w.report(downloadedPercent)
	// An etcd that serves has applied its whole log, and one that stops cleanly has saved it.
	process, client, err := w.startScratch(ctx, job.DataDir)
	if err != nil {
		return logged, err
	}
	_ = client.Close()
	process.Stop(ctx)
	if ctx.Err() != nil {
		return logged, ctx.Err()
	}
	if err := os.Rename(datadir.ToBackendFileName(job.DataDir), w.file()); err != nil {
		return logged, err
	}
	own, err := offline.Run(ctx, offline.Job{Finish: &offline.Finish{File: w.file()}}, nil)
	if err != nil {
		return own, err
	}
	if own.Index < logged.Index {
		return own, fmt.Errorf("etcd stopped at entry %d of %d", own.Index, logged.Index)
	}
	w.report(replayedPercent)
	own.Unsure, own.Time = logged.Unsure, lastWrite(dataDir)
	return own, os.RemoveAll(job.DataDir)
}

// sealSurvivor makes a snapshot of what applyLog left.
func (w *work) sealSurvivor(ctx context.Context, own offline.Result) (model.Snapshot, error) {
	result, err := offline.Run(ctx, offline.Job{Finish: &offline.Finish{File: w.file(), Bare: true, ShrinkAbove: w.shrinkAbove(), Reserve: w.reserve}}, nil)
	result.Time = own.Time
	return w.describe(result), err
}

// lastWrite is when the member last added to its log.
func lastWrite(dataDir string) (last time.Time) {
	entries, _ := os.ReadDir(datadir.ToWALDir(dataDir)) // It has just been read.
	for _, e := range entries {
		if info, err := e.Info(); err == nil && filepath.Ext(e.Name()) == ".wal" && info.ModTime().After(last) {
			last = info.ModTime().UTC()
		}
	}
	return last
}
