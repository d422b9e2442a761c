//go:build linux

package faults

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// class says what a kind of fault may overlap. A round injects in this order.
type class int

const (
	operation class = iota // Work that the other faults then interrupt.
	outage                 // Of the cloud or the store.
	network                // Cuts one machine off.
	machine                // Takes out one machine's members.
	solitary               // Likewise, and is safe only while the others are well.
	everyone               // Takes out all machines.
)

// kind is a kind of fault. Inject returns what ends it, or nil if the daemons must.
type kind struct {
	name  string
	class class
	// lethal kinds end the victim's daemon.
	lethal bool
	inject func(*soak, target) (heal func())
}

// fault is a kind with its dice, which are all thrown in advance so that a seed
// gives the same schedule however the run goes.
type fault struct {
	kind    int // An index into kinds().
	cluster int
	leader  bool // It aims at the leader, and else at any voter.
	pick    int  // Chooses the victim, and the variant.
}

// round is the faults that overlap.
type round struct {
	faults []fault
	hold   time.Duration
}

func (r round) String() string {
	var names []string
	for _, f := range r.faults {
		names = append(names, kinds()[f.kind].name)
	}
	return strings.Join(names, " + ")
}

// schedule deals every kind once before it deals any again.
type schedule struct {
	random *rand.Rand
	// tolerance is how many machines may fail at once.
	tolerance int
	deck      []int
	decks     int
}

func newSchedule(seed uint64, members int) *schedule {
	return &schedule{random: rand.New(rand.NewPCG(seed, 0)), tolerance: (members - 1) / 2}
}

// visitedAll reports whether every kind has been dealt.
func (s *schedule) visitedAll() bool { return s.decks > 1 || s.decks == 1 && len(s.deck) == 0 }

func (s *schedule) next() round {
	all := kinds()
	if len(s.deck) == 0 {
		s.deck = s.random.Perm(len(all))
		// The faults that end every daemon open the run, so that one can then grow old.
		if s.decks++; s.decks == 1 {
			slices.SortStableFunc(s.deck, func(a, b int) int { return int(all[b].class/everyone - all[a].class/everyone) })
		}
	}
	r := round{hold: 500*time.Millisecond + time.Duration(s.random.Int64N(int64(3*time.Second)))}
	var held [everyone + 1]int
	room := 2 + s.random.IntN(3)
	s.deck = slices.DeleteFunc(s.deck, func(k int) bool {
		with := held
		if with[all[k].class]++; len(r.faults) == room || !s.survivable(with) {
			return false
		}
		held = with
		f := fault{kind: k, cluster: s.random.IntN(2), leader: s.random.IntN(2) == 0, pick: s.random.IntN(1 << 20)}
		if all[k].class == operation {
			// Twice in a row on one cluster, so that a short run also shrinks and downgrades.
			f.cluster = ((s.decks-1)/2 + k) % 2
		}
		r.faults = append(r.faults, f)
		return true
	})
	slices.SortStableFunc(r.faults, func(a, b fault) int { return int(all[a.kind].class - all[b.kind].class) })
	return r
}

// survivable reports whether so many faults of each class leave a quorum, and a
// copy of every write. A partition shares its victim if no other may be spared.
func (s *schedule) survivable(n [everyone + 1]int) bool {
	if alone := n[solitary] + n[everyone]; alone > 0 && alone+n[machine]+n[network] > 1 {
		return false
	}
	return n[operation] <= 1 && n[network] <= 1 && n[machine] <= s.tolerance
}

func TestScheduleRepeatsItselfAndVisitsEveryKindInTurn(t *testing.T) {
	t.Parallel()
	for seed := range uint64(50) {
		a, b, dealt := newSchedule(seed, 5), newSchedule(seed, 5), make([]int, len(kinds()))
		for range 100 {
			r := a.next()
			if !reflect.DeepEqual(r, b.next()) || len(r.faults) == 0 {
				t.Fatalf("seed %d gives an empty round, or two schedules", seed)
			}
			for _, f := range r.faults {
				dealt[f.kind]++
			}
			if slices.Max(dealt) > slices.Min(dealt)+1 || a.visitedAll() != (slices.Min(dealt) > 0) {
				t.Fatalf("seed %d dealt %v", seed, dealt)
			}
		}
	}
}
