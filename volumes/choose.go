package volumes

import (
	"cmp"
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// view is all that a choice rests on. Mine and pairs hold this machine's zone only.
type view struct {
	self    Machine
	tags    []string
	slotTag string
	follows bool
	cluster []Volume // All that were listed with the cluster's tags.
	mine    []Volume // Those that this node may take.
	pairs   []Volume // Those of the cluster that this one follows, or that follows it.
	voters  []model.Name
	had     string // The ID of the volume that this node held last.
	stuck   string // The ID of one that is free, and yet would not attach.
	patient bool   // Whether a voter's busy volume is still worth waiting for.
}

type action int

const (
	standBy action = iota
	use            // The volume is attached here.
	attach
)

type choice struct {
	action action
	volume Volume
	reason string // Why to stand by.
}

func standByFor(format string, args ...any) choice {
	return choice{reason: fmt.Sprintf(format, args...)}
}

// choose decides what to do next from the view alone, with no I/O.
func choose(w view) choice {
	switch here := filter(w.mine, w.self.holds); {
	case len(here) > 1:
		return standByFor("%d volumes of this cluster are attached to this machine: %s; detach all but one", len(here), describe(here, label))
	case len(here) == 1 && here[0].State == Attached:
		return choice{action: use, volume: here[0]}
	case len(here) == 1:
		return standByFor("%s", unready(here[0], "is"))
	case len(w.mine) == 0:
		where := ""
		if w.self.Zone != "" {
			where = " in zone " + w.self.Zone
		}
		if elsewhere := withTags(w.cluster, w.tags); len(elsewhere) > 0 {
			inZone := func(v Volume) string { return label(v) + " is in zone " + v.Zone }
			return standByFor("no volume%s has all of the tags %q, but %s: start this machine in its volume's zone, or create a volume here", where, w.tags, describe(elsewhere, inZone))
		}
		return standByFor("no volume%s has all of the tags %q: create one, or run `etcd-manager doctor` to see near misses", where, w.tags)
	case w.follows:
		return w.follow()
	default:
		return w.race()
	}
}

// sameSlot returns those of all that pair with v.
func (w view) sameSlot(v Volume, all []Volume) []Volume {
	slot := slotOf(v, w.slotTag)
	return filter(all, func(other Volume) bool { return slot != "" && slotOf(other, w.slotTag) == slot })
}

// follow takes the partner of the followed cluster's volume, once that is attached here.
func (w view) follow() choice {
	leaders := filter(w.pairs, w.self.holds)
	switch {
	case len(leaders) > 1:
		return standByFor("cannot tell which slot to follow, as %s are all attached to this machine; detach all but one", describe(leaders, label))
	case len(leaders) == 0:
		return standByFor("this machine does not yet hold the volume whose slot this cluster follows")
	case leaders[0].State != Attached:
		return standByFor("volume %s, whose slot this cluster follows, is %s", label(leaders[0]), leaders[0].State)
	}
	if partners := w.sameSlot(leaders[0], w.mine); len(partners) > 0 {
		return w.best(partners)
	}
	// A group of one needs no pairing, unless its volume is another's partner.
	if len(w.mine) == 1 && len(w.sameSlot(w.mine[0], w.pairs)) == 0 {
		return w.best(w.mine)
	}
	return standByFor("no volume pairs with %s: give its partner the same name but for the words main and events, or the same --volume-slot-tag", label(leaders[0]))
}

// race takes any free volume. If a volume of the other cluster is attached here
// already, only its partner will do.
func (w view) race() choice {
	for _, partner := range filter(w.pairs, w.self.holds) {
		if own := w.sameSlot(partner, w.mine); len(own) > 0 {
			c := w.best(own)
			if c.action == standBy {
				c.reason += "; no other will do while " + label(partner) + " is attached here"
			}
			return c
		}
	}
	return w.best(w.mine)
}

func (w view) best(candidates []Volume) choice {
	free := filter(candidates, isFree)
	if len(free) == 0 {
		return standByFor("no volume is free: %s", describe(candidates, standing))
	}
	v := slices.MinFunc(free, w.compare)
	if w.patient && !w.votes(v) {
		// A replacement often boots before its predecessor's volume is let go.
		if soon := filter(candidates, func(v Volume) bool { return v.State == Busy && w.votes(v) }); len(soon) > 0 {
			return standByFor("a voter's volume may soon be free: %s", describe(soon, standing))
		}
	}
	return choice{action: attach, volume: v}
}

func isFree(v Volume) bool { return v.State == Free && v.Withheld == "" }

func (w view) votes(v Volume) bool { return slices.Contains(w.voters, v.Member) }

func (w view) partnerFree(v Volume) bool {
	return slices.ContainsFunc(w.sameSlot(v, w.pairs), isFree)
}

// compare puts the better volume first.
func (w view) compare(a, b Volume) int {
	return cmp.Or(
		model.TrueFirst(checkName(a, w.cluster) == nil, checkName(b, w.cluster) == nil),
		model.TrueFirst(checkFit(a) == nil, checkFit(b) == nil),
		model.TrueFirst(a.ID != w.stuck, b.ID != w.stuck),
		model.TrueFirst(w.votes(a), w.votes(b)),
		model.TrueFirst(w.partnerFree(a), w.partnerFree(b)),
		model.TrueFirst(a.ID == w.had, b.ID == w.had),
		byName(a, b),
	)
}

// mixed reports a volume here that belongs to another slot than v does. Names
// that pair with nothing at all are no sign of a mix.
func (w view) mixed(v Volume) string {
	for _, other := range filter(w.pairs, w.self.holds) {
		if slotOf(other, w.slotTag) != slotOf(v, w.slotTag) && len(w.sameSlot(v, w.pairs))+len(w.sameSlot(other, w.mine)) > 0 {
			return fmt.Sprintf("this machine holds a mixed pair, %s and %s: it keeps running, but its replacement will wait for a matching pair", label(v), label(other))
		}
	}
	return ""
}
