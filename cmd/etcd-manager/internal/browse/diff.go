package browse

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/rogpeppe/go-internal/diff"

	"etcd-manager/backup/history"
)

// Difference is how one key differs between two states.
type Difference struct {
	Subject
	Change history.Kind `json:"change"`
	// FromRevision and ToRevision are those at which each version was written.
	FromRevision int64 `json:"fromRevision,omitempty"`
	ToRevision   int64 `json:"toRevision,omitempty"`
	// Hunks are the unified diff, without its header. There are none if nothing visible differs.
	Hunks  string `json:"diff"`
	Hidden bool   `json:"hidden,omitempty"`
}

// Diff calls f with each selected key whose value differs between two points.
func (b *Browser) Diff(ctx context.Context, from, to history.Point, f func(Difference) error) error {
	return b.differing(ctx, from, to, func(c history.Change) error {
		d := Difference{Subject: b.subject(c.Key), Change: c.Kind}
		var before, after []byte
		if c.Before != nil {
			before, d.FromRevision = c.Before.Value, c.Before.ModRevision
		}
		if c.After != nil {
			after, d.ToRevision = c.After.Value, c.After.ModRevision
		}
		texts := b.Viewer.Compare(c.Key, before, after)
		unified := diff.Diff("", []byte(texts.Before), "", []byte(texts.After))
		if start := bytes.Index(unified, []byte("@@")); start >= 0 {
			d.Hunks = string(unified[start:])
		}
		d.Hidden = texts.Hidden
		return f(d)
	})
}

// differing leaves out heartbeats, and keys that were written again as they were.
func (b *Browser) differing(ctx context.Context, from, to history.Point, f func(history.Change) error) error {
	later := to
	if b.Timeline.After(from, to) {
		later = from
	}
	selection, err := b.Select(ctx, later)
	if err != nil {
		return err
	}
	search := selection.Search()
	err = b.Timeline.Diff(ctx, from, to, b.filter(selection, search), func(c history.Change) error {
		if c.Kind == history.Changed && (b.alike(c.Before, c.After) || b.onlyBeats(c, b.meta(c.After))) {
			return nil
		}
		return f(c)
	})
	if err != nil || selection.All() {
		return err
	}
	return b.unmatched(ctx, selection, search, later)
}

// alike looks through encryption, which gives each write a new ciphertext.
func (b *Browser) alike(before, after *history.Entry) bool {
	x, y := b.plain(before), b.plain(after)
	return bytes.Equal(before.Value, after.Value) || x != nil && y != nil && bytes.Equal(x, y)
}

// Write prints the difference as part of a unified diff.
func (d Difference) Write(w io.Writer) error {
	side := func(revision int64) string {
		if revision == 0 {
			return "/dev/null"
		}
		return fmt.Sprintf("%s\t(revision %d)", d.Object, revision)
	}
	hunks := d.Hunks
	if hunks == "" {
		hunks = "(written again, with no change but in its field managers)\n"
	}
	_, err := fmt.Fprintf(w, "%s %s\n--- %s\n+++ %s\n%s", d.Change, d.Object, side(d.FromRevision), side(d.ToRevision), hunks)
	return err
}
