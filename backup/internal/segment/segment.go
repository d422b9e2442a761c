// Package segment encodes one piece of the change log: whole transactions of
// consecutive revisions, and the leases that they use.
package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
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

// Decode reads what Encode wrote.
func Decode(compressed []byte) (*Segment, error) {
	z, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, fmt.Errorf("not gzip data: %w", err)
	}
	data, err := io.ReadAll(io.LimitReader(z, MaxSize+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("truncated or corrupt: %w", err)
	case len(data) > MaxSize:
		return nil, fmt.Errorf("larger than the limit of %d bytes", MaxSize)
	}
	return parse(data)
}

func parse(data []byte) (*Segment, error) {
	rest, ok := bytes.CutPrefix(data, []byte(magic))
	if !ok {
		return nil, errors.New("not a change log segment")
	}
	r := reader{rest: rest}
	v := r.number()
	if v > version {
		return nil, &model.NewerFormatError{File: "the segment", Format: int(v)}
	}
	s := &Segment{Token: model.Token(r.bytes()), Leases: map[int64]int64{}}
	first, last := r.number(), r.number()
	for n := r.number(); n > 0 && !r.bad; n-- {
		id := r.number()
		s.Leases[id] = r.number()
	}
	r.bad = r.bad || v < 1 || first < 1 || last < first
	for i := int64(0); i <= last-first && !r.bad; i++ {
		s.Txns = append(s.Txns, r.txn(first+i))
	}
	if r.bad || len(r.rest) > 0 {
		return nil, errors.New("corrupt: its records do not match its header")
	}
	return s, nil
}

// reader yields zeros once it has met bad data.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) number() int64 {
	v, n := binary.Varint(r.rest)
	r.bad = r.bad || n <= 0
	if r.bad {
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *reader) bytes() []byte {
	n := r.number()
	r.bad = r.bad || n < 0 || n > int64(len(r.rest))
	if r.bad {
		return nil
	}
	v := r.rest[:n:n]
	r.rest = r.rest[n:]
	return v
}

func (r *reader) txn(revision int64) Txn {
	t := Txn{Revision: revision, Time: time.Unix(0, r.number()).UTC(), Late: r.number() != 0}
	for n := r.number(); n > 0 && !r.bad; n-- {
		c := Change{Delete: r.number() != 0, Key: r.bytes()}
		if !c.Delete {
			c.Value, c.CreateRevision, c.Version, c.Lease = r.bytes(), r.number(), r.number(), r.number()
		}
		r.bad = r.bad || len(c.Key) == 0
		t.Changes = append(t.Changes, c)
	}
	r.bad = r.bad || len(t.Changes) == 0
	return t
}
