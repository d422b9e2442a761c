package plan_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

const (
	storePoll = 5 * time.Second
	backoff   = 2 * time.Second
)

// manager is what a daemon holds in memory.
type manager struct {
	state       model.State
	boot        model.BootID
	bootCounter uint64
	counterAt   time.Time
	memory      plan.Memory
	duties      plan.Duties
	view        plan.StoreView
	viewRead    time.Time
	viewVoid    bool
	// published is when it last stored its report, and gist what that said.
	published time.Time
	gist      string

	// The loop takes its own report, then its peers' one by one, plans, and acts.
	observing *plan.Observation
	unasked   []*node
	planned   *plan.Step
	awaited   int // Replies that are still out.
	since     int // The count of upsets when the observation began.
	current   plan.Step
	eager     bool
	// heard is when each member last showed this manager any sign of life.
	heard map[model.MemberID]time.Time

	stage, defrag, backup model.Job
	compaction            model.Compaction
	inventory             *model.Inventory
	yielded               time.Time
	staging               plan.Stage
	outage                *outage
	crashes               int
	lastError             string
	damaged               bool
}

// outage is a restart or a defragmentation, from the moment that Busy is set.
type outage struct {
	*message
	begun bool
}

type message struct {
	step     plan.Step
	from, to *node
	// sender waits for the reply; it is nil once it has given up.
	sender, receiver *manager
	due              time.Time
}

func (w *world) boot(n *node) {
	if n.manager != nil || n.deleted {
		return
	}
	n.etcd = nil
	n.manager = &manager{
		state: n.disk.state, boot: model.BootID(w.fresh("boot")), bootCounter: n.disk.state.Counter,
		heard: map[model.MemberID]time.Time{},
	}
	n.state.Counter++
	n.save()
	w.supervise(n)
}

func (n *node) save() { n.disk.state = n.state }

func (n *node) crash() { n.manager, n.etcd = nil, nil }

func (w *world) report(n *node) model.Report {
	etcd := w.status(n)
	r := model.Report{
		Name: n.name, Time: w.now, Protocol: model.CurrentProtocol, Boot: n.boot, BootCounter: n.bootCounter, Location: model.Location{Zone: n.zone},
		PeerURLs: []string{w.url(n)}, Binaries: n.binaries, State: n.state, HasData: n.disk.data != nil, SetAside: n.disk.aside,
		Process: model.Process{Crashes: n.crashes, Error: n.lastError, Damaged: n.damaged}, Etcd: etcd, Quota: n.quota(), FreeBytes: n.free,
		Stage: n.stage, Defrag: n.defrag, Backup: n.backup, Compaction: n.compaction, Yielded: n.yielded, Inventory: n.inventory, Backups: w.backupStatus(n),
	}
	if n.older {
		r.Protocol = 0
	}
	if n.etcd != nil && n.etcd.refuses {
		r.Etcd, r.Process.Refusal, etcd = nil, "etcdserver: user name not found", nil
	}
	if n.etcd != nil && n.etcd.working {
		r.Process.Working = "it is being defragmented"
	}
	for _, s := range n.disk.staged {
		r.Staged = append(r.Staged, s.SHA256)
	}
	if d := n.disk.data; d != nil && n.state.Held() && !d.corrupt {
		position := d.last.position()
		r.Position = &position
	}
	if p := n.etcd; p != nil {
		r.Process.Running, r.Process.Answered, r.Process.Silent, r.TrustStale = true, p.answered, w.now.Sub(p.heard), p.trust != w.trust
		r.Latency = p.syncs.Latency(w.now)
	}
	if n.outage != nil {
		r.Busy = n.outage.step.Kind()
	}
	if d := n.disk.data; etcd != nil && len(etcd.Alarms) > 0 {
		r.Hash = (&model.KVHash{Revision: etcd.Revision, Compacted: d.compacted})
		if d.diverged {
			r.Hash.Hash = uint32(d.id)
		}
	}
	return r
}

func (w *world) askPeer(n, peer *node, o *plan.Observation) {
	if peer != n && w.calls(n, peer) {
		if w.chance(60) {
			return
		}
		o.Peers = append(o.Peers, w.report(peer))
	}
}

