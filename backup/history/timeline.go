// Package history reads etcd's past from the repository, with no etcd: the keys at a point, and
// the changes in a span. It knows keys and bytes only, and its memory does not grow with them.
package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
)

// searchBudget is how many stored bytes of older snapshots Back takes in beyond the change log.
const searchBudget = 256 << 20

// Options say how a Timeline reads.
type Options struct {
	// TempDir takes what does not fit in memory. Empty means os.TempDir.
	TempDir string
	// Progress, if set, hears how far each read has come. It hears 100 before the first result.
	Progress func(percent int)
}

// Timeline is the states that the cluster went through, in that order, as one listing of the
// store showed them. After a restore or a fork it goes on with what the cluster then held.
type Timeline struct {
	repo      *backup.Repository
	catalog   *catalog.Catalog
	options   Options
	memory    int // For each of the spool and the sorters.
	stretches []stretch
	place     map[string]int // The stretch of each snapshot that is on the timeline.
}

// stretch is snapshots that the log joins, so that every revision from the first to the end is known.
type stretch struct {
	snapshots []catalog.Snapshot
	end       Point
}

func (s stretch) start() Point { return pointOf(s.snapshots[0]) }

func (s stretch) logged() bool { return s.end.Revision > s.snapshots[0].Revision }

// at is a revision of the stretch, reached from the nearest snapshot.
func (s stretch) at(revision int64, t time.Time) Point {
	i := sort.Search(len(s.snapshots), func(i int) bool { return s.snapshots[i].Revision > revision })
	return Point{Backup: s.snapshots[max(i-1, 0)].Name, Revision: revision, Time: t}
}

// Open lists the store. It refuses one with no backup.
func Open(ctx context.Context, repo *backup.Repository, options Options) (*Timeline, error) {
	c, err := repo.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	if len(c.Snapshots) == 0 {
		return nil, repo.NoBackup()
	}
	t := &Timeline{repo: repo, catalog: c, options: options, memory: 4 << 20, place: map[string]int{}}
	// An import is dated by its import, and is no moment of this cluster's past.
	imported := func(s catalog.Snapshot) bool { return s.Token == "" && !s.Foreign() }
	lived := slices.DeleteFunc(slices.Clone(c.Snapshots), imported)
	if len(lived) == 0 {
		lived = c.Snapshots
	}
	for _, s := range lived {
		t.add(s)
	}
	return t, nil
}

func (t *Timeline) add(s catalog.Snapshot) {
	var last *stretch
	if n := len(t.stretches); n > 0 && t.stretches[n-1].snapshots[0].Token != "" {
		last = &t.stretches[n-1]
	}
	switch {
	case last != nil && s.Foreign() && !s.Time.After(last.end.Time):
		return // During a migration both take backups, and ours tell more.
	case last == nil || s.Token != last.snapshots[0].Token || s.Revision > last.end.Revision:
		t.stretches = append(t.stretches, stretch{})
		last = &t.stretches[len(t.stretches)-1]
	}
	last.snapshots = append(last.snapshots, s)
	last.end = Point{Backup: s.Name}
	last.end.Revision, last.end.Time = t.catalog.Reach(s)
	t.place[s.Name] = len(t.stretches) - 1
}

// Oldest is the first state that is kept.
func (t *Timeline) Oldest() Point { return t.stretches[0].start() }

// Newest is the last state that can be read.
func (t *Timeline) Newest() Point { return t.stretches[len(t.stretches)-1].end }

// Whole fails if the store shows changes after Newest, which a gap or a damaged segment cuts off.
func (t *Timeline) Whole() error {
	last := t.stretches[len(t.stretches)-1]
	token := last.snapshots[0].Token
	if end := max(t.catalog.LogEnd(token), t.catalog.DamagedLogEnd(token)); end > last.end.Revision {
		return backup.Refuse("the change log has a gap after %s, and no snapshot follows it, so the changes up to revision %d cannot be read: ask for revision %d or an earlier one, or take a snapshot with `etcd-manager backup`",
			last.end, end, last.end.Revision)
	}
	return nil
}

// BreakKind says why the changes between two neighbouring states are not known one by one.
type BreakKind string

