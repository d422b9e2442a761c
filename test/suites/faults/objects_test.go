//go:build linux

package faults

import (
	"context"
	"fmt"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/test/rig"
)

// undeleted keys take several transactions to put back.
const undeleted = 500

// restoreObjects deletes keys, and queues their return. The round's other faults strike meanwhile.
func (s *soak) restoreObjects(at target) func() {
	client, prefix := at.load.client, fmt.Sprintf("/objects/%d/", at.turn)
	read := func() (all []*mvccpb.KeyValue) {
		rig.Try(s.T, "a read of "+prefix, func(ctx context.Context) error {
			r, err := client.Get(ctx, prefix, clientv3.WithPrefix())
			if err == nil {
				all = r.Kvs
			}
			return err
		})
		return all
	}
	remove := func() {
		rig.Try(s.T, "the deletion of "+prefix, func(ctx context.Context) error {
			_, err := client.Delete(ctx, prefix, clientv3.WithPrefix())
			return err
		})
	}
	rig.Fill(s.T, client, prefix, undeleted, 64)
	want := read()
	remove()
	at.Run("restore-objects", "--prefix="+prefix, "--yes")
	s.afterRound = append(s.afterRound, func() {
		got := read()
		if len(got) != undeleted {
			s.T.Fatalf("%d of %d keys under %s are back in %s: %+v", len(got), undeleted, prefix, at.Name, s.requests(at.cluster))
		}
		for i, kv := range got {
			if string(kv.Key) != string(want[i].Key) || string(kv.Value) != string(want[i].Value) || kv.Version != 1 {
				s.T.Fatalf("%s was to be put back once with %q, and is %v", want[i].Key, want[i].Value, kv)
			}
		}
		remove()
	})
	return nil
}
