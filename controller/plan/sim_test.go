package plan_test

// The fault model. Random runs crash any manager at any point; lose, delay and
// reorder messages; cut links both ways, one way or for managers only; and wipe,
// corrupt, roll back, move and delete disks, up to all of them. They leave out
// what no protocol of this kind could survive:
//
//   - Once a majority of the disks is destroyed, acknowledged writes may be gone. A
//     recovery must then keep those that its founders still have, and no more.
//   - A rolled-back voter starts etcd before anyone can tell it so (rule 8), and
//     votes as if it had never seen what it forgot. Entries that thereby lose their
//     majority are no longer expected to survive, and a rollback never undoes a
//     change of members or a promise.
//   - The store is the guard against managers that forget their votes, and they
//     are the guard against its loss. It is emptied only while a cluster serves and
//     every member knows of it, with no agreement open.
//   - Only one member's data diverges at a time, among three voters or more.
//   - Where peer URLs hold addresses, one member moves at a time.
//   - `--lost` is the truth: it names only members that never return.
//   - A step is not blamed for a fault that strikes after its observation began.
//
// The model of etcd commits an entry in one move, and has no snapshots or leases.

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

var (
	seeds     = flag.Uint64("seeds", need.Seeds(300), "how many random runs the simulator makes")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
)

const (
	chaosTurns   = 1600
	settleRounds = 400
)

func TestSimulator(t *testing.T) {
	counts, failures := map[string]int{}, 0
	if testing.Short() {
		*seeds = min(*seeds, 30)
	}
	for seed := *firstSeed; seed < *firstSeed+*seeds && failures < 10; seed++ {
		w := randomRun(seed, bug{})
		for what, n := range w.counts {
			counts[what] += n
		}
		if w.violation != "" {
			t.Errorf("seed %d: %s\nrepeat it with: go test ./controller/plan -run 'TestSimulator$' -seeds 1 -seed %[1]d", seed, w.violation)
			failures++
			if failures == 1 {
				t.Log(strings.Join(w.trace, "\n"))
			}
		}
	}
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%9d %s", counts[what], what)
	}
}

// These runs line up more than a scenario can.
func TestSimulatorOnRareRuns(t *testing.T) {
	for seed, what := range map[uint64]string{
		4652:  "a learner is cut off while a voter is",
		30008: "the only voter goes back in time unnoticed, and the cluster grows",
		31642: "a voter is cut off before the stored report has the last promotion",
	} {
		if w := randomRun(seed, bug{}); w.violation != "" {
			t.Errorf("seed %d, in which %s: %s", seed, what, w.violation)
		}
	}
}

func TestSimulatorIsDeterministic(t *testing.T) {
	for seed := range uint64(5) {
		if !slices.Equal(randomRun(seed, bug{}).trace, randomRun(seed, bug{}).trace) {
			t.Errorf("seed %d gave two different traces", seed)
		}
	}
}

func randomRun(seed uint64, b bug) (w *world) {
	w = newWorld(seed)
	w.bug = b
	defer func() {
		if r := recover(); r != nil {
			w.violate("panic", "%v\n%s", r, debug.Stack())
		}
	}()
	count := pick(w, 1, 3, 3, 3, 3, 5, 5, 7)
	for _, option := range []string{"auto-recover", "address-urls", "no-provider"} {
		if w.rng.IntN(5) == 0 {
			w.do(option)
		}
	}
	if w.rng.IntN(12) == 0 {
		w.do("store " + pick(w, "has-marker", "has-backup"))
	}
	w.do(fmt.Sprint("count ", count))
	w.do("version " + w.randomVersion())
	for range count + w.rng.IntN(3) {
		w.do("add " + pick(w, "a", "b", "c"))
	}
	// Some runs are upset from the first moment, and others once they serve.
	for range pick(w, 0, 12, 12, 12) {
		w.round()
	}
	w.chaos = true
	w.faults = w.repertoire("crash", "crash", "reboot", "reboot", "wipe", "wipe", "delete", "corrupt", "lose-data", "damage-state", "hang", "stale-link", "move", "sync",
		"diverge", "roll-back", "roll-back", "isolate", "isolate", "isolate-managers", "mute", "store down", "cloud down", "store emptied")
	w.orders = w.repertoire("count", "count", "version", "version", "restore-backup", "restore-backup", "recover", "recover", "reset",
		"replace-member", "remove-members", "defrag", "backup", "pause", "change-ca", "withdraw", "fill", "fill", "quota", "compact", "move-leader")
	calm := pick(w, 25, 60, 120)
	for turn := 0; turn < chaosTurns && w.violation == ""; turn++ {
		w.shuffle()
		if w.chance(calm) {
			pick(w, w.randomFault, w.randomFault, w.randomRepair, w.randomRepair, w.randomOrder)()
		}
	}
	w.chaos = false
	if w.violation == "" {
		w.finish()
	}
	if w.violation == "" {
		w.disaster()
	}
	return w
}

