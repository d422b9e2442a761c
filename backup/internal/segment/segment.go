// Package segment encodes one piece of the change log: whole transactions of
// consecutive revisions, and the leases that they use.
package segment

import (
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"etcd-manager/internal/model"
)

const (
	magic   = "ETCDMLOG"
	version = 1
	// MaxSize bounds a segment, compressed or not. Only one huge transaction,
	// such as a delete of millions of keys, can come near it.
	MaxSize = 1 << 30
	// UsualSize is above that of a segment without one. No more is held before Skim has found it sound.
	UsualSize = 4 << 20
)

// What stands in for a lease's granted TTL when that is not known.
const (
	TTLUnknown int64 = 0  // etcd did not answer.
	TTLGone    int64 = -1 // The lease had already ended.
)

// Change is one put or delete. A delete has only a key.
type Change struct {
	Delete                         bool
	Key, Value                     []byte
	CreateRevision, Version, Lease int64
}

// Txn is everything that one revision changed.
type Txn struct {
	Revision int64
	// Time is when it was observed, which is never before it was made. Late
	// marks one observed while catching up, so perhaps long after.
	Time    time.Time
	Late    bool
	Changes []Change
}

// Segment is a decoded segment. It has at least one transaction.
type Segment struct {
	Token  model.Token
	Leases map[int64]int64 // Granted TTL in seconds, by lease ID.
	Txns   []Txn
}

// Builder collects transactions, whose revisions must be consecutive.
type Builder struct {
	First, Last         int64
	FirstTime, LastTime time.Time
	Digest              Digest
	body                []byte
}

// Size is the number of bytes held.
func (b *Builder) Size() int { return len(b.body) }

// Add appends the events of one revision.
func (b *Builder) Add(events []*mvccpb.Event, at time.Time, late bool) {
	b.Last, b.LastTime = events[0].Kv.ModRevision, at
	if b.First == 0 {
		b.First, b.FirstTime = b.Last, at
	}
	p := appendBool(binary.AppendVarint(b.body, at.UnixNano()), late)
	b.body = appendChanges(p, events)
	b.Digest.add(b.Last, b.body[len(p):])
}

func appendChanges(p []byte, events []*mvccpb.Event) []byte {
	p = binary.AppendVarint(p, int64(len(events)))
	for _, e := range events {
		deleted := e.Type == mvccpb.Event_DELETE
		p = appendBytes(appendBool(p, deleted), e.Kv.Key)
		if !deleted {
			p = appendBytes(p, e.Kv.Value)
			p = binary.AppendVarint(p, e.Kv.CreateRevision)
			p = binary.AppendVarint(p, e.Kv.Version)
			p = binary.AppendVarint(p, e.Kv.Lease)
		}
	}
	return p
}

// Encode writes the segment, compressed, with a comment in gzip's header.
func (b *Builder) Encode(w io.Writer, token model.Token, leases map[int64]int64, comment string) error {
	head := binary.AppendVarint([]byte(magic), version)
	head = appendBytes(head, []byte(token))
	head = binary.AppendVarint(head, b.First)
	head = binary.AppendVarint(head, b.Last)
	head = binary.AppendVarint(head, int64(len(leases)))
	for _, id := range slices.Sorted(maps.Keys(leases)) {
		head = binary.AppendVarint(binary.AppendVarint(head, id), leases[id])
	}
	z, err := gzip.NewWriterLevel(w, gzip.BestSpeed)
	if err != nil {
		return err
	}
	z.Comment = comment
	_, headErr := z.Write(head)
	_, bodyErr := z.Write(b.body)
	return errors.Join(headErr, bodyErr, z.Close())
}

func appendBool(p []byte, v bool) []byte {
	if v {
		return binary.AppendVarint(p, 1)
	}
	return binary.AppendVarint(p, 0)
}

func appendBytes(p, v []byte) []byte {
	return append(binary.AppendVarint(p, int64(len(v))), v...)
}
