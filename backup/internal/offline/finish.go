package offline

import (
	"cmp"
	"fmt"
	"io"
	"os"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"etcd-manager/internal/model"
)

// Finish makes File, a snapshot or a bare database, into the wanted snapshot.
// It does not sync it.
type Finish struct {
	File string
	// Bare says that File has no checksum yet.
	Bare bool
	// Target, if set, is the etcd that must be able to read it.
	Target model.Version
	// Revision, if set, is reached by replaying the segments on the input.
	Revision int64
	// ShrinkAbove, if set, is the size above which history and free pages are dropped.
	ShrinkAbove int64
	CheckPages  bool
	Reserve     int64
}

func (j *Finish) run(input io.Reader) (Result, error) {
	f, err := inspect(j.File)
	if err != nil {
		return Result{}, err
	}
	if err := CheckVersion(f.Version, j.Target); err != nil {
		return Result{}, err
	}
	if j.CheckPages {
		if err := checkPages(j.File); err != nil {
			return Result{}, err
		}
	}
	changed, log := j.Bare, replayer{start: f.Revision, revision: f.Revision, target: j.Revision, unknown: map[int64]bool{}}
	if j.Revision != 0 && j.Revision != f.Revision {
		if err := write(j.File, j.Reserve, func(w *writer) error { return log.replay(w, input) }); err != nil {
			return Result{}, err
		}
		if f, err = inspect(j.File); err != nil {
			return Result{}, err
		}
		changed = true
	}
	if j.ShrinkAbove > 0 && f.Size > j.ShrinkAbove {
		if f, err = shrink(j.File, f.Revision, j.Reserve); err != nil {
			return Result{}, fmt.Errorf("compacting: %w", err)
		}
		changed = true
	}
	if changed {
		f.SHA256, err = seal(j.File, f.Size)
	}
	info, statErr := os.Stat(j.File)
	if err := cmp.Or(err, statErr); err != nil {
		return Result{}, err
	}
	f.Size, f.Time, f.UnknownTTLs = info.Size(), log.time, len(log.unknown)
	return f.Result, nil
}

// shrink compacts and defragments in one copy. Replay keeps every revision, so
// its result may pass a quota that the cluster itself never reached.
func shrink(path string, revision, reserve int64) (facts, error) {
	small := path + ".small"
	err := view(path, func(tx *bolt.Tx) error {
		live, err := liveRevisions(tx.Bucket(schema.Key.Name()), revision)
		if err != nil {
			return err
		}
		return write(small, reserve, func(w *writer) error { return copyLive(w, tx, live, revision) })
	})
	if err == nil {
		err = os.Rename(small, path)
	}
	if err != nil {
		return facts{}, err
	}
	return inspect(path)
}

// liveRevisions finds the entries that hold a key's value at a revision.
func liveRevisions(keys *bolt.Bucket, at int64) (map[mvcc.Revision]bool, error) {
	current := map[string]mvcc.Revision{}
	err := keys.ForEach(func(k, v []byte) error {
		if int64(leading(k)) > at {
			return nil
		}
		var kv mvccpb.KeyValue
		if err := proto.Unmarshal(v, &kv); err != nil {
			return err
		}
		if mvcc.IsTombstone(k) {
			delete(current, string(kv.Key))
		} else {
			current[string(kv.Key)] = mvcc.BytesToRev(k)
		}
		return nil
	})
	live := make(map[mvcc.Revision]bool, len(current))
	for _, revision := range current {
		live[revision] = true
	}
	return live, err
}

func copyLive(w *writer, from *bolt.Tx, live map[mvcc.Revision]bool, revision int64) error {
	err := from.ForEach(func(name []byte, b *bolt.Bucket) error {
		if _, err := w.bucket(name); err != nil {
			return err
		}
		history := string(name) == schema.Key.String()
		return b.ForEach(func(k, v []byte) error {
			if history && !live[mvcc.BytesToRev(k)] {
				return nil
			}
			return w.put(name, k, v)
		})
	})
	for _, key := range [][]byte{schema.ScheduledCompactKeyName, schema.FinishedCompactKeyName} {
		if err == nil {
			err = w.put(schema.Meta.Name(), key, revisionKey(revision, 0))
		}
	}
	return err
}