// The kinds of break.
const (
	Snapshots BreakKind = "snapshots" // No log is kept of that time.
	Gap       BreakKind = "gap"       // The log has a hole.
	Restore   BreakKind = "restore"   // A new generation began.
	Fork      BreakKind = "fork"      // The cluster went back in time.
)

// Reason says it as a clause.
func (k BreakKind) Reason() string {
	return map[BreakKind]string{
		Snapshots: "only snapshots are kept",
		Gap:       "the change log has a gap",
		Restore:   "the cluster was restored, recovered or reset",
		Fork:      "the cluster went back in time",
	}[k]
}

// Break lies between two states that only a comparison joins.
type Break struct {
	Kind BreakKind `json:"kind"`
	From Point     `json:"from"`
	To   Point     `json:"to"`
}

func (b Break) String() string {
	return fmt.Sprintf("%s between %s, and %s", b.Kind.Reason(), b.From, b.To)
}

// breakAfter describes what follows a stretch that is not the last.
func (t *Timeline) breakAfter(i int) Break {
	before, after := t.stretches[i], t.stretches[i+1]
	b := Break{Kind: Snapshots, From: before.end, To: after.start()}
	from, to := before.snapshots[0].Token, after.snapshots[0].Token
	runs := t.catalog.Logs[from]
	switch {
	case from == "" || to == "":
	case catalog.GenerationOf(from) != catalog.GenerationOf(to):
		b.Kind = Restore
	case from != to && catalog.Label(to) == to && to != catalog.GenerationOf(to):
		b.Kind = Fork
	case from != to && b.From.Revision == b.To.Revision:
	case len(runs) > 0 && runs[0].First <= b.From.Revision && t.catalog.LogEnd(to) > b.From.Revision:
		b.Kind = Gap
	}
	return b
}

// Span is the changes after From, up to and including To.
type Span struct {
	From, To Point
	// Existing adds a Change of that kind for each key at From.
	Existing bool
}

// Breaks lists those in a span, oldest first.
func (t *Timeline) Breaks(span Span) (breaks []Break) {
	first, last, err := t.bounds(span)
	for i := first; i < last && err == nil; i++ {
		breaks = append(breaks, t.breakAfter(i))
	}
	return breaks
}

// bounds finds the stretches in which a span starts and ends.
func (t *Timeline) bounds(span Span) (first, last int, err error) {
	for _, p := range []Point{span.From, span.To} {
		if _, ok := t.place[p.Backup]; !ok {
			return 0, 0, backup.Refuse("backup %s is imported, or is a second record of its time, so no changes lead to it or from it", p.Backup)
		}
	}
	if t.After(span.From, span.To) {
		return 0, 0, backup.Refuse("%s comes after %s: give the earlier one first", span.From, span.To)
	}
	return t.place[span.From.Backup], t.place[span.To.Backup], nil
}

// After reports whether a is a later state than b. A backup that is not on the timeline has no order.
func (t *Timeline) After(a, b Point) bool {
	i, aPlaced := t.place[a.Backup]
	j, bPlaced := t.place[b.Backup]
	return aPlaced && bPlaced && cmp.Or(cmp.Compare(i, j), cmp.Compare(a.Revision, b.Revision)) > 0
}

// Unbroken is the earliest point from which every change up to p is known.
func (t *Timeline) Unbroken(p Point) Point {
	if i, ok := t.place[p.Backup]; ok {
		return t.stretches[i].start()
	}
	return p
}

// Back cuts the past into adjoining spans, newest first, for a search that is likely to end
// early. Beyond the log each step reads whole snapshots, so it may stop short of Oldest.
func (t *Timeline) Back(until Point) (spans []Span) {
	i, ok := t.place[until.Backup]
	if !ok {
		return nil
	}
	reach := func(from Point) {
		if t.After(until, from) {
			spans, until = append(spans, Span{From: from, To: until}), from
		}
	}
	base, _ := t.catalog.Find(until.Backup)
	reach(pointOf(base))
	reach(t.stretches[i].start())
	// The stretch before a break is always taken, as it may hold the log of a minute ago.
	for spent := int64(0); i > 0 && spent < searchBudget; i-- {
		spent += t.stretches[i].snapshots[0].Size + t.stretches[i-1].snapshots[0].Size
		reach(t.stretches[i-1].start())
	}
	return spans
}
