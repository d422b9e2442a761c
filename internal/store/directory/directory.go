// Package directory is the kind of store that keeps each key as a file.
package directory

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/store"
)

// pageSize is how many names of a folder are read at once.
const pageSize = 4096

// directory keeps each key as a file below root, which the first write makes.
type directory struct {
	root      string
	maxListed int // Only tests set it.
}

// Open returns the store at a path, which need not exist yet.
func Open(path string) (store.Store, error) {
	if strings.Contains(path, "://") || strings.HasPrefix(path, "~") {
		return nil, errors.New("the backup store is neither a plain path nor a URL: write /path/to/backups or s3://bucket/path")
	}
	root, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("backup store %q: %w", path, err)
	}
	return &directory{root: root}, nil
}

func (d *directory) String() string { return "file://" + d.root }

func (d *directory) path(key string) string { return filepath.Join(d.root, filepath.FromSlash(key)) }

func (d *directory) Put(ctx context.Context, key string, r io.Reader) error {
	return d.write(ctx, key, r, fsutil.Rename)
}

func (d *directory) Create(ctx context.Context, key string, data []byte) error {
	return d.write(ctx, key, bytes.NewReader(data), renameIfFree)
}

func (d *directory) write(ctx context.Context, key string, r io.Reader, publish func(from, to string) error) error {
	if err := errors.Join(store.CheckKey(key), ctx.Err()); err != nil {
		return err
	}
	target := d.path(key)
	f, err := createPartial(filepath.Dir(target))
	if err != nil {
		return fmt.Errorf("writing %s: %w", target, err)
	}
	_, err = io.Copy(f, store.ContextReader(ctx, r))
	if err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = publish(f.Name(), target)
	}
	if err != nil {
		_ = os.Remove(f.Name())
		d.removeEmptyParents(key)
		return fmt.Errorf("writing %s: %w", target, err)
	}
	return nil
}

