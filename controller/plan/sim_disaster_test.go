package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A random run ends with one disaster that strikes the healed cluster. Each needs so
// many things to line up that random faults would hardly ever make it.
func (w *world) disaster() {
	for range 6 {
		w.round()
	}
	w.write()
	w.do("log")
	pick(w, w.staleSurvivor, w.minorityIsAsked, w.rollBackAll, w.rollBackToBlank, w.damageSome, w.intrude)()
	if w.violation == "" {
		w.finish()
	}
}

func (w *world) voters() []*node { return w.following(w.leader()) }

func joined(nodes []*node, before string) (words string) {
	for _, n := range nodes {
		words += before + string(n.name)
	}
	return words
}

// staleSurvivor leaves one member, which has missed writes that the store has.
func (w *world) staleSurvivor() {
	voters := w.voters()
	survivor := pick(w, voters...)
	w.do("crash " + string(survivor.name))
	for range 3 {
		w.round()
		w.write()
	}
	w.do("log")
	if others := filter(voters, func(n *node) bool { return n != survivor }); len(others) > 0 {
		w.do(pick(w, "wipe", "delete") + joined(others, " "))
	}
}

// minorityIsAsked cuts one voter off, and tells it that the others are lost.
func (w *world) minorityIsAsked() {
	voters, serving := w.voters(), w.newest
	if len(voters) < 3 {
		return
	}
	alone := pick(w, voters...)
	w.do("isolate " + string(alone.name))
	for range w.rng.IntN(30) {
		w.round()
	}
	majority := filter(voters, func(n *node) bool { return n != alone })
	w.do(pick(w, "recover", "reset", "restore-backup latest", "restore-backup latest --lost-all") + joined(majority, " --lost "))
	for range 60 {
		w.round()
		w.write()
		if !w.store.report.Serving {
			w.violate("rule 12", "the report of %s hides the quorum's", w.store.report.By)
		}
		if strings.Contains(alone.current.Reason, "--lost") && alone.current.Waits() {
			w.violate("rule 12", "a quorum serves, and yet %s says: %s", alone.name, alone.current.Reason)
		}
	}
	if serving.successor != "" || len(w.store.queue) > 0 {
		w.violate("rule 1", "a minority has replaced, or may yet replace, the quorum")
	}
}

// rollBackAll puts every disk back, with the store away or not, and then loses a majority.
func (w *world) rollBackAll() {
	all, g := joined(w.existing(), " "), w.newest
	w.do("image" + all)
	before := g.committed
	for range 1 + w.rng.IntN(3) {
		w.write()
	}
	w.do("log")
	w.do("store " + pick(w, "down", "up"))
	w.do("roll-back" + all)
	g.committed, g.acked = before, before
	w.do("start" + all)
	for range 8 {
		w.round()
		w.write()
	}
	if w.leader() != nil && w.rng.IntN(2) == 0 {
		if lost := w.voters()[1:]; len(lost) > 0 {
			w.do("wipe" + joined(lost, " "))
		}
	}
}

// rollBackToBlank puts back copies of the disks from before the generation's first start.
func (w *world) rollBackToBlank() {
	for _, n := range w.existing() {
		if n.unborn == nil {
			w.do("wipe " + string(n.name))
			continue
		}
		n.image = n.unborn
		w.do("roll-back " + string(n.name))
	}
}

// damageSome breaks one file each on some members, under clocks that disagree.
func (w *world) damageSome() {
	for _, n := range w.voters() {
		n.skew = time.Duration(w.rng.IntN(47)-23) * time.Hour
		if w.rng.IntN(2) == 0 {
			w.do(pick(w, "corrupt ", "lose-data ", "damage-state ") + string(n.name))
		}
	}
}

// intrude starts a blank cluster of another name on this one's store, and has its
// operator do whatever it says.
func (w *world) intrude() {
	// In a store of the release, only the report names the cluster.
	if w.rng.IntN(2) == 0 && w.store.report.Serving {
		w.do("store of-the-release")
	}
	other := newWorld(w.rng.Uint64())
	other.store, other.now, other.bug, other.policy.Cluster = w.store, w.now, w.bug, "events"
	other.policy.AutoRecover = w.policy.AutoRecover
	before := fmt.Sprint(*w.store)
	other.do("add a b c")
	for range 20 {
		other.round()
	}
	if line := other.advice(true); line != "" {
		w.violate("rule 12", "another cluster's operator is told to %s", line)
	}
	learned := slices.ContainsFunc(other.nodes, func(n *node) bool { return n.state.Known.Token() != "" })
	if learned || fmt.Sprint(*w.store) != before {
		w.violate("rule 5", "another cluster has used the store:\n%s", strings.Join(other.trace, "\n"))
	}
}
