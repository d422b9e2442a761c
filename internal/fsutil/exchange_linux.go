package fsutil

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Exchange swaps two names in one step, so that neither is ever missing, and syncs both
// parents. It fails with errors.ErrUnsupported on a filesystem that cannot.
func Exchange(a, b string) error {
	CrashPoint("before", b)
	defer CrashPoint("after", b)
	err := unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.EINVAL) {
		err = errors.ErrUnsupported
	}
	if err != nil {
		return &os.LinkError{Op: "exchange", Old: a, New: b, Err: err}
	}
	return errors.Join(SyncDir(filepath.Dir(b)), SyncDir(filepath.Dir(a)))
}
