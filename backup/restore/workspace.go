// Package restore turns a backup, or a stopped member's data, into a snapshot, proves that etcd
// opens it, and installs it. It also exports and imports plain snapshots.
package restore

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// IsChild reports whether this process was started to work on a snapshot. A
// program that restores must ask first, with os.Args, and then call RunChild.
func IsChild(args []string) bool { return offline.IsChild(args) }

// RunChild does the child's work, and exits.
func RunChild() { offline.Main() }

// SnapshotFile is the file that Prepare and PrepareSurvivor leave in a Workspace.
const SnapshotFile = "snapshot.db"

// Workspace is where, and for which etcd, a snapshot is worked on.
type Workspace struct {
	// Dir is private to one call, and is emptied first.
	Dir    string
	Binary model.Binary
	// Env is the daemon's environment, from which etcd's quota is taken.
	Env []string
	// Secret is the keeper's, with which a recovery checks fingerprints.
	Secret []byte
	// Progress, if set, hears of rising percentages, one call at a time.
	Progress func(percent int)
	// Built, if set, hears that Prepare's file is whole and synced, before it is proved.
	Built func(model.Snapshot) error
}

// work is a Workspace in use.
type work struct {
	Workspace
	// reserve is the free space that is left to a live etcd on the same disk.
	reserve int64
	percent int
}

// use runs f in the emptied directory. It leaves the snapshot file if keep is set
// and f succeeds, and else nothing.
func (w Workspace) use(keep bool, f func(*work) error) error {
	if w.Dir == "" {
		return errors.New("no directory to work in")
	}
	if err := fsutil.MkdirAll(w.Dir); err != nil {
		return diskError(err)
	}
	if err := w.empty(""); err != nil {
		return err
	}
	reserve, err := offline.ReserveAt(w.Dir)
	if err != nil {
		return err
	}
	job := &work{Workspace: w, reserve: reserve}
	if err := f(job); err != nil {
		_ = w.empty("") // The first error is the one that matters.
		return diskError(err)
	}
	if keep {
		// SyncDir syncs a file just as well.
		err = errors.Join(w.empty(SnapshotFile), fsutil.SyncDir(job.file()), fsutil.SyncDir(w.Dir))
	} else {
		err = w.empty("")
	}
	if err == nil {
		job.report(100)
	}
	return diskError(err)
}

// apart refuses an input that emptying the directory would destroy.
func (w Workspace) apart(input string) error {
	dir, dirErr := filepath.Abs(w.Dir)
	path, pathErr := filepath.Abs(input)
	if err := errors.Join(dirErr, pathErr); err != nil {
		return err
	}
	if rel, err := filepath.Rel(dir, path); w.Dir != "" && err == nil && filepath.IsLocal(rel) {
		return backup.Refuse("%s lies inside the work directory %s, which is emptied: choose another", input, w.Dir)
	}
	return nil
}

func (w Workspace) empty(except string) error {
	entries, err := os.ReadDir(w.Dir)
	for _, e := range entries {
		if e.Name() != except {
			err = errors.Join(err, os.RemoveAll(filepath.Join(w.Dir, e.Name())))
		}
	}
	return err
}

func (w *work) file() string { return filepath.Join(w.Dir, SnapshotFile) }

func (w *work) report(percent int) {
	if percent > w.percent && w.Progress != nil {
		w.percent = percent
		w.Progress(percent)
	}
}

// create writes the snapshot file, of about size bytes. It keeps checking for
// space, since the size is only what the input claims and etcd writes too.
func (w *work) create(size int64, fill func(io.Writer) error) error {
	f, err := os.OpenFile(w.file(), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	var written int64
	err = fill(writerFunc(func(p []byte) (int, error) {
		if err := w.checkSpace(int64(len(p))); err != nil {
			return 0, err
		}
		written += int64(len(p))
		w.report(int(downloadedPercent * written / max(size, written, 1)))
		return f.Write(p)
	}))
	if err != nil {
		return err
	}
	return f.Close()
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (w *work) checkSpace(need int64) error {
	if err := offline.CheckSpace(w.Dir, need, w.reserve); err != nil {
		return backup.Refuse("%w", err)
	}
	return nil
}

func diskError(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return backup.Refuse("too little disk space: %w", err)
	}
	return err
}
