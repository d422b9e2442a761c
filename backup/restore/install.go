package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/dbstream"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// Install makes dataDir, which must not exist, into one founder's data directory
// for g.EtcdVersion. It appears whole and synced, or not at all. Its revision is
// above g.StartAbove, and all earlier ones count as compacted.
//
// The snapshot's own checksum, and g.Snapshot's if there is one, are verified while
// it is copied, so the caller need not.
func Install(ctx context.Context, snapshotFile, dataDir string, name model.Name, g model.Generation) error {
	if !slices.ContainsFunc(g.Founders, func(f model.Founder) bool { return f.Name == name }) {
		return backup.Refuse("%s is not among the members that start from this snapshot", name)
	}
	if err := g.EtcdVersion.Supported(); err != nil {
		return backup.Refuse("%w", err)
	}
	if _, err := os.Lstat(dataDir); !errors.Is(err, fs.ErrNotExist) {
		return backup.Refuse("%s is in the way of a restore: move it aside", dataDir)
	}
	dataDir = filepath.Clean(dataDir)
	partial := filepath.Join(filepath.Dir(dataDir), "."+filepath.Base(dataDir)+".partial")
	if err := errors.Join(fsutil.MkdirAll(filepath.Dir(dataDir)), os.RemoveAll(partial)); err != nil {
		return err
	}
	defer os.RemoveAll(partial) //nolint:errcheck // The next attempt removes what stays.

	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return checkFile(groupCtx, snapshotFile, g.Snapshot) })
	group.Go(func() error {
		_, err := offline.Run(groupCtx, offline.Job{Install: &offline.Install{
			File: snapshotFile, DataDir: partial, Name: name,
			Token: g.Token, Founders: g.Founders, StartAbove: g.StartAbove, Target: g.EtcdVersion,
		}}, nil)
		return err
	})
	if err := group.Wait(); err != nil {
		return fmt.Errorf("snapshot %s cannot be installed: %w", snapshotFile, err)
	}
	for _, dir := range []string{"member/snap", "member/wal", "member", "."} {
		if err := fsutil.SyncDir(filepath.Join(partial, dir)); err != nil {
			return err
		}
	}
	return fsutil.Rename(partial, dataDir)
}

func checkFile(ctx context.Context, path string, want *model.Snapshot) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	checker := dbstream.NewChecker()
	if _, err := io.Copy(checker, store.ContextReader(ctx, f)); err != nil {
		return err
	}
	sum, err := checker.Finish()
	if err != nil {
		return backup.Refuse("%w", err)
	}
	if want != nil && want.SHA256 != "" && want.SHA256 != sum {
		return backup.Refuse("it is not the one that the members agreed on: its SHA-256 is %s, not %s", sum, want.SHA256)
	}
	return nil
}