// repertoire is all of the verbs, or only a few: a run that repeats a few reaches
// states that a mix of all would hardly ever line up.
func (w *world) repertoire(all ...string) (few []string) {
	if w.chance(3) {
		return all
	}
	for range 2 + w.rng.IntN(3) {
		few = append(few, pick(w, all...))
	}
	return few
}

func (w *world) randomVersion() string { return pick(w, "3.5.37", "3.6.18", "3.7.5") }

func (w *world) randomFault() {
	if len(w.existing()) == 0 {
		return
	}
	n := pick(w, w.existing()...)
	if eager := filter(w.nodes, func(n *node) bool { return n.manager != nil && n.eager }); len(eager) > 0 && w.chance(3) {
		n = pick(w, eager...)
	}
	on, d := " "+string(n.name), n.disk.data
	switch verb := pick(w, w.faults...); verb {
	case "reboot":
		w.do("crash" + on)
	case "crash", "delete", "hang":
		w.do(verb + on)
		return
	case "isolate", "isolate-managers", "mute":
		for range w.rng.IntN(3) {
			on += " " + string(pick(w, w.nodes...).name)
		}
		w.do(verb + on)
		return
	case "store down", "cloud down":
		w.do(verb)
		return
	case "sync":
		w.do(fmt.Sprint("sync ", pick(w, 2, 60, 400), on))
		return
	case "store emptied":
		if w.settledGeneration() {
			w.do(verb)
		}
		return
	case "move":
		if !w.addressURLs || w.shortfall() == "" {
			w.do(verb + on)
		}
	case "diverge":
		if w.shortfall() == "" && d != nil && d.committed.voters() >= 3 {
			w.do(verb + on)
		}
		return
	case "roll-back":
		w.randomRollback(n)
	default:
		w.do(verb + on)
	}
	w.do("start" + on)
}

func (w *world) settledGeneration() bool {
	return w.leader() != nil && !slices.ContainsFunc(w.existing(), func(n *node) bool {
		s := n.disk.state
		return s.Vote != nil || s.Known.Token() != w.newest.Token || s.Spec.MemberCount == 0
	}) && !slices.ContainsFunc(w.store.queue, func(c model.Command) bool { return c.Kind.Founds() })
}

func (w *world) randomRollback(n *node) {
	d, old := n.disk.data, n.image
	if d != nil && old != nil && old.data != nil && old.data.group == d.group && old.data.id == d.id &&
		&old.data.last.members[0] == &d.committed.members[0] && n.disk.state.Vote == nil && old.state.Vote == nil && old.state.Known.Same(n.disk.state.Known) {
		w.do("roll-back " + string(n.name))
		return
	}
	for _, n := range w.existing() {
		n.image = n.disk.clone()
	}
}

func (w *world) randomRepair() {
	switch down := filter(w.existing(), func(n *node) bool { return n.manager == nil }); {
	case len(down) > 0 && w.chance(2):
		w.do("start " + string(pick(w, down...).name))
	case len(w.cuts) > 0 && w.chance(2):
		w.do("heal")
	case w.store.down:
		w.do("store up")
	case w.cloudDown:
		w.do("cloud up")
	case w.store.paused:
		w.do("resume")
	case len(w.existing()) <= w.store.spec.MemberCount+w.rng.IntN(2) && len(w.nodes) < 9:
		w.do("add " + pick(w, "a", "b", "c"))
	}
}

func (w *world) randomOrder() {
	if w.store.down || w.store.spec.MemberCount == 0 {
		return
	}
	var lost string
	for _, n := range w.nodes {
		if n.deleted && w.chance(2) {
			lost += " --lost " + string(n.name)
		}
	}
	member := string(pick(w, w.nodes...).name)
	switch verb := pick(w, w.orders...); verb {
	case "count":
		w.do(fmt.Sprint("count ", pick(w, 1, 3, 3, 5, 7)))
	case "version":
		w.do("version " + w.randomVersion())
	case "restore-backup":
		if len(w.store.backups) > 0 {
			w.do("restore-backup " + pick(w, w.store.backups...).name + lost)
		}
	case "recover", "reset":
		w.do(verb + lost)
	case "replace-member":
		w.do(verb + " " + member)
	case "remove-members":
		w.do(fmt.Sprintf("%s %d %s", verb, max(w.store.spec.MemberCount-1, 1), member))
	case "fill":
		if w.newest != nil {
			w.do(pick(w, "fill 600", "fill 1024"))
			w.tickEtcd()
			if w.chance(3) {
				w.do("compact 100")
			}
		}
	case "quota":
		w.do(fmt.Sprint("quota ", pick(w, 512, 1024, 2048)))
	case "move-leader":
		w.do(verb + pick(w, "", " "+member))
	default:
		w.do(verb)
	}
}

