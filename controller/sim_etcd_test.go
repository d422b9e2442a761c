package controller_test

import (
	"cmp"
	"errors"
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
	heard    time.Time
	answered bool
	hung     bool
	paused   bool // For a defragmentation.
	// match is how far each follower has acknowledged. Only a leader has it.
	match map[model.MemberID]uint64
}

func (n *node) awake() bool { return n.etcd != nil && !n.etcd.hung && !n.etcd.paused }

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
		if f.disk.data.storage = d.version; v.Minor == 5 {
			f.disk.data.storage = model.Version{}
		}
		if f.disk.data.diverged && len(followers) > 1 {
			d.raise(model.AlarmCorrupt)
		}
		if f.disk.data.size >= simQuota {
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

func (w *world) status(n *node) *model.EtcdStatus {
	if !n.awake() || !n.etcd.answered {
		return nil
	}
	n.etcd.heard = w.now
	d, leader := n.disk.data, w.leaderOf(n)
	// A linearizable read returns only once the member has caught up.
	if leader != nil && !w.replicate(leader, n) {
		return nil
	}
	s := &model.EtcdStatus{
		ID: d.id, Learner: !d.last.votes(d.id), Term: d.term, Committed: d.last.index, Applied: d.last.index, Revision: d.last.revision,
		Version: n.etcd.version, StorageVersion: d.storage, DowngradeTo: d.downgradeTo, DBSize: d.size, DBInUse: d.inUse, Alarms: d.alarms,
	}
	if leader != nil {
		if s.Leader = leader.disk.data.id; !s.Learner {
			s.Quorum, s.Members = true, d.last.members
		}
	}
	return s
}

// groupOf returns the generation's cluster, which exists from its first mention.
func (w *world) groupOf(g *model.Generation) *group {
	if w.groups[g.Token] == nil {
		genesis := &entry{term: 1, index: 1, revision: g.StartAbove + 1}
		for _, f := range g.Founders {
			w.serial++
			genesis.members = append(genesis.members, model.EtcdMember{ID: model.MemberID(w.serial), Name: f.Name, PeerURLs: f.PeerURLs})
		}
		if g.Snapshot == nil {
			genesis.revision = 1
		}
		w.groups[g.Token] = &group{Generation: g, genesis: genesis, committed: genesis, acked: genesis, inUse: mib, version: model.Version{Major: 3, Minor: g.EtcdVersion.Minor}}
	}
	return w.groups[g.Token]
}

func (w *world) founderData(n *node) *data {
	g := w.groupOf(n.state.Known.Generation)
	i := slices.IndexFunc(g.genesis.members, func(m model.EtcdMember) bool { return m.Name == n.name })
	return &data{group: g, id: g.genesis.members[i].ID, term: 1, last: g.genesis, size: mib}
}

// joinerData is etcd's first start in an existing cluster, which fails unless a
// member confirms the list that it was given.
func (w *world) joinerData(n *node) (*data, error) {
	seat := n.state.Seat
	for _, peer := range w.nodes {
		if !peer.awake() || peer.disk.data.Token != seat.Token || w.cuts[link{n, peer}].etcd {
			continue
		}
		d := peer.disk.data
		same := slices.EqualFunc(d.last.members, seat.Initial, func(a, b model.EtcdMember) bool { return a.PeerURLs[0] == b.PeerURLs[0] })
		i := slices.IndexFunc(d.last.members, func(m model.EtcdMember) bool { return m.PeerURLs[0] == w.url(n) })
		if same && i >= 0 {
			return &data{group: d.group, id: d.last.members[i].ID, last: &entry{members: d.last.members}, size: mib}, nil
		}
	}
	return nil, errors.New("no member confirms the initial cluster")
}

func (w *world) handOver(n *node) {
	if !w.leads(n) {
		return
	}
	for _, f := range w.following(n) {
		if f != n && n.disk.data.last.votes(f.disk.data.id) && w.moveLeader(n, f) == nil {
			return
		}
	}
}

func (w *world) moveLeader(from, to *node) error {
	if to == nil || !w.follows(to, from) || !w.replicate(from, to) ||
		!to.disk.data.last.quorumAmong(filter(w.nodes, func(v *node) bool { return w.talks(to, v) })) {
		return errors.New("the leader transfer timed out")
	}
	w.enthrone(to)
	return nil
}

func (w *world) holder(g *group, id model.MemberID) *node {
	for _, n := range w.nodes {
		if d := n.disk.data; d != nil && d.group == g && d.id == id {
			return n
		}
	}
	return nil
}

// etcdStep sends a request to n's own etcd. It leaves out etcd's own refusal of
// changes that would cost quorum, so that the gate alone must prevent them.
func (w *world) etcdStep(n *node, s model.Step) error {
	leader := w.leaderOf(n)
	if leader == nil {
		return errors.New("etcdserver: no leader")
	}
	d := leader.disk.data
	if s.Member != 0 && d.last.member(s.Member) == nil {
		return errors.New("etcdserver: member not found")
	}
	target := w.holder(d.group, s.Member)
	switch s.Kind {
	case model.StepAddLearner:
		if d.last.voters() < len(d.last.members) || slices.ContainsFunc(d.last.members, func(m model.EtcdMember) bool { return model.SharesURL(m.PeerURLs, s.PeerURLs) }) {
			return errors.New("etcdserver: too many learners, or the peer URL exists")
		}
		w.serial++
		w.changeMembers(leader, func(all []model.EtcdMember) []model.EtcdMember {
			return append(all, model.EtcdMember{ID: model.MemberID(w.serial), PeerURLs: s.PeerURLs, Learner: true})
		})
	case model.StepPromote:
		if leader.etcd.match[s.Member] == 0 || d.last.member(s.Member).Name == "" {
			return errors.New("etcdserver: the learner is not in sync")
		}
		w.changeMember(leader, s.Member, func(m *model.EtcdMember) { m.Learner = false })
	case model.StepRemove:
		w.checkRemoval(n, leader, s)
		w.changeMembers(leader, func(all []model.EtcdMember) []model.EtcdMember {
			return slices.DeleteFunc(all, func(m model.EtcdMember) bool { return m.ID == s.Member })
		})
		if d.committed == d.last {
			d.removed = append(d.removed, s.Member)
		}
		if target == leader {
			w.exit(leader, "the member has been permanently removed from the cluster", model.FaultRemoved)
		}
	case model.StepUpdateURLs:
		w.changeMember(leader, s.Member, func(m *model.EtcdMember) { m.PeerURLs = s.PeerURLs })
	case model.StepMoveLeader:
		return w.moveLeader(leader, target)
	case model.StepDisarm:
		d.alarms = filter(d.alarms, func(a model.AlarmKind) bool { return a != s.Alarm })
	case model.StepEnableDowngrade:
		if !d.downgradeTo.IsZero() || s.Version.Minor != d.version.Minor-1 {
			return errors.New("etcdserver: invalid downgrade target version")
		}
		d.downgradeTo = model.Version{Major: 3, Minor: s.Version.Minor}
		d.version = d.downgradeTo
	case model.StepCancelDowngrade:
		d.downgradeTo = model.Version{}
	default:
		panic("the simulator does not know the step " + s.Kind)
	}
	w.checkQuorumKept(n, d.group, s, n.since)
	return nil
}