// createPartial tries again because a Delete beside it removes empty folders.
func createPartial(dir string) (f *os.File, err error) {
	for range 20 {
		if err = fsutil.MkdirAll(dir); err == nil {
			f, err = os.CreateTemp(dir, store.PartialPrefix)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return f, err
}

// renameIfFree relies on link(2), which is exclusive even over NFS.
func renameIfFree(from, to string) error {
	fsutil.CrashPoint("before", to)
	switch err := os.Link(from, to); {
	case errors.Is(err, fs.ErrExist):
		return store.ErrExists
	case errors.Is(err, unix.EPERM), errors.Is(err, errors.ErrUnsupported):
		return renameUnderLock(from, to)
	case err != nil:
		return err
	}
	err := fsutil.SyncDir(filepath.Dir(to))
	_ = os.Remove(from) // Else Sweep does.
	fsutil.CrashPoint("after", to)
	return err
}

// renameUnderLock serves filesystems that have no hard links.
func renameUnderLock(from, to string) error {
	dir, err := os.Open(filepath.Dir(to))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("the filesystem has neither hard links nor locks: %w", err)
	}
	if _, err := os.Lstat(to); err == nil {
		return store.ErrExists
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return fsutil.Rename(from, to)
}

func (d *directory) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := errors.Join(store.CheckKey(key), ctx.Err()); err != nil {
		return nil, err
	}
	// Without O_NONBLOCK, a stray named pipe would block for ever.
	f, err := os.OpenFile(d.path(key), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		if err = d.unlessAbsent(key, err); err == nil {
			err = fmt.Errorf("%s: %w", d.path(key), store.ErrNotFound)
		}
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a file: %w", d.path(key), store.ErrNotFound)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{store.ContextReader(ctx, f), f}, nil
}

// unlessAbsent returns nil if err shows that key does not exist. A link to
// nowhere on the way, as to a share that is not mounted, shows no such thing.
func (d *directory) unlessAbsent(key string, err error) error {
	if errors.Is(err, unix.ENOTDIR) {
		if info, rootErr := os.Stat(d.root); rootErr == nil && info.IsDir() {
			return nil
		}
		return fmt.Errorf("backup store %s is not a directory: %w", d.root, err)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for p := d.path(key); p != filepath.Dir(p); p = filepath.Dir(p) {
		info, err := os.Lstat(p)
		if err != nil {
			continue
		}
		if _, err := os.Stat(p); err != nil && info.Mode()&fs.ModeSymlink != 0 {
			return fmt.Errorf("%s is a link that leads nowhere: mount or make its target", p)
		}
		break
	}
	return nil
}

func (d *directory) List(ctx context.Context, prefix string) ([]store.Object, error) {
	all, err := d.files(ctx, prefix)
	if err != nil {
		return nil, err
	}
	return store.Listing(all), nil
}

func (d *directory) LastChange(key string) time.Time {
	info, err := os.Stat(d.path(key))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func (d *directory) files(ctx context.Context, prefix string) ([]store.Object, error) {
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	start, _ := path.Split(prefix)
	all := store.Pages[store.Object]{Max: d.maxListed}
	if err := d.walk(ctx, &all, start, prefix, nil); err != nil {
		return nil, fmt.Errorf("listing %s: %w", d, err)
	}
	return all.All(), nil
}

// walk follows links as Get does, so that nothing readable seems absent.
// Dir is empty or ends in a slash; parents are the folders that led to it.
func (d *directory) walk(ctx context.Context, all *store.Pages[store.Object], dir, prefix string, parents []fs.FileInfo) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	names, err := d.readNames(dir)
	if err != nil {
		return d.unlessAbsent(dir, err)
	}
	var found []store.Object
	for _, name := range names {
		key := dir + name
		if !strings.HasPrefix(key, prefix) || key == "lost+found" || store.CheckKey(key) != nil {
			continue
		}
		info, err := os.Stat(d.path(key))
		switch {
		case errors.Is(err, fs.ErrNotExist): // Deleted meanwhile, or a stray link.
		case err != nil:
			return err
		case info.Mode().IsRegular():
			found = append(found, store.Object{Key: key, Size: info.Size(), Modified: info.ModTime()})
		case info.IsDir() && !slices.ContainsFunc(parents, func(p fs.FileInfo) bool { return os.SameFile(p, info) }):
			if err := d.walk(ctx, all, key+"/", prefix, append(parents, info)); err != nil {
				return err
			}
		}
	}
	return all.Add(found)
}

// readNames refuses a folder that alone is past the limit, before any of its files is looked at.
func (d *directory) readNames(dir string) ([]string, error) {
	folder, err := os.OpenFile(d.path(dir), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	all := store.Pages[string]{Max: d.maxListed}
	for {
		names, err := folder.Readdirnames(pageSize)
		if errors.Is(err, io.EOF) {
			return all.All(), nil
		}
		if err := cmp.Or(err, all.Add(names)); err != nil {
			return nil, err
		}
	}
}

func (d *directory) Delete(ctx context.Context, key string) error {
	if err := errors.Join(store.CheckKey(key), ctx.Err()); err != nil {
		return err
	}
	target := d.path(key)
	if info, err := os.Stat(target); err == nil && info.IsDir() {
		return nil // A folder is not a key.
	}
	fsutil.CrashPoint("before", target)
	defer fsutil.CrashPoint("after", target)
	if err := os.Remove(target); err != nil {
		return d.unlessAbsent(key, err)
	}
	if err := fsutil.SyncDir(filepath.Dir(target)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("deleting %s: %w", target, err)
	}
	d.removeEmptyParents(key)
	return nil
}

func (d *directory) removeEmptyParents(key string) {
	for dir := path.Dir(key); dir != "." && unix.Rmdir(d.path(dir)) == nil; {
		dir = path.Dir(dir)
	}
}

func (d *directory) Sweep(ctx context.Context, before time.Time) error {
	all, err := d.files(ctx, "")
	for _, o := range all {
		if store.IsPartial(o) && o.Modified.Before(before) {
			err = errors.Join(err, d.Delete(ctx, o.Key))
		}
	}
	return err
}

// Probe looks at the folders that the daemon writes in, which another user may have made.
func (d *directory) Probe(context.Context) error {
	top := fsutil.Nearest(d.root)
	entries, err := os.ReadDir(top)
	if err != nil && top == d.root {
		return err
	}
	folders := []string{top}
	for _, e := range entries {
		if top == d.root && e.IsDir() && e.Name() != "lost+found" {
			folders = append(folders, d.path(e.Name()))
		}
	}
	for _, folder := range folders {
		// The daemon's retention may remove one meanwhile.
		if err := unix.Access(folder, unix.R_OK|unix.W_OK|unix.X_OK); err != nil && (folder == top || !errors.Is(err, fs.ErrNotExist)) {
			return &fs.PathError{Op: "cannot write to", Path: folder, Err: err}
		}
	}
	free, total, err := fsutil.Space(top)
	if err == nil && free == 0 && total > 0 {
		return fmt.Errorf("the disk of %s is full", top)
	}
	return err
}
