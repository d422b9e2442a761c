package undelete

import (
	"slices"
	"time"

	"etcd-manager/backup/history"
	"etcd-manager/internal/kube"
)

const (
	// burstGap is the longest pause within one deletion of several objects.
	burstGap = 2 * time.Second
	// cascadeGap is how long the garbage collector may take to follow an owner's deletion.
	cascadeGap = time.Minute
)

// event is the beginning of one key's deletion: its deletion mark, or else the deletion
// itself. It may also be an object's return, after which an earlier deletion explains nothing.
type event struct {
	key       string
	at, prior history.Point
	returned  bool
	uid       string
	owners    []kube.Owner
	// plain is a key that holds no object. Coarse means found by comparing snapshots.
	plain, coarse bool
	// selected is false for a namespace or CRD that was not asked for.
	selected bool
	// contains marks a namespace or CRD, and within has the keys of an object's own.
	contains bool
	within   []string
}

func samePoint(a, b history.Point) bool { return a.Backup == b.Backup && a.Revision == b.Revision }

// lastDeletion returns the index of the event with which the last deletion began, or -1.
// The events are in order.
//
// It goes back from the last one for as long as they follow each other closely, or an
// owner's deletion explains them. A namespace's or CRD's deletion explains all that is in it.
func lastDeletion(events []event) int {
	first := -1
	owners, within := map[string]bool{}, map[string]bool{}
	for i, e := range slices.Backward(events) {
		if e.returned {
			delete(owners, e.uid)
			delete(within, e.key)
			continue
		}
		if first >= 0 {
			gap := events[first].at.Time.Sub(e.at.Time)
			explains := gap <= cascadeGap && (within[e.key] || owners[e.uid])
			if gap > cascadeGap {
				break
			}
			if !explains && (!e.selected || !continues(events, i, first)) {
				continue
			}
		} else if !e.selected {
			continue
		}
		if first = i; e.contains {
			delete(within, e.key)
			clear(owners)
		}
		for _, owner := range e.owners {
			owners[owner.UID] = true
		}
		for _, key := range e.within {
			within[key] = true
		}
	}
	return first
}

// continues reports whether one command is likely to have made an event and a later one.
func continues(events []event, i, later int) bool {
	e, next := events[i], events[later]
	switch {
	case samePoint(e.at, next.at):
		return true
	case e.coarse || next.coarse, next.at.Time.Sub(e.at.Time) > burstGap:
		return false
	case next.contains:
		return e.contains // What went just before a namespace did is no part of its deletion.
	}
	// Deleting a range of keys is another command than deleting one.
	return !e.plain || inRange(events, i) == inRange(events, later)
}

// inRange reports whether an event's transaction deleted several keys.
func inRange(events []event, i int) bool {
	return i > 0 && samePoint(events[i-1].at, events[i].at) || i+1 < len(events) && samePoint(events[i+1].at, events[i].at)
}