// finish ends the faults, and expects the cluster to reach its spec: unaided if a
// quorum survived, and else after the commands that the reasons name.
func (w *world) finish() {
	w.do("heal")
	survives := w.quorumSurvives()
	if survives && w.rng.IntN(4) == 0 {
		w.checkColdStart()
	}
	for _, n := range w.existing() {
		w.boot(n)
	}
	w.do("store up")
	w.do("cloud up")
	w.do("resume")
	for round, advised := 1, 0; round <= settleRounds && w.violation == ""; round++ {
		w.round()
		if w.shortfall() == "" {
			w.counts[map[bool]string{true: "runs that healed after a command", false: "runs that healed unaided"}[advised > 0]]++
			return
		}
		if w.store.spec.MemberCount > len(w.existing()) || len(w.existing()) == 0 {
			w.do("add a")
		}
		// Time does not jump over a step that is being tried again and again.
		if round > 100 && w.now.Sub(w.stepped) > backoff {
			w.now = w.now.Add(15 * time.Second) // The longest limits are many minutes.
		}
		if round%25 != 0 {
			continue
		}
		if line := w.advice(round > 250); line != "" {
			if survives && !strings.HasPrefix(line, "count") && line != "compact" {
				w.violate("liveness", "a quorum survived, and yet the operator is told to %s", line)
			}
			advised++
			w.follow(line)
		}
	}
	w.violate("liveness", "the cluster does not reach its spec: %s", w.shortfall())
}

// checkColdStart cuts the power everywhere, and starts with no store and no cloud.
func (w *world) checkColdStart() {
	w.do("store down")
	w.do("cloud down")
	for _, n := range w.existing() {
		n.crash()
		w.boot(n)
	}
	w.tickEtcd()
	w.tickEtcd()
	w.counts["cold starts"]++
	if w.leader() == nil {
		w.violate("rule 8", "the cluster does not start without the store and the cloud")
	}
}

var (
	namedCommand = regexp.MustCompile("`etcd-manager ((?:recover|restore-backup|reset)[^`]*)`")
	mayYetElect  = regexp.MustCompile("elected no leader|no etcd has answered")
	namedFlags   = regexp.MustCompile("repeat the command with `([^`]*)`")
)

// advice is the command that the coordinator's wait names, as a line of script.
// An election is given time before the operator gives up on it.
func (w *world) advice(impatient bool) string {
	for _, n := range w.existing() {
		s := n.current
		if !s.Waits() || !impatient && mayYetElect.MatchString(s.Reason) {
			continue
		}
		if m := namedFlags.FindStringSubmatch(s.Reason); m != nil && s.Command != nil {
			return strings.Join([]string{string(s.Command.Kind), s.Command.Restore.Backup, m[1]}, " ")
		}
		if all := namedCommand.FindAllStringSubmatch(s.Reason, -1); all != nil {
			if strings.Contains(s.Reason, "choose between") {
				return pick(w, all[:2]...)[1]
			}
			return all[0][1]
		}
		if strings.Contains(s.Reason, "out of --join") {
			return "unlist-deleted"
		}
		if strings.Contains(s.Reason, "the store has no spec") || strings.Contains(n.gist, "there is no spec") && w.store.spec.MemberCount == 0 {
			return "count 3"
		}
		if s.Rule == model.RuleQuota && strings.Contains(s.Reason, "`etcd-manager compact`") {
			return "compact"
		}
	}
	return ""
}

func (w *world) follow(line string) {
	for _, name := range names(strings.Fields(line)) {
		if n := w.node(name); n != nil && !n.deleted {
			w.violate("liveness", "the operator is told that %s is lost, and it is not", name)
		}
	}
	before := len(w.asked)
	w.do(line)
	if len(w.asked) > before && !slices.ContainsFunc(w.store.queue[:len(w.store.queue)-1], func(c model.Command) bool { return c.Kind.Founds() }) {
		w.noteAdvised(w.store.queue[len(w.store.queue)-1].ID, w.upsets)
	}
	if w.store.spec.EtcdVersion.IsZero() {
		w.do("version 3.6.18")
	}
}
