package spill

import (
	"bufio"
	"bytes"
	"container/heap"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

const (
	runBuffer = 16 << 10
	// itemCost is the memory that an item takes beside its bytes.
	itemCost = 12
)

// Sorter orders pairs of byte strings: by the first, and then by the second. What passes its
// limit goes to a Spool as a sorted run, and the runs are merged at the end.
type Sorter struct {
	spool *Spool
	limit int
	arena []byte
	items []item
	runs  []*io.SectionReader
}

type item struct{ start, middle, end uint32 }

// NewSorter makes a Sorter that holds about limit bytes in memory.
func NewSorter(spool *Spool, limit int) *Sorter { return &Sorter{spool: spool, limit: limit} }

// Add copies a pair in.
func (s *Sorter) Add(name, rest []byte) error {
	start := len(s.arena)
	s.arena = append(append(s.arena, name...), rest...)
	s.items = append(s.items, item{uint32(start), uint32(start + len(name)), uint32(len(s.arena))})
	if len(s.arena)+len(s.items)*itemCost < s.limit {
		return nil
	}
	return s.spill()
}

func compare(aName, aRest, bName, bRest []byte) int {
	if order := bytes.Compare(aName, bName); order != 0 {
		return order
	}
	return bytes.Compare(aRest, bRest)
}

func (s *Sorter) eachHeld(f func(name, rest []byte) error) error {
	slices.SortFunc(s.items, func(a, b item) int {
		return compare(s.arena[a.start:a.middle], s.arena[a.middle:a.end], s.arena[b.start:b.middle], s.arena[b.middle:b.end])
	})
	for _, i := range s.items {
		if err := f(s.arena[i.start:i.middle], s.arena[i.middle:i.end]); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sorter) spill() error {
	var framed []byte
	start := s.spool.Size()
	err := s.eachHeld(func(name, rest []byte) error {
		framed = binary.AppendUvarint(binary.AppendUvarint(framed[:0], uint64(len(name))), uint64(len(rest)))
		framed = append(append(framed, name...), rest...)
		_, err := s.spool.Write(framed)
		return err
	})
	s.runs = append(s.runs, io.NewSectionReader(s.spool, start, s.spool.Size()-start))
	s.arena, s.items = s.arena[:0], s.items[:0]
	return err
}

// Drain calls f with every pair in order. The bytes last only for the call. Call it once.
func (s *Sorter) Drain(ctx context.Context, f func(name, rest []byte) error) error {
	each := func(name, rest []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return f(name, rest)
	}
	if len(s.runs) == 0 {
		return s.eachHeld(each)
	}
	if err := s.spill(); err != nil {
		return err
	}
	s.arena, s.items = nil, nil
	var open cursors
	for _, run := range s.runs {
		c := &cursor{run: bufio.NewReaderSize(run, runBuffer)}
		if more, err := c.next(); err != nil {
			return err
		} else if more {
			heap.Push(&open, c)
		}
	}
	for len(open) > 0 {
		if err := each(open[0].name, open[0].rest); err != nil {
			return err
		}
		switch more, err := open[0].next(); {
		case err != nil:
			return err
		case more:
			heap.Fix(&open, 0)
		default:
			heap.Pop(&open)
		}
	}
	return nil
}

// cursor is at one pair of a run.
type cursor struct {
	run              *bufio.Reader
	both, name, rest []byte
}

func (c *cursor) next() (more bool, err error) {
	nameSize, err := binary.ReadUvarint(c.run)
	if errors.Is(err, io.EOF) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	restSize, err := binary.ReadUvarint(c.run)
	if err != nil {
		return false, unexpected(err)
	}
	size := int(nameSize + restSize)
	c.both = slices.Grow(c.both[:0], size)[:size]
	c.name, c.rest = c.both[:nameSize], c.both[nameSize:]
	_, err = io.ReadFull(c.run, c.both)
	return true, unexpected(err)
}

// cursors is a heap.Interface.
type cursors []*cursor

func (h cursors) Len() int           { return len(h) }
func (h cursors) Less(i, j int) bool { return compare(h[i].name, h[i].rest, h[j].name, h[j].rest) < 0 }
func (h cursors) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *cursors) Push(c any)        { *h = append(*h, c.(*cursor)) }

func (h *cursors) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
