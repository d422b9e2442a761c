package dbstream

import (
	"encoding/binary"
	"errors"
	"slices"
)

// bbolt's file format, which is little-endian on every platform that etcd supports.
const (
	// HeadSize is how much of a file ParseHead needs.
	HeadSize = 80

	boltMagic   = 0xED0CDAED
	headerSize  = 16 // Of a page, and also of an element and of a bucket.
	branchPage  = 1
	leafPage    = 2
	bucketFlag  = 1
	revisionKey = 17 // A tombstone's key has one byte more.

	maxBucketPage = 1 << 20
	maxCaptures   = 64
)

func u16(p []byte) int    { return int(binary.LittleEndian.Uint16(p)) }
func u32(p []byte) int64  { return int64(binary.LittleEndian.Uint32(p)) }
func u64(p []byte) uint64 { return binary.LittleEndian.Uint64(p) }

// Head is what a database's first page says.
type Head struct {
	Size     int64
	pageSize int64
	root     uint64
}

// ParseHead reads the start of a database.
func ParseHead(p []byte) (Head, error) {
	if len(p) < HeadSize || u32(p[16:]) != boltMagic {
		return Head{}, errors.New("it is not an etcd snapshot")
	}
	h, pages := Head{pageSize: u32(p[24:]), root: u64(p[32:])}, u64(p[56:])
	if h.pageSize < 512 || h.pageSize > 1<<20 || pages > 1<<40 {
		return Head{}, errors.New("it is corrupt: its first page makes no sense")
	}
	h.Size = int64(pages) * h.pageSize
	return h, nil
}

// Tracker is a writer that finds a snapshot's revision, which etcd does not tell
// and which moves on while the snapshot is requested.
//
// The revision is the last key of the "key" bucket. Pages come in any order, and
// free ones may hold anything, even later writes. So the Tracker notes a little
// about each page that could lie on the path to that key, and walks the path at
// the end.
type Tracker struct {
	floor    int64
	head     Head
	broken   bool
	page     []byte // Being filled.
	id       uint64
	captures []*capture

	rootPages []uint64
	keyRoot   map[uint64]uint64 // By page of buckets: the top page of "key".
	lastChild map[uint64]uint64
	revision  map[uint64]int64 // By leaf, if above floor.
}

// capture waits for bytes that may lie in a page's overflow.
type capture struct {
	offset int64
	data   []byte
	done   func([]byte)
}

// NewTracker makes a Tracker for a snapshot whose revision is at least floor.
func NewTracker(floor int64) *Tracker {
	return &Tracker{floor: floor, keyRoot: map[uint64]uint64{}, lastChild: map[uint64]uint64{}, revision: map[uint64]int64{}}
}

func (t *Tracker) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0 && !t.broken; {
		want := max(int(t.head.pageSize), HeadSize)
		n := min(want-len(t.page), len(rest))
		t.page, rest = append(t.page, rest[:n]...), rest[n:]
		switch {
		case len(t.page) < want:
		case t.head.pageSize == 0:
			head, err := ParseHead(t.page)
			t.head, t.broken, t.rootPages = head, err != nil, []uint64{head.root}
		default:
			t.note(t.page)
			t.fill(t.page)
			t.page, t.id = t.page[:0], t.id+1
		}
	}
	return len(p), nil
}

// lastElement is the offset of a page's last element, or zero.
func lastElement(page []byte) int64 {
	if len(page) < headerSize || (u16(page[10:])+1)*headerSize > len(page) {
		return 0
	}
	return int64(u16(page[10:]) * headerSize)
}

func (t *Tracker) note(page []byte) {
	id, last := t.id, lastElement(page)
	if u64(page) != id || last == 0 {
		return
	}
	element := page[last:]
	switch kind := u16(page[8:]); {
	case kind == branchPage && id == t.head.root:
		for at := int64(headerSize); at <= last; at += headerSize {
			t.rootPages = append(t.rootPages, u64(page[at+8:]))
		}
	case kind == branchPage:
		t.lastChild[id] = u64(element[8:])
	case kind == leafPage && u32(element) == bucketFlag:
		size := min((u32(page[12:])+1)*t.head.pageSize, maxBucketPage)
		t.await(0, size, func(whole []byte) { t.noteBuckets(id, whole) })
	case kind == leafPage && u32(element[8:]) >= revisionKey:
		t.await(last+u32(element[4:]), revisionKey, func(key []byte) { t.noteKey(id, key) })
	}
}

func (t *Tracker) await(offset, size int64, done func([]byte)) {
	if len(t.captures) == maxCaptures { // Only free pages overlap, so the oldest is one.
		t.captures = slices.Delete(t.captures, 0, 1)
	}
	t.captures = append(t.captures, &capture{offset: offset, data: make([]byte, 0, size), done: done})
}

func (t *Tracker) fill(page []byte) {
	t.captures = slices.DeleteFunc(t.captures, func(c *capture) bool {
		skip := min(c.offset, int64(len(page)))
		part := page[skip:]
		c.offset -= skip
		c.data = append(c.data, part[:min(len(part), cap(c.data)-len(c.data))]...)
		if len(c.data) < cap(c.data) {
			return false
		}
		c.done(c.data)
		return true
	})
}

// leafElement returns nothing for an element that does not fit its page.
func leafElement(page []byte, at int64) (key, value []byte) {
	start := at + u32(page[at+4:])
	middle := start + u32(page[at+8:])
	end := middle + u32(page[at+12:])
	if end > int64(len(page)) {
		return nil, nil
	}
	return page[start:middle], page[middle:end]
}

func (t *Tracker) noteBuckets(id uint64, page []byte) {
	for at := lastElement(page); at > 0; at -= headerSize {
		name, bucket := leafElement(page, at)
		if string(name) != "key" || len(bucket) < headerSize {
			continue
		}
		t.keyRoot[id] = u64(bucket)
		if inline := bucket[headerSize:]; u64(bucket) == 0 && lastElement(inline) > 0 {
			key, _ := leafElement(inline, lastElement(inline))
			t.keyRoot[id] = id
			t.noteKey(id, key)
		}
	}
}

func (t *Tracker) noteKey(id uint64, key []byte) {
	if len(key) < revisionKey || key[8] != '_' {
		return
	}
	if revision := int64(binary.BigEndian.Uint64(key)); revision > t.floor {
		t.revision[id] = revision
	}
}

// Revision is that of the last change in what was written, and at least the floor.
func (t *Tracker) Revision() int64 {
	for _, root := range t.rootPages {
		id, ok := t.keyRoot[root]
		for depth := 0; ok && depth < 64; depth++ {
			if revision, found := t.revision[id]; found {
				return revision
			}
			id, ok = t.lastChild[id]
		}
	}
	return t.floor
}
