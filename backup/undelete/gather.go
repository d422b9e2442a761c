package undelete

import (
	"context"
	"errors"
	"maps"
	"slices"

	"etcd-manager/backup/history"
	"etcd-manager/internal/kube"
)

// ErrNothingFound means that no selected key was deleted in the past that was searched, or existed at the time given.
var ErrNothingFound = errors.New("nothing was found to put back")

// Backups are where facts come from.
type Backups struct {
	Timeline *history.Timeline
	Catalog  *kube.Catalog
	// Keyring is nil without an encryption configuration.
	Keyring *kube.Keyring
	// Now is the point that stands for the running cluster.
	Now history.Point
}

// Wish is what an operator asked for.
type Wish struct {
	Selection kube.Selection
	// Namespace is the selection's, if it has one. It spares reading the others.
	Namespace string
	// At is nil for the moment just before the deletion began.
	At        *history.Point
	Overwrite bool
}

// Finding is what the search for the deletion has to say beside the facts.
type Finding struct {
	// Coarse means that the deletion was found by comparing snapshots.
	Coarse bool
	// EarlierKey was deleted before the chosen moment, in a deletion that began after Earlier.
	EarlierKey string
	Earlier    history.Point
}

type gatherer struct {
	Backups
	reader
	facts Facts
	// namespace is the only one in which dependents are looked for, or empty.
	namespace string
}

func (b Backups) gatherer(overwrite bool) *gatherer {
	return &gatherer{Backups: b, reader: reader{b.Catalog, b.Keyring}, facts: Facts{
		Catalog: b.Catalog, Now: b.Now, Overwrite: overwrite, Configured: b.Keyring != nil,
		Past: map[string]*Object{}, Live: map[string]*Object{}, NewestOf: map[kube.Resource]Stamp{},
	}}
}

// Gather reads what a plan for a wish needs.
func (b Backups) Gather(ctx context.Context, w Wish) (Facts, Finding, error) {
	g := b.gatherer(w.Overwrite)
	g.facts.Timed, g.namespace = w.At != nil, w.Namespace
	role := func(key string) Role {
		switch {
		case !w.Selection.Match(key):
			return Needed
		case w.Selection.Names(key) && !w.Selection.Match(key+"\x00"):
			return Named
		}
		return Selected
	}
	var finding Finding
	var reads []read
	if w.At != nil {
		reads = []read{{*w.At, role}}
	} else {
		var err error
		if reads, finding, err = g.search(ctx, w.Selection, role); err != nil {
			return Facts{}, Finding{}, err
		}
	}
	for _, r := range reads {
		if err := g.readPast(ctx, r); err != nil {
			return Facts{}, Finding{}, err
		}
	}
	if len(g.facts.Past) == 0 {
		return Facts{}, Finding{}, ErrNothingFound
	}
	err := g.readLive(ctx)
	return g.facts, finding, err
}

// read is the keys to take from one point: those whose role is at least Inside.
type read struct {
	at   history.Point
	role func(key string) Role
}

// only narrows a read to some of its keys, at another point.
func (r read) only(at history.Point, keeps func(key string) bool) read {
	return read{at, func(key string) Role {
		if !keeps(key) {
			return Needed
		}
		return r.role(key)
	}}
}

// withContent adds what is in the namespaces, and of the CRDs, that a read has.
func (g *gatherer) withContent(r read) read {
	return read{r.at, func(key string) Role {
		role := r.role(key)
		if role == Needed && g.facts.Undone == nil && slices.ContainsFunc(g.containersOf(key), func(c string) bool { return r.role(c) >= Selected }) {
			return Inside
		}
		return role
	}}
}

func (g *gatherer) containersOf(key string) []string {
	name, _ := g.Catalog.Parse(key)
	return containers(g.Catalog, name)
}

