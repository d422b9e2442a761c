package etcd

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/server/v3/storage/datadir"

	"etcd-manager/internal/model"
)

// HasData reports whether a write-ahead log or a database exists. What cannot
// be read is an error, never an absence.
func HasData(dataDir string) (bool, error) {
	if logs, err := logFiles(dataDir); err != nil || len(logs) > 0 {
		return err == nil, err
	}
	_, err := os.Lstat(datadir.ToBackendFileName(dataDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, fmt.Errorf("looking for etcd's database: %w", err)
	}
	return err == nil, nil
}

// HasLog reports whether a write-ahead log exists, which is what makes etcd
// start as the member that it was. A first start that failed leaves only a database.
func HasLog(dataDir string) (bool, error) {
	logs, err := logFiles(dataDir)
	return len(logs) > 0, err
}

// logFiles lists the segments of the write-ahead log, oldest first.
func logFiles(dataDir string) (paths []string, err error) {
	dir := datadir.ToWALDir(dataDir)
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("looking for etcd's log: %w", err)
	}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".wal") {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, nil
}

// ErrDamaged marks data that could be read, and makes no sense. Starting
// etcd on it is harmless.
var ErrDamaged = errors.New("damaged")

// StorageVersion reads the schema version of a stopped member's database. It is
// zero if there is no database, or if it names none, as in 3.5.
func StorageVersion(dataDir string) (model.Version, error) {
	value, err := readMeta(dataDir, "storageVersion")
	if err != nil {
		return model.Version{}, err
	}
	return model.ParseVersion(string(value))
}

// readMeta returns one of the values that etcd keeps about its database, or nil.
func readMeta(dataDir, key string) (value []byte, err error) {
	err = viewDatabase(dataDir, func(tx *bbolt.Tx) error {
		if meta := tx.Bucket([]byte("meta")); meta != nil {
			value = bytes.Clone(meta.Get([]byte(key)))
		}
		return nil
	})
	return value, err
}

// viewDatabase calls view unless there is no database.
func viewDatabase(dataDir string, view func(*bbolt.Tx) error) (err error) {
	path := datadir.ToBackendFileName(dataDir)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	} else if err != nil {
		return err
	}
	// bbolt panics on a damaged page, and faults on one that the disk cannot read.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%s is %w: %v", path, ErrDamaged, r)
		}
	}()
	db, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true, Timeout: time.Millisecond})
	_, refused := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("%s is in use by another process: stop that etcd", path)
	case err != nil && !refused:
		return fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	case err != nil:
		return fmt.Errorf("opening %s: %w", path, err)
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			return fmt.Errorf("%s is %w: it is shorter than its header says", path, ErrDamaged)
		}
		return view(tx)
	})
}
