package dbstream

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"

	"google.golang.org/protobuf/encoding/protowire"
)

// maxLeaf bounds how far a Scanner reads ahead for one page. bbolt puts at most four large
// values on a page.
const maxLeaf = 256 << 20

// Version is one entry of etcd's "key" bucket: a put, or a deletion, which has only a key.
type Version struct {
	Page                           uint64
	Revision, Sub                  int64
	Deleted                        bool
	Key, Value                     []byte
	CreateRevision, Version, Lease int64
}

// Pages is a set of page numbers.
type Pages []uint64

// Has reports whether a page is in the set.
func (p Pages) Has(id uint64) bool { return id/64 < uint64(len(p)) && p[id/64]&(1<<(id%64)) != 0 }

func (p *Pages) add(id uint64) {
	for uint64(len(*p)) <= id/64 {
		*p = append(*p, 0)
	}
	(*p)[id/64] |= 1 << (id % 64)
}

// Scanner is a writer that finds the keys in a snapshot without keeping the snapshot.
//
// Pages come in any order, and a free one looks like one in use. So it reports the versions on
// every page that could be a leaf of the "key" bucket, and tells at the end which pages were.
type Scanner struct {
	found  func(*Version) error
	head   Head
	window []byte // What has come from page id on.
	id     uint64

	children map[uint64][]uint64
	keyRoot  map[uint64]uint64 // By page of buckets: the top page of "key".
	leaves   Pages             // Those whose every entry made sense.
}

// NewScanner makes a Scanner. The Version that found is given lasts only for the call.
func NewScanner(found func(*Version) error) *Scanner {
	return &Scanner{found: found, children: map[uint64][]uint64{}, keyRoot: map[uint64]uint64{}}
}

// Write fails only with an error of found, or on a file that is no database.
func (s *Scanner) Write(p []byte) (int, error) {
	s.window = append(s.window, p...)
	return len(p), s.advance(false)
}

func (s *Scanner) advance(ended bool) (err error) {
	if s.head.pageSize == 0 {
		if len(s.window) < HeadSize && !ended {
			return nil
		}
		if s.head, err = ParseHead(s.window); err != nil {
			return err
		}
	}
	rest, pageSize := s.window, s.head.pageSize
	if s.id == 0 {
		if int64(len(rest)) < 2*pageSize {
			return nil
		}
		s.head.root = newerRoot(rest, rest[pageSize:])
		rest, s.id = rest[2*pageSize:], 2
	}
	// A free page may claim as its overflow a page that is in use, so none is skipped.
	for ; int64(len(rest)) >= pageSize; rest, s.id = rest[pageSize:], s.id+1 {
		size, whole := s.extent(rest)
		if !whole && !ended {
			break
		}
		if whole && size > 0 {
			if err := s.page(rest[:size]); err != nil {
				return err
			}
		}
	}
	if len(rest) < len(s.window) {
		s.window = s.window[:copy(s.window, rest)]
	}
	return nil
}

// newerRoot chooses between the two meta pages, which differ in a file that was imported bare.
func newerRoot(first, second []byte) uint64 {
	const root, transaction, checksum = 32, 64, 72
	sound := func(meta []byte) bool {
		sum := fnv.New64a()
		_, _ = sum.Write(meta[headerSize:checksum])
		return sum.Sum64() == u64(meta[checksum:])
	}
	if sound(second) && (!sound(first) || u64(second[transaction:]) > u64(first[transaction:])) {
		return u64(second[root:])
	}
	return u64(first[root:])
}

// extent is the number of bytes that the page at the start of p uses, or zero if it is none.
func (s *Scanner) extent(p []byte) (size int64, whole bool) {
	kind, last := u16(p[8:]), int64(u16(p[10:]))*headerSize
	limit := min((u32(p[12:])+1)*s.head.pageSize, maxLeaf)
	size = last + headerSize
	if u64(p) != s.id || kind != leafPage && kind != branchPage || size > limit {
		return 0, true
	}
	if kind == leafPage && last > 0 && size <= int64(len(p)) {
		if size = max(size, last+u32(p[last+4:])+u32(p[last+8:])+u32(p[last+12:])); size > limit {
			return 0, true
		}
	}
	return size, size <= int64(len(p))
}

