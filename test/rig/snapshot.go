package rig

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"
)

// Keyspace is all that etcd holds at one revision, in the order of the keys.
type Keyspace struct {
	Revision int64
	Keys     []*mvccpb.KeyValue
}

// ReadAll returns every key once the cluster answers.
func ReadAll(t testing.TB, client *clientv3.Client) (all Keyspace) {
	t.Helper()
	Try(t, "a read of every key", func(ctx context.Context) error {
		r, err := client.Get(ctx, "\x00", clientv3.WithFromKey())
		if err == nil {
			all = Keyspace{r.Header.Revision, r.Kvs}
		}
		return err
	})
	return all
}

// ReadSnapshot reads a snapshot file with none of the product's code, and starts no etcd.
func ReadSnapshot(path string) (Keyspace, error) {
	db, err := bolt.Open(path, 0o400, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return Keyspace{}, err
	}
	defer db.Close()
	all, live := Keyspace{Revision: 1}, map[string]*mvccpb.KeyValue{}
	err = db.View(func(tx *bolt.Tx) error {
		if compacted := tx.Bucket(schema.Meta.Name()).Get(schema.ScheduledCompactKeyName); compacted != nil {
			all.Revision = int64(binary.BigEndian.Uint64(compacted))
		}
		return tx.Bucket(schema.Key.Name()).ForEach(func(revision, value []byte) error {
			kv := new(mvccpb.KeyValue)
			if err := proto.Unmarshal(value, kv); err != nil {
				return err
			}
			all.Revision, live[string(kv.Key)] = max(all.Revision, mvcc.BytesToRev(revision).Main), kv
			// A restore raises the revision by an entry that has no key.
			if len(kv.Key) == 0 || mvcc.IsTombstone(revision) {
				delete(live, string(kv.Key))
			}
			return nil
		})
	})
	for _, key := range slices.Sorted(maps.Keys(live)) {
		all.Keys = append(all.Keys, live[key])
	}
	return all, err
}
