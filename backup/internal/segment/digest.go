package segment

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Digest sums transactions up, however they are cut into segments and whenever they were seen.
type Digest [sha256.Size]byte

// Add adds the events of one revision.
func (d *Digest) Add(events []*mvccpb.Event) {
	d.add(events[0].Kv.ModRevision, appendChanges(nil, events))
}

// Merge adds the transactions of another Digest.
func (d *Digest) Merge(other Digest) { subtle.XORBytes(d[:], d[:], other[:]) }

func (d *Digest) add(revision int64, changes []byte) {
	sum := sha256.Sum256(changes)
	var numbered [sha256.Size + 8]byte
	d.Merge(sha256.Sum256(binary.BigEndian.AppendUint64(append(numbered[:0], sum[:]...), uint64(revision))))
}

// Wrote reports whether the change is the put that left a key as it is.
func (c Change) Wrote(kv *mvccpb.KeyValue) bool {
	return !c.Delete && bytes.Equal(c.Key, kv.Key) && bytes.Equal(c.Value, kv.Value) &&
		c.CreateRevision == kv.CreateRevision && c.Version == kv.Version && c.Lease == kv.Lease
}
