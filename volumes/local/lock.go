package local

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/wait"
)

// A volume has two locks, because one can be tested only by taking it. Claimants
// race for the first. The winner writes the holder file and then takes the
// second, which onlookers test: so they neither spoil a race nor read a stale
// holder.
const (
	claimLock = "claim.lock"
	heldLock  = "held.lock"
)

type holder struct {
	Machine string     `json:"machine"`
	Address netip.Addr `json:"address"`
}

type lock struct {
	claim, held io.Closer
	file        fs.FileInfo
}

func acquire(ctx context.Context, dir string, h holder) (*lock, error) {
	claim, err := fsutil.Lock(filepath.Join(dir, claimLock))
	if err != nil {
		return nil, err
	}
	l := &lock{claim: claim}
	if l.file, err = os.Stat(filepath.Join(dir, claimLock)); err == nil {
		err = fsutil.WriteJSON(filepath.Join(dir, holderFile), h)
	}
	for err == nil {
		if l.held, err = fsutil.Lock(filepath.Join(dir, heldLock)); err == nil {
			return l, nil
		}
		if errors.Is(err, fsutil.ErrLocked) { // By an onlooker, for a moment.
			err = wait.For(ctx, time.Millisecond)
		}
	}
	_ = claim.Close()
	return nil, err
}

// current is false once the folder was deleted, even if it was made again.
func (l *lock) current(dir string) bool {
	now, err := os.Stat(filepath.Join(dir, claimLock))
	return err == nil && os.SameFile(now, l.file)
}

// readHolder returns the zero holder for a volume that is free.
func readHolder(dir string) (holder, error) {
	f, err := os.Open(filepath.Join(dir, heldLock))
	if errors.Is(err, fs.ErrNotExist) {
		return holder{}, nil
	}
	if err != nil {
		return holder{}, err
	}
	defer f.Close()
	if err := unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
		return holder{}, err
	}
	return fsutil.ReadJSON[holder](filepath.Join(dir, holderFile))
}
