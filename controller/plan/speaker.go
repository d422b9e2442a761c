package plan

// Speaks reports whether this manager is the one that tells of the whole cluster, in events,
// notices and heartbeats. That is the coordinator, unless it may only be cut off from a quorum.
// Beside a leader whose manager stays silent, it is the one that takes over the backups.
func Speaks(o *Observation) bool {
	p := newPlanner(o)
	switch coordinator := p.coordinator(); {
	case p.cluster == nil:
		return coordinator == o.Self.Name && quorumElsewhere(p) == nil
	case coordinator != "":
		return coordinator == o.Self.Name
	}
	leader, voters := p.cluster.Witness.Etcd.Leader, p.leaderLast()
	return max(o.Unmanaged[leader], o.Away[leader]) >= orphanedAfter && len(voters) > 0 && voters[0].Report == &o.Self
}
