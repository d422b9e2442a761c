package undelete

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"etcd-manager/internal/text"
)

// item is a key while its fate is decided. With no past version it is to be removed.
type item struct {
	key        string
	past, live *Object
	action     Action
	reason     string
	relations
}

// relations are found anew in each round, since they rest on what else is written.
type relations struct {
	// after are written earlier, and with in the same transaction.
	after, with []*item
	// owners are those of after that own it.
	owners []*item
	needs  []Need
	notes  []string
}

// object is the version that the item is about.
func (it *item) object() *Object { return cmp.Or(it.past, it.live) }

type planner struct {
	Facts
	items map[string]*item
	// sorted has the items by rank and key.
	sorted []*item
	// pastUIDs and liveUIDs find owners.
	pastUIDs map[string]*item
	liveUIDs map[string]*Object
	// dependents has live objects by their owners' UIDs, and content by their containers' keys.
	dependents, content map[string][]*Object
	// holders has the key of the Service that has each address.
	holders map[string]string
	// closed has the resources of which a live object could not be opened.
	closed map[string]bool
}

// Make decides what to write, in which order and under which guards. It fails only on a plan that is too large.
func Make(f Facts) (*Plan, error) {
	p := newPlanner(f)
	for _, it := range p.sorted {
		it.action, it.reason = p.judge(it)
	}
	// Skipping one may take the ground from under another.
	for settled := false; !settled; {
		settled = true
		for _, it := range p.sorted {
			if it.relations = (relations{}); !it.action.Writes() {
				continue
			}
			if obstacle := p.relate(it); obstacle != "" {
				it.action, it.reason, settled = Skip, obstacle, false
			}
		}
	}
	return p.finish(p.wanted())
}

func newPlanner(f Facts) *planner {
	p := &planner{
		Facts: f, items: map[string]*item{}, pastUIDs: map[string]*item{}, liveUIDs: map[string]*Object{},
		dependents: map[string][]*Object{}, content: map[string][]*Object{}, holders: map[string]string{}, closed: map[string]bool{},
	}
	for key, past := range f.Past {
		p.items[key] = &item{key: key, past: past, live: f.Live[key]}
	}
	for key := range f.Undone {
		if f.Past[key] == nil && f.Live[key] != nil {
			p.items[key] = &item{key: key, live: f.Live[key]}
		}
	}
	p.sorted = slices.SortedFunc(maps.Values(p.items), func(a, b *item) int {
		return cmp.Or(cmp.Compare(rank(a.object()), rank(b.object())), cmp.Compare(a.key, b.key))
	})
	for _, it := range p.sorted {
		if it.past != nil && it.past.UID != "" {
			p.pastUIDs[it.past.UID] = it
		}
	}
	for _, key := range slices.Sorted(maps.Keys(f.Live)) {
		o := f.Live[key]
		if o.UID != "" {
			p.liveUIDs[o.UID] = o
		}
		for _, owner := range o.Owners {
			p.dependents[owner.UID] = append(p.dependents[owner.UID], o)
		}
		for _, container := range containers(f.Catalog, o.Name) {
			p.content[container] = append(p.content[container], o)
		}
		for _, address := range addresses(o.Details) {
			p.holders[address] = key
		}
		if o.Closed || o.Damaged {
			p.closed[o.Name.Resource.String()] = true
		}
	}
	return p
}

// written returns the key's item if that is to be written, or else nil.
func (p *planner) written(key string) *item {
	if it := p.items[key]; it != nil && it.action.Writes() {
		return it
	}
	return nil
}

