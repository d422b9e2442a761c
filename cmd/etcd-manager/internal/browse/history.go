package browse

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/history"
	"etcd-manager/internal/kube"
	"etcd-manager/internal/text"
)

// Deleting is the change that gives an object its deletion mark. The object stays until its
// finalizers are done.
const Deleting history.Kind = "deleting"

// Subject says which key something is about.
type Subject struct {
	// Object names it as the commands take it.
	Object string `json:"object"`
	Key    string `json:"key"`
}

func (b *Browser) subject(key string) Subject {
	return Subject{Object: b.Catalog.Describe(key), Key: key}
}

// Event is one line of a history.
type Event struct {
	Subject
	Change history.Kind `json:"change"`
	// Time is when it was recorded. Revision is that of the write, and zero for a deletion
	// that only a comparison shows.
	Time     time.Time `json:"time"`
	Revision int64     `json:"revision,omitempty"`
	Manager  string    `json:"manager,omitempty"`
	// Encrypted says that the value stays closed, so that its manager and any deletion mark are unknown.
	Encrypted bool `json:"encrypted,omitempty"`
	Late      bool `json:"late,omitempty"`
	// Across is set where the log does not have the change, which lies somewhere between Before and After.
	Across history.BreakKind `json:"across,omitempty"`
	Before history.Point     `json:"before,omitzero"`
	After  history.Point     `json:"after"`
}

// HistoryOptions narrow a history.
type HistoryOptions struct {
	Since, Until time.Time
	OnlyDeleted  bool
}

// History calls f with each event, oldest first.
func (b *Browser) History(ctx context.Context, o HistoryOptions, f func(Event) error) error {
	span, err := b.span(ctx, o)
	if err != nil {
		return err
	}
	selection, err := b.Select(ctx, span.To)
	if err != nil {
		return err
	}
	span.Existing = o.Since.IsZero() && !o.OnlyDeleted && !selection.All()
	b.noteGrain(span)
	search, listed := selection.Search(), false
	filter := b.filter(selection, search)
	if o.OnlyDeleted {
		filter.Reduce = func(string, []byte, bool) []byte { return nil }
	}
	var last history.Change
	err = b.Timeline.Changes(ctx, span, filter, func(c history.Change) error {
		e, wanted := b.event(c)
		if !wanted || o.OnlyDeleted && c.Kind != history.Deleted {
			return nil
		}
		last, listed = c, true
		return f(e)
	})
	if err == nil && !selection.All() {
		err = b.unmatched(ctx, selection, search, span.To)
	}
	switch {
	case err != nil:
		return err
	case !listed:
		b.Note(fmt.Sprintf("No such change is recorded between %s, and %s.", span.From, span.To))
	case last.Kind == history.Deleted:
		what := b.Catalog.Describe(last.Key)
		if !strings.HasPrefix(last.Key, "/") { // It would be taken for an object's name.
			what = "--prefix=" + what
		}
		b.Note(b.command("show", what, b.Timeline.Flags(last.Prior, "to")) + " shows what was deleted last.")
	}
	if o.Until.IsZero() || o.Until.After(b.Timeline.Newest().Time) {
		return b.Timeline.Whole()
	}
	return nil
}

func (b *Browser) span(ctx context.Context, o HistoryOptions) (span history.Span, err error) {
	span = history.Span{From: b.Timeline.Oldest(), To: b.Timeline.Newest()}
	switch {
	case o.Until.IsZero():
	case o.Until.Before(span.To.Time): // It may lie in a gap, which the span would end before.
		span.To, err = b.At(ctx, backup.Request{ToTime: o.Until})
	default:
		span.To, err = b.Timeline.Near(ctx, o.Until)
	}
	if !o.Since.IsZero() && err == nil {
		span.From, err = b.since(ctx, o.Since)
	}
	return span, err
}

// noteGrain says where a span is not known change by change.
func (b *Browser) noteGrain(span history.Span) {
	var coarse []history.Break
	for _, br := range b.Timeline.Breaks(span) {
		if br.Kind == history.Snapshots {
			coarse = append(coarse, br)
		} else {
			b.Note(fmt.Sprintf("Warning: %s. Only their difference is known.", br))
		}
	}
	if len(coarse) > 0 {
		b.Note(fmt.Sprintf("The grain is coarser between %s and %s: where no change log is kept, only the difference from one snapshot to the next is known.",
			history.Stamp(coarse[0].From.Time), history.Stamp(coarse[len(coarse)-1].To.Time)))
	}
}

func (b *Browser) event(c history.Change) (e Event, wanted bool) {
	e = Event{Subject: b.subject(c.Key), Change: c.Kind, Time: c.At.Time, Late: c.Late, Across: c.Across, Before: c.Prior, After: c.At}
	if c.After == nil {
		if c.Across == "" {
			e.Revision = c.At.Revision
		}
		return e, true
	}
	m, plain := b.meta(c.After), b.plain(c.After)
	e.Revision, e.Manager, e.Encrypted = c.After.ModRevision, m.Manager, plain == nil
	if c.Kind == history.Changed && m.Manager != "" {
		e.Manager = kube.Writer(b.plain(c.Before), plain)
	}
	if c.Kind == history.Changed && !m.Deleted.IsZero() && b.meta(c.Before).Deleted.IsZero() {
		e.Change, e.Manager = Deleting, "" // Kubernetes does not record who deletes.
	}
	return e, !b.onlyBeats(c, m)
}

// EventPrinter returns a function that writes events as a table. The columns have fixed widths,
// so that no line waits for the last.
func (b *Browser) EventPrinter(w io.Writer) func(Event) error {
	const row = "%-24s  %10s  %-8s  %-25s  %s\n"
	var started bool
	var explained history.Point
	return func(e Event) error {
		if !started {
			started = true
			fmt.Fprintf(w, row, "TIME", "REVISION", "CHANGE", "BY", "OBJECT")
		}
		if e.After != explained && e.Change == history.Existing {
			fmt.Fprintf(w, "(The oldest state that is kept, %s:)\n", b.Timeline.Flags(e.After, "to"))
		} else if e.After != explained && e.Across != "" {
			fmt.Fprintf(w, "(Somewhere between %s and %s, where %s:)\n", b.Timeline.Flags(e.Before, "to"), b.Timeline.Flags(e.After, "to"), e.Across.Reason())
		} else if e.Across == "" && e.Change != history.Existing && explained != (history.Point{}) {
			fmt.Fprintln(w, "(From the change log:)")
		}
		if explained = e.After; e.Across == "" && e.Change != history.Existing {
			explained = history.Point{}
		}
		revision, by, object := "-", cmp.Or(text.Clean(e.Manager), "-"), e.Object
		if e.Revision != 0 {
			revision = fmt.Sprint(e.Revision)
		}
		if e.Encrypted {
			by = "(encrypted)"
		}
		if e.Late {
			object += "  (recorded late)"
		}
		_, err := fmt.Fprintf(w, row, history.Stamp(e.Time), revision, e.Change, by, object)
		return err
	}
}
