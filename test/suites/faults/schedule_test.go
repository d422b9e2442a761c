//go:build linux

package faults

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/test/need"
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
	disaster               // Needs an operator, or loses writes by its nature.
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

// chooseKinds finds the kinds in a list of names. An empty list means all but those that are lacking.
func chooseKinds(list string, lacking []string) (chosen []int, err error) {
	var names []string
	for i, k := range kinds() {
		names = append(names, k.name)
		if list == "" && !slices.Contains(lacking, k.name) {
			chosen = append(chosen, i)
		}
	}
	for name := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no kind %q: choose from %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, i)
	}
	return slices.Compact(slices.Sorted(slices.Values(chosen))), nil
}

// schedule deals each of its kinds once before it deals any again.
type schedule struct {
	random *rand.Rand
	kinds  []int
	// tolerance is how many machines may fail at once.
	tolerance int
	deck      []int
	decks     int
}

func newSchedule(seed uint64, members int, kinds []int) *schedule {
	return &schedule{random: rand.New(rand.NewPCG(seed, 0)), kinds: kinds, tolerance: (members - 1) / 2}
}

// visitedAll reports whether every kind has been dealt.
func (s *schedule) visitedAll() bool { return s.decks > 1 || s.decks == 1 && len(s.deck) == 0 }

func (s *schedule) next() round {
	all := kinds()
	if len(s.deck) == 0 {
		s.deck = slices.Clone(s.kinds)
		s.random.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
		// The faults that end every daemon open the run, so that one can then grow old.
		// Disasters do so in their table's order, which begins with the one that needs
		// the first generation.
		rank := func(k int) int {
			switch all[k].class {
			case disaster:
				return k - len(all) - 1
			case everyone:
				return -1
			}
			return 0
		}
		s.decks++
		if s.decks == 1 {
			slices.SortStableFunc(s.deck, func(a, b int) int { return rank(a) - rank(b) })
		}
	}
	r := round{hold: 500*time.Millisecond + time.Duration(s.random.Int64N(int64(3*time.Second)))}
	var held [disaster + 1]int
	room := 2 + s.random.IntN(3)
	s.deck = slices.DeleteFunc(s.deck, func(k int) bool {
		with := held
		with[all[k].class]++
		if len(r.faults) == room || !s.survivable(with) {
			return false
		}
		held = with
		f := fault{kind: k, cluster: s.random.IntN(2), leader: s.random.IntN(2) == 0, pick: s.random.IntN(1 << 20)}
		if all[k].class == operation {
			// Twice in a row on one cluster, so that a short run also shrinks and downgrades.
			f.cluster = ((s.decks-1)/2 + k) % 2
		}
		if all[k].class == disaster {
			r.hold = 0
		}
		r.faults = append(r.faults, f)
		return true
	})
	slices.SortStableFunc(r.faults, func(a, b fault) int { return int(all[a.kind].class - all[b.kind].class) })
	return r
}

// survivable reports whether so many faults of each class leave a quorum, and a
// copy of every write. A partition shares its victim if no other may be spared.
func (s *schedule) survivable(n [disaster + 1]int) bool {
	if n[disaster] > 0 {
		return n == [disaster + 1]int{disaster: 1}
	}
	if alone := n[solitary] + n[everyone]; alone > 0 && alone+n[machine]+n[network] > 1 {
		return false
	}
	return n[operation] <= 1 && n[network] <= 1 && n[machine] <= s.tolerance
}

func TestScheduleRepeatsItselfAndVisitsEveryKindInTurn(t *testing.T) {
	t.Parallel()
	all, err := chooseKinds("", nil)
	need.NoError(t, err)
	for seed := range uint64(50) {
		a, b, dealt := newSchedule(seed, 5, all), newSchedule(seed, 5, all), make([]int, len(kinds()))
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