// wanted returns the items that were asked for, those that were deleted along with
// them, and those that they need.
func (p *planner) wanted() []*item {
	owned, closed := map[string][]*item{}, map[string][]*item{} // By the owner's UID, and by namespace.
	for _, it := range p.sorted {
		if o := it.object(); o.Role == Needed && o.mayBeOwned() {
			closed[o.Name.Namespace] = append(closed[o.Name.Namespace], it)
		}
		for _, owner := range it.object().Owners {
			owned[owner.UID] = append(owned[owner.UID], it)
		}
	}
	taken := map[*item]bool{}
	var take func(it *item, why string)
	take = func(it *item, why string) {
		if taken[it] {
			return
		}
		if taken[it] = true; it.action.Writes() && !p.asked(it) {
			it.reason = why
		}
		if !it.action.Writes() {
			return
		}
		for _, other := range slices.Concat(it.after, it.with) {
			take(other, "needed by "+p.describe(it.key))
		}
		if p.Undone != nil || it.action != Create {
			return
		}
		dependents := append(slices.Clone(owned[it.past.UID]), p.items[backends(p.Catalog, it.past)])
		if namespace := it.past.Name.Namespace; it.past.mayOwn() {
			dependents = append(dependents, closed[namespace]...)
			delete(closed, namespace)
		}
		for _, dependent := range dependents {
			if dependent != nil && dependent.live == nil {
				take(dependent, "owned by "+p.describe(it.key))
			}
		}
	}
	for _, it := range p.sorted {
		if p.asked(it) {
			take(it, "")
		}
	}
	return slices.DeleteFunc(slices.Clone(p.sorted), func(it *item) bool { return !taken[it] })
}

// asked includes what was in a namespace or of a CRD that was asked for, and has been deleted since.
func (p *planner) asked(it *item) bool {
	if it.past == nil || it.past.Role >= Selected {
		return true
	}
	return it.past.Role == Inside && slices.ContainsFunc(containers(p.Catalog, it.past.Name), func(key string) bool {
		c := p.items[key]
		return c != nil && c.past != nil && c.past.Role >= Selected && (c.live == nil || c.live.CreateRevision != c.past.CreateRevision)
	})
}

func (p *planner) describe(key string) string { return p.Catalog.Describe(key) }

func (p *planner) finish(wanted []*item) (*Plan, error) {
	plan := &Plan{Entries: []Entry{}, Script: Script{Base: p.Now.RestorePoint(), Revision: p.Now.Revision, EtcdPrefix: p.Catalog.Prefix()}}
	size := 0
	for i, g := range sequence(wanted) {
		stored := Group{After: g.after, Pause: g.pause, Follows: g.follows}
		for _, it := range g.items {
			stored.Writes, stored.Needs = append(stored.Writes, plan.write(it)), append(stored.Needs, it.needs...)
			if it.past != nil {
				stored.Addresses, size = append(stored.Addresses, addresses(it.past.Details)...), size+it.past.Size
			}
			plan.Entries = append(plan.Entries, p.entry(it, i))
		}
		plan.Script.Groups = append(plan.Script.Groups, stored)
	}
	if n := len(plan.Entries); n > maxObjects || size > maxBytes {
		return nil, fmt.Errorf("that is %s of %s, and one request takes at most %d, of %s: select fewer at a time, or go back with restore-backup",
			text.Count(n, "object"), text.Size(int64(size)), maxObjects, text.Size(maxBytes))
	}
	terminating := map[string]bool{}
	for _, it := range wanted {
		if it.action.Writes() {
			continue
		}
		plan.Entries = append(plan.Entries, p.entry(it, 0))
		for _, key := range append(containers(p.Catalog, it.object().Name), it.key) {
			if live := p.Live[key]; it.action == Skip && p.Undone == nil && live.holdsOthers() && live.Marked {
				terminating[p.describe(key)] = true
			}
		}
	}
	plan.Terminating = slices.Sorted(maps.Keys(terminating))
	return plan, nil
}

func (p *planner) entry(it *item, group int) Entry {
	e := Entry{Key: Key(it.key), Name: p.describe(it.key), UID: it.object().UID, Action: it.action, Reason: it.reason, Group: group}
	if it.action.Writes() {
		e.Notes = append(it.notes, cautions(it)...)
	}
	return e
}

// write adds the item's source to the plan, if that is new.
func (plan *Plan) write(it *item) Write {
	w := Write{Key: Key(it.key), Remove: it.past == nil}
	if it.live != nil {
		w.Guard = it.live.ModRevision
	}
	if w.Remove {
		return w
	}
	source := it.past.Source.RestorePoint()
	if w.Version, w.Source = it.past.ModRevision, slices.Index(plan.Script.Sources, source); w.Source < 0 {
		w.Source = len(plan.Sources)
		plan.Script.Sources, plan.Sources = append(plan.Script.Sources, source), append(plan.Sources, it.past.Source)
	}
	return w
}
