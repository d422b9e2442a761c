package offline

import (
	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"etcd-manager/internal/kube"
)

// Census decodes the Kubernetes objects that File holds at a revision. In a child, the
// table of kinds costs the daemon no memory.
type Census struct {
	File     string
	Revision int64
}

func (j *Census) run() (result Result, err error) {
	err = view(j.File, func(tx *bolt.Tx) error {
		keys := tx.Bucket(schema.Key.Name())
		live, err := liveRevisions(keys, j.Revision)
		if err != nil {
			return err
		}
		each := func(f func(key string, value []byte)) error {
			return keys.ForEach(func(k, v []byte) error {
				if !live[mvcc.BytesToRev(k)] {
					return nil
				}
				var kv mvccpb.KeyValue
				err := proto.Unmarshal(v, &kv)
				f(string(kv.Key), kv.Value)
				return err
			})
		}
		var prefix string
		err = each(func(key string, _ []byte) {
			if found, ok := kube.PrefixOf(key); ok && prefix != kube.DefaultPrefix {
				prefix = found
			}
		})
		if err != nil {
			return err
		}
		census := kube.NewCensus(prefix)
		err = each(census.Add)
		result.Objects = census.Counts()
		return err
	})
	return result, err
}
