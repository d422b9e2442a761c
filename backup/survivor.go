package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/server/v3/storage/datadir"

	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/model"
)

// PrepareSurvivor makes w.Dir/SnapshotFile from a stopped member's data, which it
// only reads. Every entry in the member's log is applied, even one not known to be
// committed, since the leader may have acknowledged it. The member may be a learner,
// or may have been removed.
func PrepareSurvivor(ctx context.Context, dataDir string, w Workspace) (snapshot model.Snapshot, err error) {
	if err := w.apart(dataDir); err != nil {
		return snapshot, err
	}
	err = w.use(true, func(w *work) error {
		db, err := os.Stat(datadir.ToBackendFileName(dataDir))
		if err != nil {
			return refusal{err}
		}
		// The second copy is the data directory that the snapshot then becomes.
		if err := w.checkSpace(2*db.Size() + offline.WALSpace); err != nil {
			return err
		}
		logged, err := w.applyLog(ctx, dataDir)
		if err != nil {
			return err
		}
		w.report(replayedPercent)
		result, err := offline.Run(ctx, offline.Job{Finish: &offline.Finish{File: w.file(), Bare: true, ShrinkAbove: w.shrinkAbove(), Reserve: w.reserve}}, nil)
		if err != nil {
			return err
		}
		if result.Index < logged {
			return fmt.Errorf("etcd stopped at entry %d of %d", result.Index, logged)
		}
		result.Time = lastWrite(dataDir)
		snapshot = w.describe(result)
		return nil
	})
	if err != nil {
		return model.Snapshot{}, fmt.Errorf("recovering from %s: %w", dataDir, err)
	}
	return snapshot, nil
}

// applyLog lets etcd apply the survivor's log to a copy of its database, which
// becomes the snapshot file. It returns the index that the copy must have reached.
func (w *work) applyLog(ctx context.Context, dataDir string) (uint64, error) {
	job := w.scratchJob()
	job.Survivor = dataDir
	result, err := offline.Run(ctx, offline.Job{Install: &job}, nil)
	if err != nil {
		return 0, err
	}
	w.report(downloadedPercent)
	// An etcd that serves has applied its whole log, and one that stops cleanly has saved it.
	process, client, err := w.startScratch(ctx, job.DataDir)
	if err != nil {
		return 0, err
	}
	_ = client.Close()
	if process.Stop(ctx); ctx.Err() != nil {
		return 0, ctx.Err()
	}
	if err := os.Rename(datadir.ToBackendFileName(job.DataDir), w.file()); err != nil {
		return 0, err
	}
	return result.Index, os.RemoveAll(job.DataDir)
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

// ErrMustChoose marks the refusal of a recovery that cannot keep both the survivor's
// writes and the store's: they have forked, or the store's cannot be read or joined.
var ErrMustChoose = errors.New("the operator must choose")
