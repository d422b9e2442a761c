package history

import (
	"encoding/binary"
)

// record is what is sorted for each version of a key. Its value stays in the spool.
type record struct {
	// step, revision and sub put the versions of one key in order.
	step, revision, sub     int64
	deleted, late           bool
	created, version, lease int64
	// size and sum are of the whole value, and offset and length say where what is kept of it lies.
	size, sum, offset, length int64
	page                      int64 // In a snapshot.
	// time is when the log saw it, and sincePrior how long that was after the revision before.
	time, sincePrior int64
}

func (r *record) numbers() [10]*int64 {
	return [...]*int64{&r.created, &r.version, &r.lease, &r.size, &r.sum, &r.offset, &r.length, &r.page, &r.time, &r.sincePrior}
}

// appendOrder writes numbers so that they sort as bytes.
func appendOrder(p []byte, step, revision, sub int64) []byte {
	p = binary.BigEndian.AppendUint32(p, uint32(step))
	p = binary.BigEndian.AppendUint64(p, uint64(revision))
	return binary.BigEndian.AppendUint32(p, uint32(sub))
}

const orderSize = 16

func bit(b bool) byte {
	if b {
		return 1
	}
	return 0
}

func (r *record) appendTo(p []byte) []byte {
	p = append(appendOrder(p, r.step, r.revision, r.sub), bit(r.deleted), bit(r.late))
	for _, n := range r.numbers() {
		p = binary.AppendVarint(p, *n)
	}
	return p
}

// cut reads what appendTo wrote, and returns what follows it.
func (r *record) cut(p []byte) []byte {
	r.step, r.revision, r.sub = int64(binary.BigEndian.Uint32(p)), int64(binary.BigEndian.Uint64(p[4:])), int64(binary.BigEndian.Uint32(p[12:]))
	r.deleted, r.late, p = p[orderSize] == 1, p[orderSize+1] == 1, p[orderSize+2:]
	for _, field := range r.numbers() {
		value, n := binary.Varint(p)
		*field, p = value, p[n:]
	}
	return p
}

// same reports whether two records leave a key alike. Revisions alone do not show that, as a
// fork uses them again.
func (r *record) same(o *record) bool {
	if r.deleted || o.deleted {
		return r.deleted == o.deleted
	}
	return r.revision == o.revision && r.created == o.created && r.version == o.version && r.lease == o.lease && r.size == o.size && r.sum == o.sum
}

// move takes a key from one record to the next. A record that is deleted stands for an absent key.
type move struct {
	key           []byte
	before, after record
	// existing marks the state in which the span finds the key.
	existing bool
}

func (m *move) appendTo(p []byte) []byte {
	return append(append(m.after.appendTo(m.before.appendTo(p)), bit(m.existing)), m.key...)
}

func (m *move) read(p []byte) {
	p = m.after.cut(m.before.cut(p))
	m.existing, m.key = p[0] == 1, p[1:]
}