func (s *Scanner) page(page []byte) error {
	last := lastElement(page)
	if u16(page[8:]) == branchPage {
		children := make([]uint64, 0, last/headerSize)
		for at := int64(headerSize); at <= last; at += headerSize {
			children = append(children, u64(page[at+8:]))
		}
		s.children[s.id] = children
		return nil
	}
	if last == 0 || u32(page[headerSize:]) != bucketFlag {
		return s.leaf(page)
	}
	for at := int64(headerSize); at <= last; at += headerSize {
		name, bucket := leafElement(page, at)
		if string(name) != "key" || len(bucket) < headerSize {
			continue
		}
		if s.keyRoot[s.id] = u64(bucket); u64(bucket) == 0 { // A small bucket lies inline.
			s.keyRoot[s.id] = s.id
			return s.leaf(bucket[headerSize:])
		}
	}
	return nil
}

func (s *Scanner) leaf(page []byte) error {
	var v Version
	for at, last := int64(headerSize), lastElement(page); at <= last; at += headerSize {
		key, value := leafElement(page, at)
		if len(key) != revisionKey && len(key) != revisionKey+1 || key[8] != '_' {
			return nil
		}
		if len(value) == 0 {
			continue // A restore raises the revision with an empty entry.
		}
		v = Version{Page: s.id, Revision: int64(binary.BigEndian.Uint64(key)), Sub: int64(binary.BigEndian.Uint64(key[9:])), Deleted: len(key) > revisionKey}
		if !v.decode(value) {
			return nil
		}
		if err := s.found(&v); err != nil {
			return err
		}
	}
	s.leaves.add(s.id)
	return nil
}

// decode reads an mvccpb.KeyValue without copying it.
func (v *Version) decode(p []byte) bool {
	for len(p) > 0 {
		field, kind, n := protowire.ConsumeTag(p)
		if n < 0 {
			return false
		}
		p = p[n:]
		var number uint64
		switch {
		case field == 1 && kind == protowire.BytesType:
			v.Key, n = protowire.ConsumeBytes(p)
		case field == 5 && kind == protowire.BytesType:
			v.Value, n = protowire.ConsumeBytes(p)
		case kind == protowire.VarintType:
			number, n = protowire.ConsumeVarint(p)
		default:
			n = protowire.ConsumeFieldValue(field, kind, p)
		}
		if n < 0 {
			return false
		}
		switch p = p[n:]; field {
		case 2:
			v.CreateRevision = int64(number)
		case 4:
			v.Version = int64(number)
		case 6:
			v.Lease = int64(number)
		}
	}
	return len(v.Key) > 0
}

// Flush reports the versions that are still held back. Call it once all is written.
func (s *Scanner) Flush() error { return s.advance(true) }

// InUse returns the pages whose versions count. Call it after Flush.
func (s *Scanner) InUse() (Pages, error) {
	buckets, err := s.below(s.head.root)
	if err != nil {
		return nil, err
	}
	for _, page := range buckets {
		root, ok := s.keyRoot[page]
		if !ok {
			continue
		}
		leaves, err := s.below(root)
		var inUse Pages
		for _, id := range leaves {
			if !s.leaves.Has(id) {
				return nil, fmt.Errorf("it is corrupt: its page %d makes no sense", id)
			}
			inUse.add(id)
		}
		return inUse, err
	}
	return nil, errors.New("the database is not etcd's")
}

// below lists the leaves of a tree.
func (s *Scanner) below(root uint64) (leaves []uint64, err error) {
	var seen Pages
	for stack := []uint64{root}; len(stack) > 0; {
		id := stack[len(stack)-1]
		if id >= s.id || seen.Has(id) {
			return nil, fmt.Errorf("it is corrupt: its page %d is missing, or is used twice", id)
		}
		seen.add(id)
		children, branch := s.children[id]
		if stack = append(stack[:len(stack)-1], children...); !branch {
			leaves = append(leaves, id)
		}
	}
	return leaves, nil
}