// complete adds to the reports what the store, the provider and probes say.
func (w *world) complete(n *node, o *plan.Observation) {
	o.Now, o.Census, o.Policy, o.Nonce = w.now.Add(n.skew), w.census(), w.policy, model.Token(fmt.Sprint("g", w.proposals+1))
	c := o.Cluster()
	if n.viewVoid || w.now.Sub(n.viewRead) >= storePoll || n.duties.Surveys && n.view.Known && !n.view.Surveyed {
		n.view, n.viewRead, n.viewVoid = w.store.read(n.view, w.now.Sub(n.viewRead), n.duties.Surveys), w.now, false
	}
	o.Store = n.view
	// The provider is asked only about voters.
	o.Census.Deleted = filter(o.Census.Deleted, func(name model.Name) bool { return slices.Contains(o.Roster().Voters, name) })
	if c != nil {
		for _, m := range c.Members() {
			if h := w.holder(w.groups[o.Token()], m.ID); m.Report == nil && h != nil && h.awake() && !w.cuts[link{n, h}].etcd {
				o.Alive = append(o.Alive, m.ID)
			}
			if m.Report != nil || slices.Contains(o.Alive, m.ID) {
				n.heard[m.ID] = w.now
			}
		}
	}
	if w.bug.observe != nil {
		w.bug.observe(w, n, o)
	}
}

// observe is a whole observation at one moment.
func (w *world) observe(n *node) *plan.Observation {
	o := &plan.Observation{Self: w.report(n), Peers: make([]model.Report, 0, len(w.nodes))}
	for _, peer := range w.nodes {
		w.askPeer(n, peer, o)
	}
	w.complete(n, o)
	return o
}

// advance takes n's loop one stage further.
func (w *world) advance(n *node) {
	switch {
	case n.manager == nil:
	case n.awaited > 0:
		if !slices.ContainsFunc(w.flights, func(m *message) bool { return m.sender == n.manager }) &&
			!slices.ContainsFunc(w.nodes, func(p *node) bool { return p.manager != nil && p.outage != nil && p.outage.sender == n.manager }) {
			n.awaited = 0 // The receiver died.
		}
	case n.planned != nil:
		s := *n.planned
		n.planned = nil
		w.act(n, s)
	case n.observing == nil:
		n.since, n.unasked = w.upsets, slices.Clone(w.nodes)
		n.observing = &plan.Observation{Self: w.report(n), Peers: make([]model.Report, 0, len(w.nodes))}
	default:
		for len(n.unasked) > 0 {
			w.askPeer(n, n.unasked[0], n.observing)
			n.unasked = n.unasked[1:]
			if w.chance(10) {
				return
			}
		}
		o := n.observing
		n.observing = nil
		w.plan(n, o)
	}
}

func (w *world) plan(n *node, o *plan.Observation) {
	w.complete(n, o)
	n.duties = n.memory.Update(o)
	n.viewVoid = n.viewVoid || n.duties.RereadStore
	revision := n.state.Revision
	var urgent bool
	n.state, urgent = n.state.Notice(o.Findings())
	if n.state.Revision != revision && w.now.Sub(n.counterAt) > 3*time.Second {
		n.state.Counter++
		n.counterAt, urgent = w.now, true
	}
	if urgent {
		n.save()
	}
	s := plan.Next(*o)
	if w.bug.plan != nil {
		w.bug.plan(w, o, &s)
	}
	if a, ok := s.Action.(plan.Accept); ok && a.Outcome.Token() == o.Nonce {
		w.proposals++
	}
	w.keepStore(n, o, s)
	w.doDuties(n)
	w.checkReason(s)
	if !s.Waits() || s.Reason != n.current.Reason && s.Rule != model.RuleFollow {
		w.trace = append(w.trace, fmt.Sprintf("%s: %s [%s] %s", n.name, describe(s), s.Rule, s.Reason))
	}
	n.current, n.eager = s, !s.Waits()
	if n.eager {
		n.planned = &s
	}
}

func describe(s plan.Step) string {
	if len(s.Recipients()) == 0 {
		return string(s.Kind())
	}
	return fmt.Sprintf("%s(%s)", s.Kind(), model.JoinNames(s.Recipients()))
}

