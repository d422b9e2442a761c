package offline

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/segment"
)

// endedLeaseTTL is the least, in seconds, for a lease that ended before its TTL was asked for.
const endedLeaseTTL = 60

// WriteSegment frames a compressed segment for the input of a Finish job.
func WriteSegment(w io.Writer, s catalog.Segment, compressed []byte) error {
	for _, part := range [][]byte{[]byte(s.Key()), compressed} {
		if _, err := w.Write(binary.BigEndian.AppendUint32(nil, uint32(len(part)))); err != nil {
			return err
		}
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return nil
}

func readFrame(r io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	return data, err
}

// DecodeSegment decodes the segment stored at key, and checks that it belongs there.
func DecodeSegment(key string, compressed []byte) (*segment.Segment, error) {
	s, err := segment.Decode(compressed)
	if err != nil {
		return nil, fmt.Errorf("change log segment %s: %w", key, err)
	}
	return s, checkPlace(key, s)
}

// CheckSegment judges a segment as DecodeSegment does, in fixed memory.
func CheckSegment(key string, compressed io.Reader) error {
	s, err := segment.Skim(compressed)
	if err != nil {
		return fmt.Errorf("change log segment %s: %w", key, err)
	}
	return checkPlace(key, s)
}

func checkPlace(key string, s *segment.Segment) error {
	first, last := s.Txns[0], s.Txns[len(s.Txns)-1]
	own := catalog.Segment{Token: s.Token, First: first.Revision, Last: last.Revision, FirstTime: first.Time, LastTime: last.Time}
	sealed := own
	sealed.Encrypted = true
	if key != own.Key() && key != sealed.Key() {
		return fmt.Errorf("change log segment %s is corrupt: its content belongs at %.200s", key, own.Key())
	}
	return nil
}

// replayer writes transactions into etcd's buckets just as etcd wrote them, so
// each key keeps its revisions and version.
type replayer struct {
	start, revision, target int64
	time                    time.Time
	unknown                 map[int64]bool // Leases whose TTL nothing has shown so far.
}

func (r *replayer) replay(w *writer, input io.Reader) error {
	if r.revision > r.target {
		return fmt.Errorf("the snapshot is at revision %d, past the wanted %d: choose an older backup", r.revision, r.target)
	}
	for r.revision < r.target {
		key, keyErr := readFrame(input)
		data, dataErr := readFrame(input)
		if errors.Join(keyErr, dataErr) != nil {
			return r.gap()
		}
		s, err := DecodeSegment(string(key), data)
		if err != nil {
			return fmt.Errorf("%w; --to-revision %d restores what precedes it", err, r.revision)
		}
		if err := r.applySegment(w, s); err != nil {
			return err
		}
	}
	return nil
}

func (r *replayer) gap() error {
	return fmt.Errorf("the change log has a gap after revision %d: --to-revision %[1]d restores what precedes it", r.revision)
}

func (r *replayer) applySegment(w *writer, s *segment.Segment) error {
	granted, ended := map[int64]bool{0: true}, int64(endedLeaseTTL)
	for _, ttl := range s.Leases {
		ended = max(ended, ttl)
	}
	for _, txn := range s.Txns {
		switch {
		case txn.Revision <= r.start || txn.Revision > r.target:
			continue
		case txn.Revision > r.revision+1:
			return r.gap()
		}
		again := txn.Revision <= r.revision
		for sub, c := range txn.Changes {
			if !granted[c.Lease] {
				granted[c.Lease] = true
				if err := r.grant(w, c.Lease, s.Leases[c.Lease], ended); err != nil {
					return err
				}
			}
			if err := apply(w, txn.Revision, int64(sub), c, again); err != nil {
				return err
			}
		}
		if !again {
			r.revision, r.time = txn.Revision, txn.Time
		}
	}
	return nil
}

// grant never gives a lease that may still have been alive less than it had: a key that
// stays too long can be deleted, but one that has expired is lost.
func (r *replayer) grant(w *writer, id, ttl, ended int64) error {
	leases, err := w.bucket(schema.Lease.Name())
	if err != nil {
		return err
	}
	key := binary.BigEndian.AppendUint64(nil, uint64(id))
	switch {
	case ttl > 0:
		delete(r.unknown, id)
	case leases.Get(key) != nil:
		return nil
	case ttl == segment.TTLGone:
		ttl = ended
	default:
		ttl, r.unknown[id] = lease.MaxLeaseTTL, true
	}
	value, err := proto.Marshal(&leasepb.Lease{ID: id, TTL: ttl})
	if err != nil {
		return err
	}
	return w.put(schema.Lease.Name(), key, value)
}

// apply writes a change; or, if an overlapping segment has done so, checks that both agree.
func apply(w *writer, revision, sub int64, c segment.Change, again bool) error {
	key, kv := revisionKey(revision, sub), &mvccpb.KeyValue{Key: c.Key}
	if c.Delete {
		key = append(key, 't')
	} else {
		kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease = c.Value, c.CreateRevision, revision, c.Version, c.Lease
	}
	value, err := proto.Marshal(kv)
	if err != nil {
		return err
	}
	if !again {
		return w.put(schema.Key.Name(), key, value)
	}
	keys, err := w.bucket(schema.Key.Name())
	if err == nil && !bytes.Equal(keys.Get(key), value) {
		return fmt.Errorf("the change log has two different changes for revision %d: --to-revision %d restores what precedes it", revision, revision-1)
	}
	return err
}