// readPast adds a read's versions to the facts, each from before its deletion began.
func (g *gatherer) readPast(ctx context.Context, r read) error {
	r = g.withContent(r)
	found := map[string]*Object{}
	// Any object may be the dependent, the volume or the namespace of one that is asked for.
	filter := history.Filter{Match: func(key string) bool {
		name, isObject := g.Catalog.Parse(key)
		near := g.namespace == "" || name.Namespace == "" || name.Namespace == g.namespace || name.Resource == kube.Resource{Plural: claims}
		return r.role(key) > Needed || isObject && near && !g.Catalog.Heartbeat(key)
	}}
	err := g.Timeline.Keys(ctx, r.at, filter, func(e history.Entry) error {
		o := g.object(&e)
		o.Source, o.Role = r.at, r.role(e.Key)
		if o.Role > Needed || o.is(namespaces, definitions, volumes, claims, endpoints) || o.mayBeOwned() || len(o.Owners) > 0 && transient(g.Catalog, o) == "" {
			found[e.Key], o.Unserved = o, g.unserved(o, e.Value)
		}
		if _, undone := g.facts.Undone[e.Key]; undone {
			o.Essence = g.essence(&e)
		}
		return nil
	})
	if err == nil && g.facts.Undone == nil {
		err = g.rewind(ctx, r, found)
	}
	g.keep(found)
	return err
}

// rewind reads again, from before its deletion mark, each object that has one, and all that is
// in such a namespace or of such a CRD. It takes those out of found.
func (g *gatherer) rewind(ctx context.Context, r read, found map[string]*Object) error {
	marked := map[string]bool{}
	for key, o := range found {
		if o.Role == Needed {
			continue
		}
		for _, container := range containers(g.Catalog, o.Name) {
			if c := found[container]; c != nil && c.Marked {
				marked[container] = true
			}
		}
		// Without a time, the deletion of one among many had begun earlier, so it stays deleted.
		if o.Marked && (g.facts.Timed || o.Role == Named || o.holdsOthers()) && transient(g.Catalog, o) == "" {
			marked[key] = true
		}
	}
	before, err := g.beforeMarks(ctx, marked, r.at)
	if err != nil {
		return err
	}
	// A container's moment holds for its content, even for that with a mark of its own.
	ruling := func(key string) (at history.Point, ok bool) {
		for _, container := range g.containersOf(key) {
			if p, known := before[container]; known && (!ok || g.Timeline.After(at, p)) {
				at, ok = p, true
			}
		}
		if !ok {
			at, ok = before[key]
		}
		return at, ok
	}
	var points []history.Point
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if at, _ := ruling(key); !slices.Contains(points, at) {
			points = append(points, at)
		}
	}
	for _, at := range points {
		if err := g.readPast(ctx, r.only(at, func(key string) bool { p, ok := ruling(key); return ok && p == at })); err != nil {
			return err
		}
	}
	maps.DeleteFunc(found, func(key string, _ *Object) bool { _, rewound := ruling(key); return rewound })
	return nil
}

// beforeMarks finds, for keys that have a deletion mark at a point, the last point at which they had none.
func (g *gatherer) beforeMarks(ctx context.Context, marked map[string]bool, until history.Point) (map[string]history.Point, error) {
	before := map[string]history.Point{}
	for _, span := range g.Timeline.Back(until) {
		if len(marked) == 0 {
			break
		}
		err := g.Timeline.ChangesByKey(ctx, span, history.Filter{Match: func(key string) bool { return marked[key] }}, func(c history.Change) error {
			if c.Kind == history.Changed && !g.object(c.Before).Marked && g.object(c.After).Marked {
				before[c.Key] = c.Prior
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(marked, func(key string, _ bool) bool { _, known := before[key]; return known })
	}
	return before, nil
}

// keep adds to the facts what was asked for, what that owns or may own, and what those need.
func (g *gatherer) keep(found map[string]*Object) {
	owned, seen := map[string][]*Object{}, map[*Object]bool{nil: true}
	var queue []*Object
	closed := map[string][]*Object{} // By namespace.
	for _, o := range found {
		if o.mayBeOwned() && g.facts.Undone == nil {
			closed[o.Name.Namespace] = append(closed[o.Name.Namespace], o)
		}
		for _, owner := range o.Owners {
			owned[owner.UID] = append(owned[owner.UID], o)
		}
		if o.Role > Needed {
			queue = append(queue, o)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		o := queue[0]
		if seen[o] {
			continue
		}
		seen[o] = true
		if known := g.facts.Past[o.Key]; known == nil || known.Role < o.Role {
			g.facts.Past[o.Key] = o
		}
		queue = append(append(queue, owned[o.UID]...), found[partner(g.Catalog, o)], found[backends(g.Catalog, o)])
		for _, key := range containers(g.Catalog, o.Name) {
			queue = append(queue, found[key])
		}
		if o.mayOwn() {
			queue = append(queue, closed[o.Name.Namespace]...)
			delete(closed, o.Name.Namespace)
		}
	}
}
