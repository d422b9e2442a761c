package catalog

import (
	"cmp"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// Mixed reports whether the generation records can change the order of the snapshots.
func (c *Catalog) Mixed() bool {
	return slices.ContainsFunc(c.Snapshots, func(s Snapshot) bool {
		return placeOf(s.Token).generation != placeOf(c.Snapshots[0].Token).generation
	})
}

// Arrange puts the snapshots in order, given the last generation record, which may be nil.
// Ours go by lineage, history and revision, whatever their dates. Dates only place those
// that have no lineage among them.
func (c *Catalog) Arrange(last *model.Generation) {
	lineage := last.Lineage()
	// A chain is snapshots whose order is known: those of the lineage, or of one other generation.
	type link struct {
		chain               model.Token
		generation, history int
	}
	links := map[model.Token]link{}
	for generation, all := range c.histories {
		l := link{chain: generation, generation: slices.Index(lineage, generation)}
		if l.generation >= 0 {
			l.chain = last.Token
		}
		for i, history := range all {
			links[history] = link{l.chain, l.generation, i}
		}
	}
	slices.SortStableFunc(c.Snapshots, func(a, b Snapshot) int {
		x, y := links[a.Token], links[b.Token]
		return cmp.Or(cmp.Compare(x.chain, y.chain), cmp.Compare(x.generation, y.generation), cmp.Compare(x.history, y.history),
			cmp.Compare(a.Revision, b.Revision), a.Order.Compare(b.Order))
	})
	var reached time.Time
	var source Snapshot
	if last != nil && last.Origin == model.FromBackup {
		source, _ = c.Find(last.Source)
	}
	for i := range c.Snapshots {
		s := &c.Snapshots[i]
		if s.Token == "" || i > 0 && links[c.Snapshots[i-1].Token].chain != links[s.Token].chain {
			reached = time.Time{}
		}
		reached = later(reached, s.Order)
		if source.Name != "" && placeOf(s.Token).generation == last.Token {
			reached = later(reached, source.Order.Add(1)) // A generation follows what it was restored from.
		}
		s.rank = reached
	}
	slices.SortStableFunc(c.Snapshots, func(a, b Snapshot) int {
		if a.Token == "" && b.Token == "" && a.rank.Equal(b.rank) {
			return cmp.Compare(a.Name, b.Name)
		}
		return a.rank.Compare(b.rank)
	})
}

// OrderAfter is the Order for a new snapshot of a time, which puts it after all others.
func (c *Catalog) OrderAfter(t time.Time) time.Time {
	for _, s := range c.Snapshots {
		t = later(t, s.Order.Add(1))
	}
	return t
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
