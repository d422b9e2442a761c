package included

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/fsutil"
)

// Conflicts names the files in a folder that Export would replace by something else. It fails
// for what Export could not write, and changes nothing.
func Conflicts(dir string, files []File) (paths []string, err error) {
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer root.Close()
	for _, f := range throughLinks(dir, files) {
		path := filepath.Join(dir, f.Path)
		stat := root.Lstat
		if f.Mode.IsDir() {
			stat = root.Stat
		}
		switch info, err := stat(f.relative()); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, fmt.Errorf("%s cannot be written: %w; name an empty folder", path, err)
		case info.IsDir() != f.Mode.IsDir():
			return nil, fmt.Errorf("%s is in the way, since only one of it and the stored one is a folder: move it, or name an empty folder", path)
		case !info.IsDir() && !f.isAt(root):
			paths = append(paths, path)
		}
	}
	return paths, nil
}

// throughLinks follows the links to folders when writing to /. No link can leave that, yet os.Root refuses absolute ones.
func throughLinks(dir string, files []File) []File {
	if filepath.Clean(dir) != "/" {
		return files
	}
	files = slices.Clone(files)
	for i, f := range files {
		folder := f.Path
		if !f.Mode.IsDir() {
			folder = filepath.Dir(f.Path)
		}
		folder = fsutil.Nearest(folder)
		if target, err := filepath.EvalSymlinks(folder); err == nil { // Else the write says what is wrong.
			files[i].Path = filepath.Join(target, strings.TrimPrefix(f.Path, folder))
		}
	}
	return files
}

func (f File) isAt(root *os.Root) bool {
	info, err := root.Lstat(f.relative())
	if err != nil || info.Mode() != f.Mode || info.Size() != int64(len(f.Data)) {
		return false
	}
	data, err := root.ReadFile(f.relative())
	return err == nil && bytes.Equal(data, f.Data)
}

// Export writes the files below a folder, each whole or not at all, and nothing outside it.
// Of those that exist it replaces only the ones named. Folders that exist keep their modes.
func Export(dir string, files []File, replace []string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var made []File
	for _, f := range throughLinks(dir, files) {
		path := filepath.Join(dir, f.Path)
		// A parent's mode was not stored, and may be all that kept the file private.
		switch err = root.MkdirAll(filepath.Dir(f.relative()), 0o700); {
		case err != nil:
		case f.Mode.IsDir():
			if err = root.Mkdir(f.relative(), 0o700); err == nil {
				made = append(made, f)
			} else if errors.Is(err, fs.ErrExist) {
				err = nil
			}
		case !f.isAt(root):
			err = f.write(root, slices.Contains(replace, path))
		}
		if err != nil {
			return fmt.Errorf("writing %s: %w", path, err)
		}
	}
	for _, f := range slices.Backward(made) { // Last, since a folder may be read-only.
		err = errors.Join(err, root.Chmod(f.relative(), f.Mode.Perm()))
	}
	return err
}

func (f File) write(root *os.Root, replace bool) error {
	folder := filepath.Dir(f.relative())
	temporary := filepath.Join(folder, ".etcd-manager-"+rand.Text())
	out, err := root.OpenFile(temporary, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = out.Write(f.Data)
	switch err = errors.Join(err, out.Chmod(f.Mode.Perm()), out.Sync(), out.Close()); {
	case err != nil:
	case replace:
		err = root.Rename(temporary, f.relative())
	default:
		err = root.Link(temporary, f.relative()) // It fails if a file has appeared meanwhile.
	}
	if err = errors.Join(err, root.RemoveAll(temporary)); err != nil {
		return err
	}
	parent, err := root.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}
