package plan_test

import (
	"fmt"
	"slices"
	"strings"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

// judge holds what the checks remember.
type judge struct {
	violation string // The first, which starts with the rule's name.
	newest    *group // The last generation to commit anything.
	highest   int64  // The highest revision ever served.
	proposals int
	snapshots map[string]*snapshot
	asked     map[model.CommandID]bool
	// owed are the writes that a command must keep, since it was advised.
	owed   map[model.CommandID][]*entry
	ran    map[model.CommandID]string // What each command did.
	counts map[string]int
}

func (w *world) violate(rule, format string, args ...any) {
	if w.violation == "" {
		w.violation = rule + ": " + fmt.Sprintf(format, args...)
		w.logf("VIOLATION of %s", w.violation)
	}
}

func (w *world) checkReason(s plan.Step) {
	if s.Rule == "" || s.Reason == "" || strings.Contains(s.Reason, "%!") {
		w.violate("reasons", "a %s step gives %q under the rule %q", s.Kind(), s.Reason, s.Rule)
	}
}

func (w *world) checkElected(n *node) {
	d := n.disk.data
	if w.newest != nil && w.newest != d.group && d.served {
		w.violate("rule 3", "generation %s serves again, after %s has", d.Token, w.newest.Token)
	}
	if !d.last.holds(d.acked) {
		w.violate("rule 1", "%s leads without the acknowledged entry %d", n.name, d.acked.index)
	}
	if d.served {
		return
	}
	if d.Snapshot != nil && d.genesis.revision <= w.highest {
		w.violate("revision", "generation %s starts at %d, and clients have seen %d", d.Token, d.genesis.revision, w.highest)
	}
}

// checkFenced is stricter than rule 3: a generation commits nothing once its
// successor is decided, whether or not that serves yet.
func (w *world) checkFenced(g *group) {
	if g.successor != "" {
		w.violate("rule 3", "generation %s commits an entry, although %s has replaced it", g.Token, g.successor)
	}
}

func (w *world) checkServing() {
	var first *node
	for _, n := range w.nodes {
		if !w.leads(n) {
			continue
		}
		if first != nil {
			w.violate("rule 3", "%s and %s both lead a quorum", first.name, n.name)
		}
		first = n
	}
}

func (w *world) checkOnce(id model.CommandID, deed string) {
	if before, ran := w.ran[id]; ran && before != deed {
		w.violate("at most once", "command %s %s, and then %s", id, before, deed)
	}
	w.ran[id] = deed
}

// checkFounding judges a generation when it is first recorded or installed.
func (w *world) checkFounding(g *model.Generation) {
	if w.groups[g.Token] != nil {
		return
	}
	w.groupOf(g)
	for _, token := range g.Ancestors {
		if old := w.groups[token]; old != nil {
			old.successor = g.Token
		}
	}
	w.counts["generations from "+string(g.Origin)]++
	if g.Command != "" {
		w.checkOnce(g.Command, "founded "+string(g.Token))
		if !w.asked[g.Command] {
			w.violate("rule 1", "nobody asked for generation %s", g.Token)
		}
	} else if w.store.marker || len(w.store.backups) > 0 || len(w.store.records) > 0 {
		w.violate("rule 2", "generation %s is empty, although the store knows of data", g.Token)
	}
	if g.Snapshot != nil && w.snapshots[g.Snapshot.SHA256].unproven {
		w.violate("rule 1", "generation %s starts from a snapshot that no etcd has opened", g.Token)
	}
	for _, e := range w.owed[g.Command] {
		if g.Snapshot == nil || !w.snapshots[g.Snapshot.SHA256].last.holds(e) {
			w.violate("rule 12", "the advised command %s drops revision %d, which a survivor or the store held", g.Command, e.revision)
		}
	}
	for _, f := range g.Founders {
		n := w.node(f.Name)
		d := n.disk.data
		if g.Command == "" && (d != nil || n.disk.aside) {
			w.violate("rule 2", "generation %s is empty, although %s has data", g.Token, n.name)
		}
		if g.Origin != model.FromSurvivor || d == nil || d.corrupt || d.Token != g.Ancestors[len(g.Ancestors)-1] {
			continue
		}
		kept := d.acked
		for kept != nil && !d.last.holds(kept) {
			kept = kept.prev
		}
		if kept != nil && !w.snapshots[g.Snapshot.SHA256].last.holds(kept.lastWrite()) {
			w.violate("rule 1", "recovery from %s drops the acknowledged entry %d, which %s has", g.Source, kept.index, n.name)
		}
	}
}

// noteAdvised notes the acknowledged writes that a survivor or the store holds as a
// command is advised. Where those have forked, the operator chooses and none is owed.
func (w *world) noteAdvised(id model.CommandID, since int) {
	g := w.newest
	if g == nil || g.successor != "" || since != w.upsets {
		return
	}
	held := []*entry{w.store.log[g.Token]}
	for _, n := range w.existing() {
		if d := n.disk.data; d != nil && d.group == g && !d.corrupt && !d.diverged && !w.chaos {
			held = append(held, d.last)
		}
	}
	var owed []*entry
	for _, e := range filter(held, func(e *entry) bool { return e != nil }) {
		if !g.committed.holds(e.lastWrite()) {
			if w.policy.AutoRecover && strings.HasPrefix(string(id), "auto") && e == held[0] {
				w.owed[id] = []*entry{e.lastWrite()} // No policy may choose against the store.
			}
			return
		}
		e = e.lastWrite()
		if e.prev != nil {
			owed = append(owed, e)
		}
	}
	w.owed[id] = owed
	w.counts["advised commands that owe writes"] += min(len(owed), 1)
}

// checkCondemned follows a member that gives its damaged data up.
func (w *world) checkCondemned(n *node) {
	if w.chaos || n.since != w.upsets {
		return
	}
	leader := w.leader()
	if leader == nil {
		w.violate("rule 4", "%s condemns its data without a quorum", n.name)
	} else if last := leader.disk.data.last; last.voters() < len(last.members) && n.disk.data != nil && last.votes(n.disk.data.id) {
		w.violate("rule 6", "%s condemns its data while another member is being replaced", n.name)
	}
}

// checkRetire is stricter than rule 4: data is not even set aside while it is the
// only copy of the current generation.
func (w *world) checkRetire(n *node, since int) {
	d := n.disk.data
	if d == nil || d.group != w.newest || d.Token != n.state.Known.Token() || since != w.upsets {
		return
	}
	if !slices.ContainsFunc(w.nodes, func(o *node) bool { return o != n && o.disk.data != nil && o.disk.data.group == d.group }) {
		w.violate("rule 4", "%s gives up the last copy of generation %s", n.name, d.Token)
	}
}

// checkQuorumKept follows a step that was taken in a cluster with a quorum.
func (w *world) checkQuorumKept(by *node, g *group, s plan.Step, since int) {
	if since != w.upsets {
		return
	}
	for _, n := range w.nodes {
		if n.awake() && n.disk.data.group == g && g.committed.quorumAmong(filter(w.nodes, func(v *node) bool { return w.talks(n, v) })) {
			return
		}
	}
	w.violate("rule 6", "%s by %s cost the quorum", s.Kind(), by.name)
}

func (w *world) checkOneOutage(n *node) {
	for _, o := range w.nodes {
		if o != n && o.manager != nil && o.outage != nil && o.outage.begun && w.calls(n, o) && !w.chaos {
			w.violate("rule 6", "%s and %s are out of service at once", n.name, o.name)
		}
	}
}

// checkRemoval asks for one of the reasons for which a voter may be removed.
func (w *world) checkRemoval(by, leader *node, s plan.Step) {
	d := leader.disk.data
	if !d.last.votes(subject(s)) {
		return
	}
	if c := s.Command; c != nil {
		if c.Kind == model.CommandReplaceMember {
			w.checkOnce(c.ID, "removed "+subject(s).String())
		}
		return
	}
	switch n := w.holder(d.group, subject(s)); {
	case n == nil, n.disk.data.diverged, n.disk.state.Fault != "":
	case s.Rule == model.RuleShrink && d.last.voters() > by.state.Spec.MemberCount:
	case s.Rule == model.RuleShrink && by.since != w.upsets:
	case w.now.Sub(by.heard[subject(s)]) >= replaceAfter && s.Rule == model.RuleReplace:
	default:
		w.violate("rule 7", "%s removes %s, whose data is sound, and which was not away for long", by.name, n.name)
	}
}

// quorumSurvives reports whether a majority of the voters have data that is fit
// to serve, and nobody has asked for another generation.
func (w *world) quorumSurvives() bool {
	g := w.newest
	if g == nil || slices.ContainsFunc(w.store.queue, func(c model.Command) bool { return c.Kind.Founds() }) {
		return false
	}
	for _, n := range w.nodes {
		if s := n.disk.state; s.Vote != nil || s.Known.Token() != g.Token && s.Known.After(model.Outcome{Generation: g.Generation}) {
			return false
		}
	}
	if latest := w.store.latest(); latest != nil && latest.Token != g.Token && latest.Number() >= g.Number() {
		return false
	}
	sound := filter(w.nodes, func(n *node) bool {
		d := n.disk.data
		return d != nil && d.group == g && !d.corrupt && !d.diverged && !d.rolledBack && n.disk.state.Fault == ""
	})
	// A member goes by the last member list in its own log.
	return slices.ContainsFunc(sound, func(n *node) bool {
		return n.disk.data.last.votes(n.disk.data.id) && n.disk.data.last.holds(g.committed)
	}) &&
		g.committed.quorumAmong(sound)
}

// shortfall says how the cluster differs from its spec, or nothing.
func (w *world) shortfall() string {
	leader := w.leader()
	if leader == nil {
		return "no quorum"
	}
	d, spec, followers := leader.disk.data, w.store.spec, w.following(leader)
	switch {
	case len(d.last.members) != spec.MemberCount || d.last.voters() != spec.MemberCount || len(followers) != spec.MemberCount:
		return fmt.Sprintf("%d members, %d voters and %d followers for a spec of %d", len(d.last.members), d.last.voters(), len(followers), spec.MemberCount)
	case len(d.alarms) > 0 || !d.downgradeTo.IsZero():
		return "an alarm or a downgrade is on"
	case len(w.store.queue) > 0:
		return "a command is queued"
	case w.store.latest() == nil || w.store.latest().Token != d.Token || !w.store.marker:
		return "the store lacks the generation"
	case leader.manager == nil || leader.current.Rule != model.RuleSteady:
		return "the coordinator is not at rest"
	}
	for _, n := range w.nodes {
		switch {
		case n.manager == nil:
		case n.state.Vote != nil || n.state.Known.Token() != d.Token:
			return string(n.name) + " has not learned the outcome"
		case !slices.Contains(followers, n):
			if n.state.Membership != nil || n.disk.data != nil {
				return string(n.name) + " is neither member nor spare"
			}
		case w.store.quota != 0 && (n.etcd.quota != w.store.quota || n.disk.state.Quota != w.store.quota):
			return string(n.name) + " has another quota"
		case n.etcd.version != spec.EtcdVersion || n.etcd.trust != w.trust || n.disk.data.diverged || d.last.member(n.disk.data.id).PeerURLs[0] != w.url(n):
			return string(n.name) + " has an old version, CA or address, or wrong data"
		}
	}
	return ""
}
