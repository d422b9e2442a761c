package plan_test

import (
	"errors"
	"slices"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

var errUnhealthy = errors.New("etcdserver: unhealthy cluster")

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
	if s.Version.Minor == 5 && d.last.voters() == len(d.last.members) {
		s.DowngradeTo = model.Version{}
	}
	if leader != nil {
		s.Leader = leader.disk.data.id
		if !s.Learner {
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
		w.groups[g.Token] = &group{Generation: g, genesis: genesis, committed: genesis, acked: genesis, inUse: mib, live: mib, version: model.Version{Major: 3, Minor: g.EtcdVersion.Minor}}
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
	membership := n.state.Membership
	for _, peer := range w.nodes {
		if !peer.awake() || peer.disk.data.Token != membership.Token || w.cuts[link{n, peer}].etcd {
			continue
		}
		d := peer.disk.data
		same := slices.EqualFunc(d.last.members, membership.Initial, func(a, b model.EtcdMember) bool { return a.PeerURLs[0] == b.PeerURLs[0] })
		i := slices.IndexFunc(d.last.members, func(m model.EtcdMember) bool { return m.PeerURLs[0] == w.url(n) })
		if !d.downgradeTo.IsZero() {
			return nil, errors.New("incompatible with current running cluster")
		}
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
func (w *world) etcdStep(n *node, s plan.Step) error {
	leader := w.leaderOf(n)
	if leader == nil {
		return errors.New("etcdserver: no leader")
	}
	d := leader.disk.data
	if id := subject(s); id != 0 && d.last.member(id) == nil {
		return errors.New("etcdserver: member not found")
	}
	target := w.holder(d.group, subject(s))
	switch a := s.Action.(type) {
	case plan.AddLearner:
		if n.etcd.staleLink && d.last.voters() == 2 {
			return errUnhealthy
		}
		if d.last.voters() < len(d.last.members) || slices.ContainsFunc(d.last.members, func(m model.EtcdMember) bool { return model.SharesURL(m.PeerURLs, a.PeerURLs) }) {
			return errors.New("etcdserver: too many learners, or the peer URL exists")
		}
		w.serial++
		w.changeMembers(leader, func(all []model.EtcdMember) []model.EtcdMember {
			return append(all, model.EtcdMember{ID: model.MemberID(w.serial), PeerURLs: a.PeerURLs, Learner: true})
		})
	case plan.Promote:
		if leader.etcd.match[a.Member] == 0 || d.last.member(a.Member).Name == "" {
			return errors.New("etcdserver: the learner is not in sync")
		}
		w.changeMember(leader, a.Member, func(m *model.EtcdMember) { m.Learner = false })
	case plan.Remove:
		w.checkRemoval(n, leader, s)
		w.changeMembers(leader, func(all []model.EtcdMember) []model.EtcdMember {
			return slices.DeleteFunc(all, func(m model.EtcdMember) bool { return m.ID == a.Member })
		})
		if d.committed == d.last {
			d.removed = append(d.removed, a.Member)
		}
		if target == leader {
			w.exit(leader, "the member has been permanently removed from the cluster", model.FaultRemoved)
		}
	case plan.UpdatePeerURLs:
		w.changeMember(leader, a.Member, func(m *model.EtcdMember) { m.PeerURLs = a.PeerURLs })
	case plan.MoveLeader:
		if s.Rule == model.RuleSlowDisk {
			w.checkYield(n, target)
		}
		return w.moveLeader(leader, target)
	case plan.Compact:
		w.compact(n, a)
	case plan.ClearAlarm:
		d.alarms = filter(d.alarms, func(alarm model.AlarmKind) bool { return alarm != a.Alarm })
	case plan.EnableDowngrade:
		if !d.downgradeTo.IsZero() || a.Version.Minor != d.version.Minor-1 {
			return errors.New("etcdserver: invalid downgrade target version")
		}
		d.downgradeTo = model.Version{Major: 3, Minor: a.Version.Minor}
		d.version = d.downgradeTo
	case plan.CancelDowngrade:
		d.downgradeTo = model.Version{}
	default:
		panic("the simulator does not know the step " + s.Kind())
	}
	w.checkQuorumKept(n, d.group, s, n.since)
	return nil
}

// subject is the member that a step is about, or zero.
func subject(s plan.Step) model.MemberID {
	switch a := s.Action.(type) {
	case plan.Promote:
		return a.Member
	case plan.Remove:
		return a.Member
	case plan.UpdatePeerURLs:
		return a.Member
	case plan.MoveLeader:
		return a.Member
	}
	return 0
}
