package daemon

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/fsutil"
)

// arriving is the folder on the host in which a container's data is gathered.
const arriving = ".etcd-manager-arriving"

// checkHostRoot keeps data from going to a /rootfs that is only the container's.
func checkHostRoot(c config.Cluster) error {
	if len(c.Moves) == 0 {
		return nil
	}
	if _, err := os.Stat(config.HostRoot); err != nil {
		return fmt.Errorf("--containerized keeps %s on the host: mount the host's / at %s, or mount that path into the container: %w", c.Moves[0].From, config.HostRoot, err)
	}
	return nil
}

// moveToHost copies what an earlier release left inside the container to the host. The
// original stays. A note is put in it once the copy is whole: an interrupted move
// is finished if the note is there, and repeated if not.
func moveToHost(m config.Move) (moved bool, err error) {
	entries, err := readNames(m.From)
	if err != nil || len(entries) == 0 || m.Sign != "" && !slices.Contains(entries, m.Sign) {
		return false, err
	}
	staging := filepath.Join(m.To, arriving)
	if !slices.Contains(entries, config.MovedNote) {
		if err := stageCopy(m, entries, staging); err != nil {
			return false, err
		}
	}
	staged, err := readNames(staging)
	if err != nil {
		return false, err
	}
	for _, name := range staged {
		if err := fsutil.Rename(filepath.Join(staging, name), filepath.Join(m.To, name)); err != nil {
			return false, err
		}
	}
	return len(staged) > 0, os.RemoveAll(staging)
}

func stageCopy(m config.Move, entries []string, staging string) error {
	present, err := readNames(m.To)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(entries, func(name string) bool { return slices.Contains(present, name) }); i >= 0 {
		return fmt.Errorf("both hold %s: move the one that is out of date away", entries[i])
	}
	if slices.Contains(entries, "etcd-manager") { // A member's files must not be copied while it runs.
		lock, err := fsutil.Lock(filepath.Join(m.From, "etcd-manager", "lock"))
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	err = filepath.WalkDir(m.From+"/", func(path string, e fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return copyEntry(path, filepath.Join(staging, path[len(m.From):]), e)
	})
	if err != nil {
		return errors.Join(err, os.RemoveAll(staging))
	}
	return fsutil.WriteFile(filepath.Join(m.From, config.MovedNote), []byte("This directory is no longer used. Its content is in "+m.To+".\n"), 0o644)
}

func copyEntry(from, to string, e fs.DirEntry) error {
	if e.IsDir() {
		return fsutil.MkdirAll(to)
	}
	if !e.Type().IsRegular() {
		return fmt.Errorf("%s is not a plain file: move the directory yourself", from)
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Sync(), target.Close(), fsutil.SyncDir(filepath.Dir(to)))
}

// readNames lists a directory, which is empty if it does not exist.
func readNames(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, err
}
