package backup

import (
	"errors"
	"strings"
	"syscall"

	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/fsutil"
)

// reserveAt is room for etcd's next log file, and for its database to grow.
func reserveAt(dir string) (int64, error) {
	_, total, err := fsutil.Space(dir)
	return offline.WALSpace/2 + min(total/20, 1<<30), err
}

func (w *work) checkSpace(need int64) error {
	if err := offline.CheckSpace(w.Dir, need, w.reserve); err != nil {
		return refusal{err}
	}
	return nil
}

func diskError(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return refuse("too little disk space: %w", err)
	}
	return err
}

// room guards etcd's last free space against a store on the same disk. It is nil
// for any other store.
func (k *Keeper) room() func() error {
	root, local := strings.CutPrefix(k.repo.store.String(), "file://")
	if !local || k.opts.WorkDir == "" || !sameDisk(root, k.opts.WorkDir) {
		return nil
	}
	root = fsutil.Nearest(root)
	return func() error {
		reserve, err := reserveAt(root)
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
