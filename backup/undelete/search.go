package undelete

import (
	"context"
	"maps"
	"slices"
	"strings"

	"etcd-manager/backup/history"
	"etcd-manager/internal/kube"
)

// searcher looks back for the moment just before the deletion began. An object that is
// named has a moment of its own, and all others share one.
type searcher struct {
	*gatherer
	role   func(key string) Role
	events []event
	// begun has the moment of each named key, and changed one to fall back on: that before its last change.
	begun, changed map[string]history.Point
	coarse         map[history.Point]bool
}

func (g *gatherer) search(ctx context.Context, selection kube.Selection, role func(string) Role) (reads []read, finding Finding, err error) {
	s := searcher{gatherer: g, role: role, begun: map[string]history.Point{}, changed: map[string]history.Point{}, coarse: map[history.Point]bool{}}
	named, several := namedKeys(selection, role)
	for _, span := range g.Timeline.Back(g.Now) {
		if err := s.scan(ctx, span); err != nil {
			return nil, Finding{}, err
		}
		first := lastDeletion(s.events)
		whole := !several || first >= 0 && s.events[first].at.Time.Sub(span.From.Time) > cascadeGap
		if whole && !slices.ContainsFunc(named, func(key string) bool { _, found := s.begun[key]; return !found }) {
			break
		}
	}
	all := read{role: role}
	if first := lastDeletion(s.events); first >= 0 {
		reads = append(reads, all.only(s.events[first].prior, func(key string) bool { return role(key) == Selected }))
		finding = s.earlier(first)
	}
	maps.Copy(s.changed, s.begun)
	for _, key := range slices.Sorted(maps.Keys(s.changed)) {
		if at := s.changed[key]; !slices.ContainsFunc(reads, func(r read) bool { return r.role(key) == Named }) {
			reads = append(reads, all.only(at, func(key string) bool { return s.changed[key] == at }))
		}
	}
	finding.Coarse = slices.ContainsFunc(reads, func(r read) bool { return s.coarse[r.at] })
	return reads, finding, nil
}

// namedKeys lists the keys that a selection names one by one, and reports whether it has others.
// A key that starts with another counts among the others, which only makes the search longer.
func namedKeys(selection kube.Selection, role func(string) Role) (named []string, several bool) {
	if key, one := selection.Key(); one {
		return []string{key}, false
	}
	for _, start := range selection.Prefixes() {
		if role(start) == Named {
			named = append(named, start)
		}
	}
	return named, true
}

// change is a deletion of a named key, or a change of more than its status.
type change struct {
	key      string
	prior    history.Point
	revision int64
	// Both hold where another object has taken its place.
	deletion, stands bool
}

// scan takes in a span that lies before those scanned so far.
func (s *searcher) scan(ctx context.Context, span history.Span) error {
	var events []event
	// named has the deletions and changes of named keys, and ours the revisions that a restore-objects wrote.
	var named []change
	ours := map[int64]bool{}
	filter := history.Filter{Match: func(key string) bool {
		role := s.role(key)
		return role == Named || role == Selected && !s.Catalog.Heartbeat(key) || isContainer(s.Catalog, key) || strings.HasPrefix(key, progressPrefix)
	}}
	err := s.Timeline.Changes(ctx, span, filter, func(c history.Change) error {
		if strings.HasPrefix(c.Key, progressPrefix) {
			ours[c.At.Revision] = c.Across == ""
			return nil
		}
		before, after, role := s.object(c.Before), s.object(c.After), s.role(c.Key)
		stood, stands := before != nil && !before.Marked, after != nil && !after.Marked
		// Between two snapshots an object may have been deleted, and another made in its place.
		began := stood && (!stands || before.UID != after.UID)
		if began && c.Across != "" {
			s.coarse[c.Prior] = true
		}
		if role == Named && (began || stood && s.essence(c.Before) != s.essence(c.After)) {
			named = append(named, change{c.Key, c.Prior, c.At.Revision, began, stands})
		}
		switch {
		case began && transient(s.Catalog, before) == "" && !before.is(endpoints):
			events = append(events, event{
				key: c.Key, at: c.At, prior: c.Prior, uid: before.UID, owners: before.Owners, plain: before.Name.Name == "", coarse: c.Across != "",
				selected: role == Selected, contains: before.holdsOthers(), within: containers(s.Catalog, before.Name),
			})
		case !stood && stands && transient(s.Catalog, after) == "":
			events = append(events, event{key: c.Key, returned: true, uid: after.UID})
		}
		return nil
	})
	for _, c := range slices.Backward(named) {
		// Were our own overwrite to count, repeating the command would take it back.
		if c.stands && ours[c.revision] {
			continue
		}
		last := s.changed
		if c.deletion || s.facts.Overwrite {
			last = s.begun
		}
		if _, found := last[c.key]; !found {
			last[c.key] = c.prior
		}
	}
	s.events = append(events, s.events...)
	return err
}

// earlier names the deletion before the one that began with an event, unless that is mended.
func (s *searcher) earlier(first int) Finding {
	i := lastDeletion(s.events[:first])
	if i < 0 || slices.ContainsFunc(s.events[i:], func(e event) bool { return e.returned && e.key == s.events[i].key && e.uid == s.events[i].uid }) {
		return Finding{}
	}
	return Finding{EarlierKey: s.events[i].key, Earlier: s.events[i].prior}
}
