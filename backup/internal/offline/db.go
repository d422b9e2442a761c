package offline

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// commitEvery bounds the bytes that one bbolt transaction holds in memory.
const commitEvery = 8 << 20

// open opens a database as etcd would, but leaves syncing to the caller.
func open(path string, readOnly bool) (*bolt.DB, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{
		ReadOnly: readOnly, Timeout: time.Second,
		NoSync: true, NoGrowSync: true, NoFreelistSync: true, FreelistType: bolt.FreelistMapType,
	})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%s is in use: stop its etcd first", path)
	case err != nil:
		return nil, fmt.Errorf("the database cannot be opened: %w", err)
	}
	return db, nil
}

// view runs read on the database at path, which it does not change.
func view(path string, read func(*bolt.Tx) error) error {
	db, err := open(path, true)
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(read)
}

// facts are what a database says of itself.
type facts struct {
	Result
	term uint64
}

func inspect(path string) (f facts, err error) {
	err = view(path, func(tx *bolt.Tx) error {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		f.Size = tx.Size()
		if info.Size() < f.Size {
			return fmt.Errorf("the database is truncated: it has %d of %d bytes", info.Size(), f.Size)
		}
		keys, meta := tx.Bucket(schema.Key.Name()), tx.Bucket(schema.Meta.Name())
		if keys == nil || meta == nil {
			return errors.New("the database is not etcd's")
		}
		last, _ := keys.Cursor().Last()
		f.Compacted = int64(max(leading(meta.Get(schema.ScheduledCompactKeyName)), leading(meta.Get(schema.FinishedCompactKeyName))))
		f.Revision = max(1, int64(leading(last)), f.Compacted) // A compaction may have removed the last changes.
		f.Index, f.term = leading(meta.Get(schema.MetaConsistentIndexKeyName)), leading(meta.Get(schema.MetaTermKeyName))
		version := meta.Get(schema.MetaStorageVersionName)
		if cluster := tx.Bucket(schema.Cluster.Name()); len(version) == 0 && cluster != nil {
			version = cluster.Get(schema.ClusterClusterVersionKeyName) // Before 3.6.
		}
		f.Version, err = model.ParseVersion(string(version))
		return err
	})
	return f, err
}

// leading reads the number at the start of a revision or an index.
func leading(p []byte) uint64 {
	if len(p) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(p)
}

func revisionKey(main, sub int64) []byte {
	return mvcc.RevToBytes(mvcc.Revision{Main: main, Sub: sub}, mvcc.NewRevBytes())
}

// CheckVersion refuses data in a format that the target cannot read. A zero
// target accepts any.
func CheckVersion(data, target model.Version) error {
	if !target.IsZero() && data.CompareMinor(target) > 0 {
		return fmt.Errorf("it is from etcd %s, which is too new for etcd %s: use etcd %s or later", data.Series(), target, data.Series())
	}
	return nil
}

// checkPages walks the whole database.
func checkPages(path string) error {
	return view(path, func(tx *bolt.Tx) (first error) {
		for err := range tx.Check() {
			if first == nil {
				first = fmt.Errorf("the database is corrupt: %w", err)
			}
		}
		if first != nil {
			return first
		}
		return checkEntries(tx.Bucket(schema.Key.Name()))
	})
}

// checkEntries finds what bbolt's own check cannot: a page whose content is not etcd's.
func checkEntries(keys *bolt.Bucket) error {
	var kv mvccpb.KeyValue
	return keys.ForEach(func(k, v []byte) error {
		if len(v) == 0 {
			return nil // A restore raises the revision with an empty entry.
		}
		revision := int64(leading(k))
		if proto.Unmarshal(v, &kv) != nil || len(kv.Key) == 0 || !mvcc.IsTombstone(k) && kv.ModRevision != revision {
			return fmt.Errorf("the database is corrupt: its entry for revision %d makes no sense", revision)
		}
		return nil
	})
}

// seal turns a database into a snapshot: it cuts the file to size, appends the
// checksum, and returns the SHA-256 of the whole.
func seal(path string, size int64) (string, error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if err := f.Truncate(size); err != nil {
		return "", err
	}
	h := sha256.New()
	if _, err := io.Copy(h, f); err != nil {
		return "", err
	}
	if _, err := io.MultiWriter(f, h).Write(h.Sum(nil)); err != nil {
		return "", err
	}
	return hex.EncodeToString(h.Sum(nil)), f.Close()
}

// writer spreads many puts over transactions of bounded size, and stops before
// the disk has less than reserve bytes free.
type writer struct {
	db      *bolt.DB
	reserve int64
	tx      *bolt.Tx
	held    int
}

func (w *writer) bucket(name []byte) (b *bolt.Bucket, err error) {
	if w.tx == nil {
		if w.tx, err = w.db.Begin(true); err != nil {
			return nil, err
		}
	}
	b = w.tx.Bucket(name)
	if b == nil {
		return w.tx.CreateBucket(name)
	}
	return b, nil
}

func (w *writer) put(bucket, key, value []byte) error {
	b, err := w.bucket(bucket)
	if err != nil {
		return err
	}
	b.FillPercent = 0.9 // As etcd does for keys that arrive in order.
	if err := b.Put(key, value); err != nil {
		return err
	}
	w.held += len(key) + len(value) + 64
	if w.held < commitEvery {
		return nil
	}
	return w.commit()
}

func (w *writer) commit() error {
	if w.tx == nil {
		return nil
	}
	if err := CheckSpace(w.db.Path(), 2*int64(w.held), w.reserve); err != nil {
		return err
	}
	tx := w.tx
	w.tx, w.held = nil, 0
	return tx.Commit()
}

// write runs fill on the database at path.
func write(path string, reserve int64, fill func(*writer) error) error {
	db, err := open(path, false)
	if err != nil {
		return err
	}
	w := &writer{db: db, reserve: reserve}
	if err = fill(w); err == nil {
		err = w.commit()
	}
	if w.tx != nil {
		_ = w.tx.Rollback()
	}
	return errors.Join(err, db.Close())
}

// CheckSpace fails unless the filesystem of path can take need more bytes and
// still have reserve free.
func CheckSpace(path string, need, reserve int64) error {
	free, _, err := fsutil.Space(path)
	if err != nil || free >= need+reserve {
		return err
	}
	return fmt.Errorf("too little disk space at %s: %d MiB are free, but this needs %d MiB and must leave %d MiB for etcd: free some space, or enlarge the volume",
		path, free>>20, need>>20+1, reserve>>20)
}
