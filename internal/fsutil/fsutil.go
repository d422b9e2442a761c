// Package fsutil writes files so that a power loss leaves the old content or
// the new, and never a mix. Every durable write of the daemon goes through it.
package fsutil

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// WriteFile replaces path with data, making its directory if need be.
func WriteFile(path string, data []byte, perm fs.FileMode) error {
	if err := MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".tmp*")
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Chmod(perm), f.Sync(), f.Close()); err == nil {
		err = Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// Rename moves a file or directory, and syncs both parents.
func Rename(from, to string) error {
	CrashPoint("before", to)
	if err := os.Rename(from, to); err != nil {
		return err
	}
	err := SyncDir(filepath.Dir(to))
	if err == nil && filepath.Dir(from) != filepath.Dir(to) {
		err = SyncDir(filepath.Dir(from))
	}
	CrashPoint("after", to)
	return err
}

// MkdirAll makes a private directory and its parents, durably.
func MkdirAll(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MkdirAll(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(filepath.Dir(dir))
}

// SyncDir makes the names in a directory durable.
func SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// MaxKeyFile bounds a file of keys, tokens or certificates.
const MaxKeyFile = 1 << 20

// ReadFile reads a file of at most limit bytes.
func ReadFile(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return ReadAll(f, path, limit)
}

// ErrTooLarge is in the error for an input past its limit.
var ErrTooLarge = errors.New("larger than the limit")

// ReadAll reads an input of at most limit bytes, and calls it by name if it has more.
func ReadAll(r io.Reader, name string, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is %w of %d bytes", name, ErrTooLarge, limit)
	}
	return data, err
}

// ReadText is ReadFile for a file that an editor may have saved.
func ReadText(path string, limit int64) ([]byte, error) {
	data, err := ReadFile(path, limit)
	return text.Decode(data), err
}

// EncodeJSON encodes a struct as one of our files: an object whose first field
// is the format version.
func EncodeJSON[T any](value T) ([]byte, error) {
	body, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("encoding %T: %w", value, err)
	}
	if string(body) == "{}" {
		return fmt.Appendf(nil, "{\"format\": %d}\n", model.Format), nil
	}
	return fmt.Appendf(nil, "{\n  \"format\": %d,%s\n", model.Format, body[1:]), nil
}

// DecodeJSON reads what EncodeJSON wrote, also after an editor saved it. File
// names it in errors; a later format fails with *model.NewerFormatError.
func DecodeJSON[T any](file string, data []byte) (value T, err error) {
	data = text.Decode(data)
	var header struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return value, fmt.Errorf("%s is damaged: %w", file, err)
	}
	switch {
	case header.Format > model.Format:
		return value, &model.NewerFormatError{File: file, Format: header.Format}
	case header.Format < 1:
		return value, fmt.Errorf("%s is damaged: it has no format version", file)
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s is damaged: %w", file, err)
	}
	return value, nil
}

// WriteJSON stores a struct as one of our files.
func WriteJSON[T any](path string, value T) error {
	data, err := EncodeJSON(value)
	if err != nil {
		return err
	}
	return WriteFile(path, data, 0o600)
}

const maxJSONFile = 1 << 20

// ReadJSON reads what WriteJSON stored. A missing file is fs.ErrNotExist.
func ReadJSON[T any](path string) (value T, err error) {
	data, err := ReadFile(path, maxJSONFile)
	if err != nil {
		return value, err
	}
	return DecodeJSON[T](path, data)
}

// ErrLocked means that another process holds the lock.
var ErrLocked = errors.New("locked by another process")

// Lock takes an exclusive lock on path, which it makes if need be. Closing the
// result, or the end of the process, frees it.
func Lock(path string) (io.Closer, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = f.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

// Space returns the bytes available, and in all, on the filesystem of path.
func Space(path string) (free, total int64, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return 0, 0, fmt.Errorf("measuring free space at %s: %w", path, err)
	}
	return int64(st.Bavail * uint64(st.Bsize)), int64(st.Blocks * uint64(st.Bsize)), nil
}

// Nearest is path, or its closest parent that exists. A dangling link exists.
func Nearest(path string) string {
	for path != filepath.Dir(path) {
		if _, err := os.Lstat(path); err == nil {
			break
		}
		path = filepath.Dir(path)
	}
	return path
}

// Size adds up the files below dir, passing over any that vanish meanwhile.
func Size(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			if info, err := d.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}
