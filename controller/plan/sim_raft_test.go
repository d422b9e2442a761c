package plan_test

import (
	"cmp"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// entry is one entry of a Raft log, and through prev all before it.
type entry struct {
	prev        *entry
	term, index uint64
	revision    int64
	members     []model.EtcdMember
}

func (e *entry) position() model.LogPosition { return model.LogPosition{Term: e.term, Index: e.index} }

func (e *entry) holds(other *entry) bool {
	for e != nil && e.index > other.index {
		e = e.prev
	}
	return e == other
}

// lastWrite skips the entries that changed no key.
func (e *entry) lastWrite() *entry {
	for e.prev != nil && e.prev.revision == e.revision {
		e = e.prev
	}
	return e
}

func (e *entry) member(id model.MemberID) *model.EtcdMember {
	for i := range e.members {
		if e.members[i].ID == id {
			return &e.members[i]
		}
	}
	return nil
}

func (e *entry) votes(id model.MemberID) bool {
	m := e.member(id)
	return m != nil && !m.Learner
}

func (e *entry) voters() (count int) {
	for _, m := range e.members {
		if !m.Learner {
			count++
		}
	}
	return count
}

// quorumAmong reports whether the nodes include a majority of e's voters.
func (e *entry) quorumAmong(nodes []*node) bool {
	count := 0
	for _, n := range nodes {
		if e.votes(n.disk.data.id) {
			count++
		}
	}
	return count >= model.Quorum(e.voters())
}

// group is one generation's etcd cluster.
type group struct {
	*model.Generation
	genesis *entry
	// committed is the last entry that a quorum took, and acked the last of them
	// that the fault model says must survive.
	committed, acked *entry
	served           bool
	successor        model.Token
	removed          []model.MemberID

	version, downgradeTo model.Version
	alarms               []model.AlarmKind
	inUse, compacted     int64
	// live is what is left in use once the history is compacted up to the revision filled.
	live, filled int64
}

// data is a member's data directory.
type data struct {
	*group
	id           model.MemberID
	term         uint64
	last         *entry
	ran, storage model.Version
	size         int64
	corrupt      bool // etcd finds out at start.
	diverged     bool // Only the hashes tell.
	rolledBack   bool
}

type process struct {
	version  model.Version
	trust    int
	quota    int64
	syncs    model.SyncHistory
	heard    time.Time
	answered bool
	hung     bool
	paused   bool // For a defragmentation.
	// refuses turns the manager away, and working keeps it silent for a good reason.
	refuses, working bool
	// staleLink makes it hold a peer to be disconnected, until it restarts.
	staleLink bool
	// match is how far each follower has acknowledged. Only a leader has it.
	match map[model.MemberID]uint64
}

func (n *node) awake() bool {
	return n.etcd != nil && !n.etcd.hung && !n.etcd.paused && !n.etcd.working
}

// talks reports whether two etcd processes can exchange Raft messages. One right
// address is enough, since either end may open the streams.
func (w *world) talks(a, b *node) bool {
	if !a.awake() || !b.awake() || a.disk.data.group != b.disk.data.group {
		return false
	}
	if len(w.cuts) > 0 && (w.cuts[link{a, b}].etcd || w.cuts[link{b, a}].etcd) {
		return false
	}
	finds := func(a, b *node) bool {
		m := a.disk.data.last.member(b.disk.data.id)
		return m != nil && m.PeerURLs[0] == w.url(b)
	}
	return a == b || !w.addressURLs || finds(a, b) || finds(b, a)
}

func (w *world) follows(n, leader *node) bool {
	return w.talks(leader, n) && leader.disk.data.last.member(n.disk.data.id) != nil && n.disk.data.term <= leader.disk.data.term
}

// following lists those that follow the leader, itself included.
func (w *world) following(leader *node) []*node {
	return filter(w.nodes, func(n *node) bool { return w.follows(n, leader) })
}

func (w *world) leads(n *node) bool {
	return n.awake() && n.etcd.match != nil && n.disk.data.last.quorumAmong(w.following(n))
}

func (w *world) leaderOf(n *node) *node {
	for _, l := range w.nodes {
		if l.awake() && l.etcd.match != nil && w.follows(n, l) && w.leads(l) {
			return l
		}
	}
	return nil
}

func (w *world) leader() *node {
	if i := slices.IndexFunc(w.nodes, w.leads); i >= 0 {
		return w.nodes[i]
	}
	return nil
}

func (w *world) tickEtcd() {
	for _, n := range w.nodes {
		if n.etcd != nil && !w.leads(n) {
			n.etcd.match = nil
		}
	}
	first := 0
	if w.chaos {
		first = w.rng.IntN(len(w.nodes))
	}
	for i := range w.nodes {
		if n := w.nodes[(first+i)%len(w.nodes)]; n.awake() && w.leaderOf(n) == nil {
			w.campaign(n)
		}
	}
	for _, n := range w.nodes {
		if w.leads(n) {
			w.heartbeat(n)
		}
	}
}

func (w *world) campaign(n *node) {
	d := n.disk.data
	grants := filter(w.nodes, func(v *node) bool {
		return w.talks(n, v) && d.last.member(v.disk.data.id) != nil && w.leaderOf(v) == nil && v.disk.data.last.position().Compare(d.last.position()) <= 0
	})
	if d.last.votes(d.id) && d.last.quorumAmong(grants) {
		w.enthrone(n)
	}
}

func (w *world) enthrone(n *node) {
	d := n.disk.data
	for _, v := range w.nodes {
		if w.talks(n, v) {
			d.term, v.etcd.match = max(d.term, v.disk.data.term), nil
		}
	}
	d.term++
	n.etcd.match = map[model.MemberID]uint64{}
	w.checkElected(n)
	w.commit(n, func(*entry) {})
}

// commit appends an entry and has a quorum take it. Other followers may lag.
func (w *world) commit(leader *node, change func(*entry)) {
	d := leader.disk.data
	before, followers := d.last, w.following(leader)
	e := &entry{prev: before, term: d.term, index: before.index + 1, revision: before.revision, members: before.members}
	change(e)
	d.last = e
	have := []*node{leader}
	for _, f := range followers {
		if f != leader && (!before.quorumAmong(have) || !w.chance(2)) && w.replicate(leader, f) {
			have = append(have, f)
		}
	}
	if before.quorumAmong(have) {
		w.checkFenced(d.group)
		d.committed, d.acked, d.served = e, e, true
		w.newest, w.highest = d.group, max(w.highest, e.revision)
	}
}

func (w *world) replicate(leader, f *node) bool {
	from, to := leader.disk.data, f.disk.data
	if to.last.index < leader.etcd.match[to.id] {
		w.exit(f, "tocommit is out of range", model.FaultRolledBack)
		return false
	}
	to.last, to.term, f.etcd.answered = from.last, from.term, true
	to.size = max(to.size, to.inUse)
	leader.etcd.match[to.id] = to.last.index
	return true
}

func (w *world) changeMembers(leader *node, change func([]model.EtcdMember) []model.EtcdMember) {
	w.commit(leader, func(e *entry) { e.members = change(slices.Clone(e.members)) })
}

func (w *world) changeMember(leader *node, id model.MemberID, change func(*model.EtcdMember)) {
	w.commit(leader, func(e *entry) {
		e.members = slices.Clone(e.members)
		change(e.member(id))
	})
}

func (w *world) heartbeat(leader *node) {
	d := leader.disk.data
	for _, n := range w.nodes {
		if n != leader && w.talks(leader, n) && slices.Contains(d.removed, n.disk.data.id) {
			w.exit(n, "the member has been permanently removed from the cluster", model.FaultRemoved)
		}
	}
	var lowest, highest model.Version
	followers := filter(w.following(leader), func(f *node) bool { return w.replicate(leader, f) })
	for _, f := range followers {
		if d.last.member(f.disk.data.id).Name == "" && w.leads(leader) {
			w.changeMember(leader, f.disk.data.id, func(m *model.EtcdMember) { m.Name = f.name })
		}
		v := model.Version{Major: 3, Minor: f.etcd.version.Minor}
		if lowest.IsZero() || v.Compare(lowest) < 0 {
			lowest = v
		}
		if v.Compare(highest) > 0 {
			highest = v
		}
		f.disk.data.storage = d.version
		if v.Minor == 5 {
			f.disk.data.storage = model.Version{}
		}
		if f.disk.data.diverged && len(followers) > 1 {
			d.raise(model.AlarmCorrupt)
		}
		if f.disk.data.size >= f.etcd.quota {
			d.raise(model.AlarmNoSpace)
		}
	}
	// The cluster's version moves only once every member has been heard.
	if len(followers) == len(d.last.members) {
		if highest == d.downgradeTo {
			d.downgradeTo = model.Version{}
		}
		d.version = cmp.Or(d.downgradeTo, lowest)
	}
}

func (g *group) raise(a model.AlarmKind) {
	if !slices.Contains(g.alarms, a) {
		g.alarms = append(slices.Clone(g.alarms), a)
	}
}

// write is a client's put. A leader that has just lost its quorum keeps it in
// its log, unacknowledged.
func (w *world) write() {
	for _, n := range w.nodes {
		if n.awake() && n.etcd.match != nil && len(n.disk.data.alarms) == 0 {
			w.commit(n, func(e *entry) { e.revision++ })
			w.counts["writes"]++
		}
	}
}
