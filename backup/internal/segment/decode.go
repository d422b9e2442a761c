package segment

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/klauspost/compress/gzip"

	"etcd-manager/internal/model"
)

var (
	// ErrTooLarge is the error for a segment past MaxSize.
	ErrTooLarge = fmt.Errorf("larger than the limit of %d bytes", MaxSize)
	errMismatch = errors.New("corrupt: its records do not match its header")
)

// Decode reads what Encode wrote.
func Decode(compressed []byte) (*Segment, error) {
	r, err := open(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	if r.more == nil {
		return parse(r.rest)
	}
	if _, err := r.segment(); err != nil {
		return nil, err
	}
	data := make([]byte, r.size)
	z, err := gzip.NewReader(bytes.NewReader(compressed))
	if err == nil {
		_, err = io.ReadFull(z, data)
	}
	if err != nil {
		return nil, err
	}
	return parse(data)
}

// Skim checks all that Decode does, in fixed memory. Its result has no leases, and
// only the first and the last transaction, without their changes.
func Skim(compressed io.Reader) (*Segment, error) {
	limited := &io.LimitedReader{R: compressed, N: MaxSize + 1}
	r, err := open(limited)
	var s *Segment
	if err == nil {
		s, err = r.segment()
	}
	if limited.N == 0 {
		return nil, ErrTooLarge
	}
	return s, err
}

func parse(data []byte) (*Segment, error) {
	return (&reader{rest: data, size: int64(len(data)), keep: true}).segment()
}

// reader yields zeros once it has met bad data.
type reader struct {
	rest []byte
	err  error
	// keep is false while skimming. Rest then lies in window, which is refilled until more is nil.
	keep   bool
	window []byte
	more   io.Reader
	size   int64 // Of all that has been in rest.
}

// open starts to skim. A segment of the usual size is then whole in rest, and its checksum holds.
func open(compressed io.Reader) (*reader, error) {
	z, err := gzip.NewReader(compressed)
	if err != nil {
		return nil, fmt.Errorf("not gzip data: %w", err)
	}
	start, err := io.ReadAll(io.LimitReader(z, UsualSize))
	if err != nil {
		return nil, fmt.Errorf("truncated or corrupt: %w", err)
	}
	r := &reader{rest: start, window: start, size: int64(len(start))}
	if len(start) == UsualSize {
		r.more = z
	}
	return r, nil
}

// fill reads on until rest holds any number, or all that is left.
func (r *reader) fill() {
	for r.more != nil && r.err == nil && len(r.rest) < binary.MaxVarintLen64 {
		kept := copy(r.window, r.rest)
		n, err := r.more.Read(r.window[kept:])
		r.rest, r.size = r.window[:kept+n], r.size+int64(n)
		switch {
		case r.size > MaxSize:
			r.err = ErrTooLarge
		case err == io.EOF: //nolint:errorlint // A wrapped EOF is a source's failure, not its end.
			r.more = nil
		case err != nil:
			r.err = fmt.Errorf("truncated or corrupt: %w", err)
		}
	}
}

func (r *reader) require(ok bool) {
	if !ok {
		r.err = cmp.Or(r.err, errMismatch)
	}
}

func (r *reader) segment() (*Segment, error) {
	var ok bool
	if r.rest, ok = bytes.CutPrefix(r.rest, []byte(magic)); !ok {
		return nil, errors.New("not a change log segment")
	}
	v := r.number()
	if v > version {
		return nil, &model.NewerFormatError{File: "the segment", Format: int(v)}
	}
	s := &Segment{Token: model.Token(r.bytes(r.count())), Leases: map[int64]int64{}}
	first, last := r.number(), r.number()
	r.require(v >= 1 && first >= 1 && last >= first)
	for n := r.count(); n > 0 && r.err == nil; n-- {
		if id, ttl := r.number(), r.number(); r.keep {
			s.Leases[id] = ttl
		}
	}
	for i := int64(0); i <= last-first && r.err == nil; i++ {
		if t := r.txn(first + i); r.keep || i == 0 || t.Revision == last {
			s.Txns = append(s.Txns, t)
		}
	}
	r.fill()
	r.require(len(r.rest) == 0)
	if r.err != nil {
		return nil, r.err
	}
	return s, nil
}

func (r *reader) number() int64 {
	if len(r.rest) < binary.MaxVarintLen64 {
		r.fill()
	}
	v, n := binary.Varint(r.rest)
	r.require(n > 0)
	if r.err != nil {
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// count is a number of bytes or records to come. It is refused at once if they cannot fit.
func (r *reader) count() int64 {
	n := r.number()
	r.require(n >= 0)
	if r.err == nil && n > MaxSize-r.size+int64(len(r.rest)) {
		r.err = ErrTooLarge
	}
	return n
}

// bytes returns only their end if they are more than the window holds.
func (r *reader) bytes(n int64) []byte {
	for r.more != nil && r.err == nil && n > int64(len(r.rest)) {
		n, r.rest = n-int64(len(r.rest)), nil
		r.fill()
	}
	r.require(n <= int64(len(r.rest)))
	if r.err != nil {
		return nil
	}
	v := r.rest[:n:n]
	r.rest = r.rest[n:]
	return v
}

func (r *reader) txn(revision int64) Txn {
	t := Txn{Revision: revision, Time: time.Unix(0, r.number()).UTC(), Late: r.number() != 0}
	n := r.count()
	r.require(n > 0)
	for ; n > 0 && r.err == nil; n-- {
		c := Change{Delete: r.number() != 0, Key: r.bytes(r.count())}
		r.require(len(c.Key) > 0)
		if !c.Delete {
			c.Value, c.CreateRevision, c.Version, c.Lease = r.bytes(r.count()), r.number(), r.number(), r.number()
		}
		if r.keep {
			t.Changes = append(t.Changes, c)
		}
	}
	return t
}
