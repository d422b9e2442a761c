// Package catalog makes sense of a store's listing: which backups there are,
// how far the change log reaches from each, and what retention lets go. It does
// no I/O and reads no clock.
package catalog

import (
	"cmp"
	"slices"
	"sort"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// Snapshot is one backup's folder.
type Snapshot struct {
	Name      string
	Time      time.Time
	Size      int64 // As stored.
	Encrypted bool
	// These are zero for a backup of kOps' etcd-manager. An imported one has no Token.
	Token    model.Token
	Revision int64
	Version  model.Version
	// Order is Time, unless its writer saw a backup with a later date. It is then just after that.
	Order time.Time
	// Kept is the label under which retention leaves it alone, if any.
	Kept string
	// Files is the last whole set of included files, and PartialFiles a later one that lacks a path.
	Files, PartialFiles FileSet

	rank time.Time
}

// Foreign reports whether kOps' etcd-manager took the snapshot.
func (s Snapshot) Foreign() bool { return s.Revision == 0 }

// Segment is one object of the change log.
type Segment struct {
	Token               model.Token
	First, Last         int64
	FirstTime, LastTime time.Time
	Encrypted           bool
}

// Run is an unbroken stretch of one generation's log. Its segments are ordered
// by first revision, and may overlap.
type Run struct {
	First, Last int64
	LastTime    time.Time
	Segments    []Segment
}

// Leftover is what remains of a write or a removal of ours that was cut short,
// or is still under way.
type Leftover struct {
	Name    string
	Touched time.Time
	Keys    []string // In the order in which to delete them.
}

// Catalog is the content of a store.
type Catalog struct {
	Snapshots []Snapshot // Oldest first, as Arrange has it.
	Hollow    []string   // Names with metadata but no data, oldest first.
	Leftovers []Leftover
	Logs      map[model.Token][]Run
	// Damaged and DamagedSegments are what a check has marked so. Snapshots and Logs lack them.
	Damaged         []Snapshot
	DamagedSegments []Segment
	Verdicts        Verdicts
	// Touched is when a snapshot's folder was last written, by the store's own clock.
	Touched time.Time

	histories map[model.Token][]model.Token // By generation.
}

// New reads listings, each in key order. It passes over stray files.
func New(snapshots, log []store.Object) *Catalog {
	c := &Catalog{Logs: map[model.Token][]Run{}, Verdicts: verdictsIn(snapshots, log)}
	for len(snapshots) > 0 {
		name, _, _ := strings.Cut(snapshots[0].Key, "/")
		n := 1
		for n < len(snapshots) && strings.HasPrefix(snapshots[n].Key, name+"/") && snapshots[0].Key != name {
			n++
		}
		c.addFolder(name, snapshots[:n])
		snapshots = snapshots[n:]
	}
	for _, o := range log {
		if s, ok := parseSegment(o.Key); ok && c.Verdicts[o.Key].Damaged {
			c.DamagedSegments = append(c.DamagedSegments, s)
		} else if ok {
			c.addSegment(s)
		}
	}
	c.addOrphanedVerdicts(log)
	c.arrangeHistories()
	c.Arrange(nil)
	return c
}

func (c *Catalog) addFolder(name string, objects []store.Object) {
	t, ok := ParseName(name)
	if !ok {
		return
	}
	s := Snapshot{Name: name, Time: t}
	sizes := map[string]int64{}
	var touched time.Time
	for _, o := range objects {
		sizes[o.Key] = o.Size
		if o.Modified.After(touched) {
			touched = o.Modified
		}
		if described, ok := s.withFacts(o.Key); ok {
			s = described
		}
		if order, ok := s.parseOrder(o.Key); ok {
			s.Order = order
		}
	}
	if s.Order.IsZero() {
		s.Order = s.Time
	}
	c.Touched = later(c.Touched, touched)
	has := func(key string) bool { _, ok := sizes[key]; return ok }
	s.Encrypted = !has(name+"/"+plainMeta) && (has(name+"/"+encryptedMeta) || has(name+"/"+encryptedData))
	s.Size = sizes[s.DataKey()]

	s, marks := s.withMarks(objects)

	left := []string{s.PendingKey()}
	switch {
	case has(s.MetaKey()) && has(s.DataKey()) && c.Verdicts[s.Subject()].Damaged:
		c.Damaged = append(c.Damaged, s)
	case has(s.MetaKey()) && has(s.DataKey()):
		c.Snapshots = append(c.Snapshots, s)
	case has(s.MetaKey()):
		c.Hollow = append(c.Hollow, name)
	case s.Kept != "" && has(s.DataKey()): // Someone else has removed its metadata.
	case has(s.PendingKey()) || !s.Foreign():
		left = slices.Concat([]string{s.DataKey(), s.OrderKey()}, marks, []string{s.FactsKey(), s.PendingKey()})
	case !has(s.DataKey()):
		left = marks
	}
	left = slices.DeleteFunc(left, func(key string) bool { return !has(key) })
	if len(left) > 0 {
		c.Leftovers = append(c.Leftovers, Leftover{Name: name, Touched: touched, Keys: left})
	}
}

func (c *Catalog) addSegment(s Segment) {
	runs := c.Logs[s.Token]
	if len(runs) == 0 || s.First > runs[len(runs)-1].Last+1 {
		runs = append(runs, Run{First: s.First})
		c.Logs[s.Token] = runs
	}
	run := &runs[len(runs)-1]
	run.Segments = append(run.Segments, s)
	if s.Last > run.Last {
		run.Last, run.LastTime = s.Last, s.LastTime
	}
}

// Find looks a snapshot up by name.
func (c *Catalog) Find(name string) (Snapshot, bool) {
	return c.NewestWhere(func(s Snapshot) bool { return s.Name == name })
}

// NewestWhere returns the newest snapshot that matches.
func (c *Catalog) NewestWhere(match func(Snapshot) bool) (Snapshot, bool) {
	for _, s := range slices.Backward(c.Snapshots) {
		if match(s) {
			return s, true
		}
	}
	return Snapshot{}, false
}

// NewestOf returns the snapshot of a generation that is furthest on. Revisions
// decide, since the clocks of nodes may differ.
func (c *Catalog) NewestOf(token model.Token) (best Snapshot, found bool) {
	for _, s := range c.Snapshots {
		if s.Token == token && s.Revision >= best.Revision {
			best, found = s, true
		}
	}
	return best, found
}

// Latest is the snapshot that "latest" stands for.
func (c *Catalog) Latest() (Snapshot, bool) {
	return c.Freshest(func(Snapshot) bool { return true })
}

// Encrypted reports whether the cluster's last backup or segment is encrypted; or, if it
// has none, the last of any.
func (c *Catalog) Encrypted() bool {
	s, ok := c.NewestWhere(func(s Snapshot) bool { return s.Token != "" })
	if !ok {
		s, _ = c.Latest()
	}
	if slices.ContainsFunc(c.Damaged, func(d Snapshot) bool { return d.Encrypted && d.Order.After(s.Order) }) {
		return true
	}
	if end := c.LogEnd(s.Token); end > s.Revision {
		segments, _ := c.Cover(s.Token, end-1, end)
		return s.Encrypted || segments[0].Encrypted
	}
	return s.Encrypted
}

// Freshest is the newest snapshot that matches, unless kOps took it and the log of
// one of ours reaches past it. During a migration both take backups.
func (c *Catalog) Freshest(match func(Snapshot) bool) (Snapshot, bool) {
	s, ok := c.NewestWhere(match)
	if own, found := c.NewestWhere(func(s Snapshot) bool { return s.Token != "" && match(s) }); found && s.Foreign() {
		if _, end := c.Reach(own); end.After(s.Time) {
			return own, true
		}
	}
	return s, ok
}

// RunAt returns the run that holds a revision, or starts just after it.
func (c *Catalog) RunAt(token model.Token, revision int64) (Run, bool) {
	runs := c.Logs[token]
	i := sort.Search(len(runs), func(i int) bool { return runs[i].Last >= revision })
	if i == len(runs) || runs[i].First > revision+1 {
		return Run{}, false
	}
	return runs[i], true
}

// Reach is the last state that can be restored from a snapshot.
func (c *Catalog) Reach(s Snapshot) (revision int64, at time.Time) {
	run, ok := c.RunAt(s.Token, s.Revision)
	if !ok || run.Last == s.Revision {
		return s.Revision, s.Time
	}
	return run.Last, slices.MaxFunc([]time.Time{s.Time, run.LastTime}, time.Time.Compare)
}

// LogEnd is the highest revision in a generation's log, or zero.
func (c *Catalog) LogEnd(token model.Token) int64 {
	if runs := c.Logs[token]; len(runs) > 0 {
		return runs[len(runs)-1].Last
	}
	return 0
}

// End is the last state of a history that the store has, whether or not it can be restored.
func (c *Catalog) End(token model.Token) (revision int64, at time.Time) {
	newest, _ := c.NewestOf(token)
	if runs := c.Logs[token]; c.LogEnd(token) > newest.Revision {
		return runs[len(runs)-1].Last, runs[len(runs)-1].LastTime
	}
	return newest.Revision, newest.Time
}

// Cover returns segments that hold every revision after one and up to another,
// leaving out those that add nothing. It reports false if there is a gap.
func (c *Catalog) Cover(token model.Token, after, upTo int64) (cover []Segment, whole bool) {
	run, _ := c.RunAt(token, after)
	for _, s := range run.Segments {
		if after < upTo && s.Last > after {
			cover, after = append(cover, s), s.Last
		}
	}
	return cover, after >= upTo
}

// SpanStart is the time of the oldest snapshot from which the log leads, with no
// gap, to a revision. It is zero if there is none.
func (c *Catalog) SpanStart(token model.Token, revision int64) time.Time {
	if run, ok := c.RunAt(token, revision); ok {
		revision = run.First - 1
	}
	for _, s := range c.Snapshots {
		if s.Token != token || s.Revision < revision {
			continue
		}
		// Where one history starts just as the one before ends, nothing is missing between them.
		if before := c.previous(token); before != "" && placeOf(token).unproven {
			if end, _ := c.End(before); end == s.Revision {
				return cmp.Or(c.SpanStart(before, end), s.Time)
			}
		}
		return s.Time
	}
	return time.Time{}
}

// HighestRevision is the highest that any snapshot or segment shows.
func (c *Catalog) HighestRevision() (highest int64) {
	for _, s := range slices.Concat(c.Snapshots, c.Damaged) {
		highest = max(highest, s.Revision)
	}
	for _, s := range c.DamagedSegments {
		highest = max(highest, s.Last)
	}
	for token := range c.Logs {
		highest = max(highest, c.LogEnd(token))
	}
	return highest
}
