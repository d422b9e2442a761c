package offline

import (
	"hash/crc32"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
)

// Hash computes what etcd's HashKV would answer for File at Revision, were it
// compacted at Compacted: a checksum of the keys at Revision, and of every change
// between the two. File's own compaction must not be later than Compacted.
type Hash struct {
	File                string
	Revision, Compacted int64
}

func (j *Hash) run() (result Result, err error) {
	db, err := open(j.File, true)
	if err != nil {
		return result, err
	}
	defer db.Close()
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	sum.Write(schema.Key.Name())
	err = db.View(func(tx *bolt.Tx) error {
		keys := tx.Bucket(schema.Key.Name())
		live, err := liveRevisions(keys, j.Revision)
		if err != nil {
			return err
		}
		return keys.ForEach(func(k, v []byte) error {
			if at := mvcc.BytesToRev(k); at.Main <= j.Revision && (at.Main > j.Compacted || live[at]) {
				sum.Write(k)
				sum.Write(v)
			}
			return nil
		})
	})
	return Result{Hash: sum.Sum32()}, err
}
