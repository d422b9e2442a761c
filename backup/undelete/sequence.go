package undelete

import (
	"slices"
	"time"
)

const (
	// definitionPause lets every API server begin to serve a CRD. Until then the garbage
	// collector is told that an owner of that kind does not exist.
	definitionPause = 2 * time.Second
	// ownerPause lets the collector see an owner that has an owner itself. If it met a dependent
	// first, it would check the owner's owner, which it may remember as gone.
	ownerPause = time.Second
)

// rank puts what others use before what uses it, and last the webhooks, which refuse
// requests until their pods run.
func rank(o *Object) int {
	switch {
	case o.is(definitions):
		return 0
	case o.is(namespaces):
		return 1
	case o.is("storageclasses.storage.k8s.io", "priorityclasses.scheduling.k8s.io"):
		return 2
	case o.is(volumes, claims):
		return 3
	case o.is("secrets", "configmaps", "serviceaccounts", "limitranges", "resourcequotas", "networkpolicies.networking.k8s.io"):
		return 4
	case o.is(services), o.Name.Resource.Group == "rbac.authorization.k8s.io":
		return 5
	case o.Name.Resource.Group == "admissionregistration.k8s.io":
		return 7
	}
	return 6
}

// group is the items of one Group.
type group struct {
	items []*item
	// prior must be written first, and dependents have this group for an owner.
	prior, owners, dependents []*group

	placed  bool
	index   int
	after   []int
	pause   time.Duration
	follows bool
}

// sequence orders the items that are written. Those that wait for each other in a circle are skipped.
func sequence(items []*item) []*group {
	waiting := groupsOf(items)
	if !slices.ContainsFunc(items, func(it *item) bool { return it.past != nil }) {
		slices.Reverse(waiting) // What uses a thing goes before it, or would make it again.
	}
	// What cannot be opened may have any of the others for an owner, so it goes last.
	var open, closed []*group
	for _, g := range waiting {
		if it := g.items[0]; len(g.items) == 1 && it.action == Create && it.past.mayBeOwned() {
			closed = append(closed, g)
		} else {
			open = append(open, g)
		}
	}
	var s sequencer
	for _, g := range slices.Concat(s.placeAll(open, false), s.placeAll(closed, true)) {
		for _, it := range g.items {
			it.action, it.reason = Skip, "its owners own each other in a circle"
		}
	}
	return s.order
}

func groupsOf(items []*item) (groups []*group) {
	items = slices.DeleteFunc(slices.Clone(items), func(it *item) bool { return !it.action.Writes() })
	together, of := map[*item][]*item{}, map[*item]*group{}
	for _, it := range items {
		for _, other := range it.with {
			together[it], together[other] = append(together[it], other), append(together[other], it)
		}
	}
	for _, it := range items {
		if of[it] != nil {
			continue
		}
		g := &group{items: []*item{it}}
		of[it], groups = g, append(groups, g)
		for i := 0; i < len(g.items); i++ {
			for _, other := range together[g.items[i]] {
				if of[other] == nil {
					of[other], g.items = g, append(g.items, other)
				}
			}
		}
	}
	for _, it := range items {
		g := of[it]
		for _, other := range it.after {
			if prior := of[other]; prior != g {
				g.prior = append(g.prior, prior)
			}
		}
		for _, other := range it.owners {
			if owner := of[other]; owner != g {
				g.owners, owner.dependents = append(g.owners, owner), append(owner.dependents, g)
			}
		}
	}
	return groups
}

type sequencer struct {
	order []*group
	// noticed counts the groups that a pause has followed, and defined those that the pause for CRDs has.
	noticed, defined int
	due              time.Duration
}

// placeAll returns the groups whose turn never comes.
func (s *sequencer) placeAll(waiting []*group, follows bool) []*group {
	for len(waiting) > 0 {
		before := len(waiting)
		for _, g := range waiting {
			s.place(g, follows)
		}
		waiting = slices.DeleteFunc(waiting, func(g *group) bool { return g.placed })
		if len(waiting) < before {
			continue
		}
		if s.noticed == len(s.order) {
			break
		}
		s.due, s.noticed = ownerPause, len(s.order)
	}
	return waiting
}

// place appends a group if its turn has come, and then its dependents.
func (s *sequencer) place(g *group, follows bool) {
	if g.placed || slices.ContainsFunc(g.prior, func(prior *group) bool { return !prior.placed }) {
		return
	}
	// A claim cannot wait, or its StatefulSet would make an empty one of the same name.
	unnoticed := func(owner *group) bool { return len(owner.owners) > 0 && owner.index >= s.noticed }
	if slices.ContainsFunc(g.owners, unnoticed) && !g.items[0].object().is(volumes, claims) {
		return
	}
	for _, prior := range g.prior {
		if first := prior.items[0]; first.action == Create && first.past.is(definitions) && prior.index >= s.defined {
			s.due, s.defined, s.noticed = definitionPause, len(s.order), len(s.order)
		}
		g.after = append(g.after, prior.index)
	}
	slices.Sort(g.after)
	g.after = slices.Compact(g.after)
	g.placed, g.index, g.pause, g.follows = true, len(s.order), s.due, follows && s.due == 0
	s.order, s.due = append(s.order, g), 0
	for _, dependent := range g.dependents {
		s.place(dependent, true)
	}
}
