package offline

import (
	"hash/crc32"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"etcd-manager/backup/internal/segment"
)

// Hash computes what etcd's HashKV would answer for File at Revision, were it
// compacted at Compacted: a checksum of the keys at Revision, and of every change
// between the two. File's own compaction must not be later than Compacted.
type Hash struct {
	File                string
	Revision, Compacted int64
	// Through, if set, has the changes after Revision and up to it summed up as well.
	Through int64
}

func (j *Hash) run() (result Result, err error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	sum.Write(schema.Key.Name())
	err = view(j.File, func(tx *bolt.Tx) error {
		keys := tx.Bucket(schema.Key.Name())
		var live map[mvcc.Revision]bool
		if j.Compacted > 0 {
			if live, err = liveRevisions(keys, j.Revision); err != nil {
				return err
			}
		}
		if result.Changes, err = digest(keys, j.Revision, j.Through); err != nil {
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
	result.Hash = sum.Sum32()
	return result, err
}

// digest sums up the changes after one revision and up to another, as the change log does.
func digest(keys *bolt.Bucket, after, upTo int64) (d segment.Digest, err error) {
	cursor := keys.Cursor()
	for k, v := cursor.Seek(revisionKey(after+1, 0)); k != nil && int64(leading(k)) <= upTo; {
		var events []*mvccpb.Event
		for revision := leading(k); k != nil && leading(k) == revision; k, v = cursor.Next() {
			e := &mvccpb.Event{Kv: &mvccpb.KeyValue{}}
			if err := proto.Unmarshal(v, e.Kv); err != nil {
				return d, err
			}
			e.Kv.ModRevision = int64(revision)
			if mvcc.IsTombstone(k) {
				e.Type = mvccpb.Event_DELETE
			}
			events = append(events, e)
		}
		d.Add(events)
	}
	return d, nil
}
