package history

import (
	"bytes"
	"context"
	"time"

	"etcd-manager/backup/internal/spill"
)

// Filter chooses what is read.
type Filter struct {
	// Match is nil for every key. It is also asked about stale keys, which are never reported.
	Match func(key string) bool
	// Reduce, if set, returns what to keep in place of a value, which saves time and temporary
	// space. Initial is true for a value from before the span.
	Reduce func(key string, value []byte, initial bool) []byte
}

// Entry is a key as etcd held it.
type Entry struct {
	Key   string
	Value []byte
	// Size is that of the whole value, whatever Filter.Reduce kept.
	Size                                        int
	CreateRevision, ModRevision, Version, Lease int64
}

// Kind says what happened to a key.
type Kind string

// The kinds of change.
const (
	Existing Kind = "existing"
	Created  Kind = "created"
	Changed  Kind = "changed"
	Deleted  Kind = "deleted"
)

// Change is what happened to one key. Before and After are nil where it is absent.
type Change struct {
	Key           string
	Kind          Kind
	Before, After *Entry
	// At is the first point that is known to have After, and Prior the last that has Before.
	At, Prior Point
	// Late marks a change that the log saw while catching up, so perhaps long after it was made.
	Late bool
	// Across is empty for a change from the log. Any other was found by comparing two states,
	// and may stand for many.
	Across BreakKind
}

// Keys calls f with each key at a point, in order.
func (t *Timeline) Keys(ctx context.Context, at Point, filter Filter, f func(Entry) error) error {
	r := t.newReading(at, filter)
	defer r.spool.Close()
	if err := r.plan(at.Backup, at.Revision); err != nil {
		return err
	}
	if err := r.gather(ctx, false); err != nil {
		return err
	}
	return r.follow(ctx, func(m *move) error {
		e, err := r.entry(string(m.key), &m.after)
		if err != nil {
			return err
		}
		return f(*e)
	})
}

// ChangesByKey calls f with the changes in a span: by key, and each key's oldest first.
func (t *Timeline) ChangesByKey(ctx context.Context, span Span, filter Filter, f func(Change) error) error {
	r := t.newReading(span.From, filter)
	defer r.spool.Close()
	return r.moves(ctx, span, func(m *move) error { return r.deliver(m, f) })
}

// Changes calls f with the changes in a span, in the order in which they happened.
func (t *Timeline) Changes(ctx context.Context, span Span, filter Filter, f func(Change) error) error {
	r := t.newReading(span.From, filter)
	defer r.spool.Close()
	byAge := spill.NewSorter(r.spool, t.memory)
	var order, encoded []byte
	err := r.moves(ctx, span, func(m *move) error {
		order = append(appendOrder(order[:0], m.after.step, m.after.revision, m.after.sub), m.key...)
		encoded = m.appendTo(encoded[:0])
		return byAge.Add(order, encoded)
	})
	if err != nil {
		return err
	}
	var m move
	return byAge.Drain(ctx, func(_, encoded []byte) error {
		m.read(encoded)
		return r.deliver(&m, f)
	})
}

func (r *reading) moves(ctx context.Context, span Span, moved func(*move) error) error {
	if err := r.planSpan(span); err != nil {
		return err
	}
	if err := r.gather(ctx, !span.Existing); err != nil {
		return err
	}
	return r.follow(ctx, func(m *move) error {
		if m.existing && !span.Existing {
			return nil
		}
		return moved(m)
	})
}

func (r *reading) planSpan(span Span) error {
	if span.From == span.To { // It need not be on the timeline.
		return r.plan(span.To.Backup, span.To.Revision)
	}
	first, last, err := r.bounds(span)
	if err != nil {
		return err
	}
	for i := first; i <= last; i++ {
		base, end := r.stretches[i].start(), r.stretches[i].end
		if i == first {
			base = span.From
		}
		if i == last {
			end = span.To
		}
		if err := r.plan(base.Backup, end.Revision); err != nil {
			return err
		}
	}
	return nil
}

// Diff calls f with each key that differs between two points, in order. They may be of
// different histories, and in either order.
func (t *Timeline) Diff(ctx context.Context, from, to Point, filter Filter, f func(Change) error) error {
	r := t.newReading(from, filter)
	defer r.spool.Close()
	var net move
	finish := func() error {
		if len(net.key) == 0 || net.before.same(&net.after) {
			return nil
		}
		c, err := r.change(&net)
		if c.Prior, c.At = from, to; err != nil {
			return err
		}
		return f(c)
	}
	if err := r.planDiff(from, to); err != nil {
		return err
	}
	if err := r.gather(ctx, true); err != nil {
		return err
	}
	err := r.follow(ctx, func(m *move) error {
		if !bytes.Equal(m.key, net.key) {
			if err := finish(); err != nil {
				return err
			}
			if net.key, net.before = append(net.key[:0], m.key...), m.before; m.existing {
				net.before = m.after
			}
		}
		net.after = m.after
		return nil
	})
	if err != nil {
		return err
	}
	return finish()
}

// planDiff reads one snapshot where the log joins the two points, and else one for each.
func (r *reading) planDiff(from, to Point) error {
	if first, last, err := r.bounds(Span{From: from, To: to}); err == nil && first == last {
		return r.plan(from.Backup, to.Revision)
	}
	if err := r.plan(from.Backup, from.Revision); err != nil {
		return err
	}
	return r.plan(to.Backup, to.Revision)
}

func (r *reading) entry(key string, v *record) (*Entry, error) {
	if v.deleted {
		return nil, nil
	}
	e := &Entry{Key: key, Value: make([]byte, v.length), Size: int(v.size), CreateRevision: v.created, ModRevision: v.revision, Version: v.version, Lease: v.lease}
	_, err := r.spool.ReadAt(e.Value, v.offset)
	return e, err
}

func (r *reading) change(m *move) (c Change, err error) {
	switch c.Key, c.Kind = string(m.key), Changed; {
	case m.existing:
		c.Kind = Existing
	case m.before.deleted:
		c.Kind = Created
	case m.after.deleted:
		c.Kind = Deleted
	}
	if c.Before, err = r.entry(c.Key, &m.before); err == nil {
		c.After, err = r.entry(c.Key, &m.after)
	}
	return c, err
}

// deliver places a move of a span on the timeline.
func (r *reading) deliver(m *move, f func(Change) error) error {
	c, err := r.change(m)
	if err != nil {
		return err
	}
	s := &r.steps[m.after.step]
	switch i := r.place[s.snapshot.Name]; {
	case m.existing:
		c.At = Point{Backup: r.from.Backup, Revision: r.from.Revision, Time: r.from.Time}
	case s.isLog():
		seen := time.Unix(0, m.after.time).UTC()
		c.At, c.Late = r.stretches[i].at(m.after.revision, seen), m.after.late
		c.Prior = r.stretches[i].at(m.after.revision-1, seen.Add(-time.Duration(max(m.after.sincePrior, 0))))
	default:
		b := r.breakAfter(i - 1)
		c.Prior, c.At, c.Across = b.From, b.To, b.Kind
	}
	return f(c)
}