// keepStore stores the report and, in a random run, takes routine backups.
func (w *world) keepStore(n *node, o *plan.Observation, s plan.Step) {
	if w.store.down || !plan.Publishes(o, s) {
		return
	}
	status := plan.Summarize(o)
	status.Cluster = w.policy.Cluster
	if gist := status.Summary + string(status.Generation); plan.MayReplace(status, w.store.report, o.Store.Report.Time) && (gist != n.gist || w.now.Sub(n.published) >= plan.ReportInterval(status)) {
		w.store.report, n.gist, n.published = plan.ReportOf(status), gist, w.now
	}
	if w.chance(10) && n.duties.BacksUp && n.disk.data != nil && o.Self.Etcd.IsLeader() {
		w.backUp(n, n.disk.data.committed)
	}
}

func (w *world) act(n *node, s plan.Step) {
	w.counts["steps"]++
	w.stepped = w.now
	w.counts["step "+string(s.Kind())]++
	m := &message{step: s, from: n, to: n, sender: n.manager, receiver: n.manager}
	if w.onStep != nil {
		defer w.onStep(n, s)
	}
	if s.NeedsCommand() {
		if w.store.down {
			w.reply(m, errStoreDown)
			return
		}
		if w.store.pending(s.Command.ID) < 0 {
			n.viewVoid = true
			return
		}
	}
	if len(s.Recipients()) == 0 {
		w.reply(m, w.carryOut(n, s, n.since))
	}
	for _, name := range s.Recipients() {
		m := *m
		m.to = w.node(name)
		if !w.calls(n, m.to) || w.chance(25) {
			w.reply(&m, errors.New("no answer from "+string(name)))
			continue
		}
		m.receiver = m.to.manager
		if w.chance(25) {
			w.reply(&m, errors.New("no answer in time from "+string(name)))
			m.sender, m.due = nil, w.now.Add(time.Duration(w.rng.IntN(15))*time.Second)
		} else {
			n.awaited++
		}
		w.flights = append(w.flights, &m)
	}
}

func (w *world) reply(m *message, err error) {
	switch {
	case m.sender == nil || m.sender != m.from.manager:
	case err != nil:
		w.logf("%s: %s failed: %v", m.from.name, m.step.Kind(), err)
		m.sender.memory.Failed(w.now.Add(m.from.skew), m.step, plan.Failure{Error: err.Error(), Unhealthy: errors.Is(err, errUnhealthy), Retry: w.now.Add(m.from.skew + backoff)})
	case len(m.step.Recipients()) <= 1:
		m.sender.memory.Succeeded(m.step)
	}
}

func (w *world) answer(m *message, err error) {
	if m.sender != nil {
		m.sender.awaited = max(m.sender.awaited-1, 0)
	}
	if err == nil && w.chance(25) {
		err = errors.New("the reply was lost")
	}
	w.reply(m, err)
}

func (w *world) gate(n *node, s plan.Step) error {
	if w.bug.noGate {
		return nil
	}
	return plan.Gate(w.observe(n), s)
}

func (w *world) deliver(i int) {
	m := w.flights[i]
	w.flights = slices.Delete(w.flights, i, i+1)
	switch n, s := m.to, m.step; {
	case n.manager != m.receiver:
		w.answer(m, errors.New("connection reset"))
	case s.Kind() != model.StepRestart && s.Kind() != model.StepDefrag:
		err := w.gate(n, s)
		if err == nil {
			err = w.carryOut(n, s, w.upsets)
		}
		w.answer(m, err)
	case n.outage != nil:
		w.answer(m, errors.New("busy"))
	default:
		n.outage = &outage{message: m}
	}
}

func (w *world) carryOut(n *node, s plan.Step, since int) error {
	switch a := s.Action.(type) {
	case plan.ClaimStore, plan.Record, plan.WriteSpec, plan.WriteQuota, plan.Queue, plan.ReportResult:
		return w.storeStep(n, s)
	case plan.Backup:
		n.backup = n.backup.Begin(a.Job)
	case plan.Stage:
		if !n.stage.Running() || n.stage.ID != a.Job {
			n.stage, n.staging = n.stage.Begin(a.Job), a
		}
	case plan.Revive:
		n.etcd = nil
	case plan.Retire:
		w.checkRetire(n, since)
		return w.apply(n, s)
	case plan.Learn, plan.Install, plan.Join, plan.Condemn, plan.Promise, plan.Accept:
		return w.apply(n, s)
	default:
		return w.etcdStep(n, s)
	}
	return nil
}
