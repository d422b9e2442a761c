package plan_test

// The simulator runs the real Next, Gate, Memory, Step.Apply and State.Notice
// against a model of etcd, the store, the provider and the network. Everything
// follows from one seed. The checks judge by the model's own truth, never by what
// a manager observed.

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

const (
	mib          = 1 << 20
	simQuota     = 1024 * mib
	replaceAfter = 40 * time.Second
)

type world struct {
	rng     *rand.Rand
	now     time.Time
	serial  int
	stepped time.Time // When the last step was taken.

	nodes   []*node
	groups  map[model.Token]*group
	store   *simStore
	flights []*message
	cuts    map[link]cut

	cloudDown, noProvider, addressURLs bool
	unlisted                           int // Deleted members that were taken out of --join.
	policy                             plan.Policy
	binaries                           []model.Binary
	trust                              int // The edition of the CA bundle.
	// chaos loses and delays messages, and lets followers lag.
	chaos          bool
	faults, orders []string // What a random run draws from.
	// upsets counts faults. A step is not blamed for one that struck after its
	// observation began, since no manager could have known.
	upsets int

	bug    bug
	onStep func(*node, plan.Step)
	judge
	trace []string
}

type link struct{ from, to *node }

// cut says what a link does not carry.
type cut struct{ managers, etcd bool }

// bug is a planted defect. Any field may be left out.
type bug struct {
	observe func(*world, *node, *plan.Observation)
	plan    func(*world, *plan.Observation, *plan.Step)
	runs    func(*world, *node) bool
	noGate  bool
}

// node is a volume, and the machine that it is on.
type node struct {
	name     model.Name
	zone     string
	address  int
	binaries []model.Binary
	free     int64
	sync     time.Duration // What its disk takes.
	slowed   time.Time     // When it was last slow.
	deleted  bool
	broken   bool // Its etcd exits at start.

	disk   disk
	image  *disk         // A cloud snapshot of the volume.
	unborn *disk         // Its last state before it first started in the current generation.
	skew   time.Duration // How far its clock is ahead.
	older  bool          // Its manager is of the first release.
	*manager
	etcd *process
}

// disk is what survives a crash.
type disk struct {
	state  model.State
	data   *data
	aside  bool
	staged []*snapshot
}

func (d disk) clone() *disk {
	if d.data != nil {
		copied := *d.data
		d.data = &copied
	}
	d.staged = slices.Clone(d.staged)
	return &d
}

type snapshot struct {
	model.Snapshot
	last     *entry
	unproven bool
}

func newWorld(seed uint64) *world {
	w := &world{
		rng: rand.New(rand.NewPCG(seed, 1)), now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
		groups: map[model.Token]*group{}, cuts: map[link]cut{}, store: &simStore{}, policy: plan.Policy{Cluster: "main", ReplaceAfter: replaceAfter},
		binaries: binaries("3.5.37", "3.6.18", "3.7.5"),
	}
	w.store.empty()
	w.judge = judge{ran: map[model.CommandID]string{}, counts: map[string]int{}, snapshots: map[string]*snapshot{}, asked: map[model.CommandID]bool{}, owed: map[model.CommandID][]*entry{}}
	return w
}

func version(text string) model.Version {
	v, err := model.ParseVersion(text)
	if err != nil {
		panic(err)
	}
	return v
}

func binaries(versions ...string) (all []model.Binary) {
	for _, text := range versions {
		all = append(all, model.Binary{Nominal: version(text), Actual: version(text), Path: "/opt/etcd-v" + text})
	}
	return all
}

func (w *world) fresh(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

func (w *world) logf(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf(format, args...))
}

func (w *world) chance(oneIn int) bool { return w.chaos && w.rng.IntN(oneIn) == 0 }

func pick[T any](w *world, from ...T) T { return from[w.rng.IntN(len(from))] }

func filter[T any](all []T, keep func(T) bool) (kept []T) {
	for _, v := range all {
		if keep(v) {
			kept = append(kept, v)
		}
	}
	return kept
}

func (w *world) addNode(zone string) *node {
	n := &node{name: model.Name(fmt.Sprint("n", len(w.nodes)+1)), zone: zone, address: len(w.nodes) + 1, binaries: w.binaries, free: 8 * simQuota, sync: 2 * time.Millisecond}
	n.disk.state.Disk = model.DiskID(w.fresh("disk"))
	w.nodes = append(w.nodes, n)
	slices.SortFunc(w.nodes, func(a, b *node) int { return strings.Compare(string(a.name), string(b.name)) })
	return n
}

func (w *world) node(name model.Name) *node {
	for _, n := range w.nodes {
		if n.name == name {
			return n
		}
	}
	return nil
}

func (w *world) existing() []*node { return filter(w.nodes, func(n *node) bool { return !n.deleted }) }

func (w *world) url(n *node) string {
	if w.addressURLs {
		return fmt.Sprintf("https://10.0.0.%d:2380", n.address)
	}
	return "https://" + string(n.name) + ":2380"
}

// calls reports whether a's manager can reach b's.
func (w *world) calls(a, b *node) bool {
	return b != nil && b.manager != nil && !w.cuts[link{a, b}].managers
}

func (w *world) census() plan.Census {
	if w.noProvider {
		return plan.Census{Complete: true, Endpoints: len(w.nodes) - w.unlisted}
	}
	c := plan.Census{Complete: !w.cloudDown}
	for _, n := range w.nodes {
		if !n.deleted {
			c.OnMachine = append(c.OnMachine, n.name)
		} else if c.Complete {
			c.Deleted = append(c.Deleted, n.name)
		}
	}
	return c
}

// round gives everything one turn, in order, and lets a second pass.
func (w *world) round() {
	w.now = w.now.Add(time.Second)
	for _, n := range w.nodes {
		w.work(n)
	}
	w.tickEtcd()
	for _, n := range w.nodes {
		if n.manager == nil {
			continue
		}
		for w.advance(n); n.manager != nil && (n.observing != nil || n.planned != nil); {
			w.advance(n)
		}
		for len(w.flights) > 0 {
			w.deliver(0)
		}
		w.checkServing()
	}
}

// shuffle gives one thing, chosen at random, a turn.
func (w *world) shuffle() {
	w.now = w.now.Add(40 * time.Millisecond)
	n := pick(w, w.nodes...)
	switch roll := w.rng.IntN(20); {
	case roll < 2:
		w.tickEtcd()
	case roll < 3:
		w.write()
	case roll < 6:
		w.work(n)
	case roll < 11 && len(w.flights) > 0:
		if i := w.rng.IntN(len(w.flights)); !w.now.Before(w.flights[i].due) {
			w.deliver(i)
		}
	default:
		// A manager with something to do plans again at once.
		if eager := filter(w.nodes, func(n *node) bool { return n.manager != nil && n.eager }); len(eager) > 0 && roll%2 == 0 {
			n = pick(w, eager...)
		}
		w.advance(n)
	}
	w.checkServing()
}
