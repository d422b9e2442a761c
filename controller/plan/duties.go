package plan

import (
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// Duties is what a manager does beside its steps.
type Duties struct {
	// Coordinates is true for the one manager that acts on the whole cluster, and
	// RereadStore when it has just become that: its predecessor may have written since.
	Coordinates, RereadStore bool
	// BacksUp starts the snapshots and the change log. KeepsBackingUp lets them go on.
	BacksUp, KeepsBackingUp bool
	// HurriesLog has the change log stored at once, since a compaction waits for it.
	HurriesLog bool
	// TakesInventory has every key read, to name what fills the database.
	TakesInventory bool
	// Surveys asks for more of the store than its control files.
	Surveys bool
	// Suspects are the silent voters about whose volumes the provider is asked.
	Suspects []model.Name
}

// suspects names the silent voters, if their fate would change what is done.
func (p *planner) suspects() []model.Name {
	if p.coordinator() != p.Self.Name || p.cluster != nil && len(p.spares()) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.Roster().Voters), func(n model.Name) bool { return p.Report(n) != nil })
}

// Findings is what the member itself should remember of an observation.
func (o *Observation) Findings() model.Findings {
	f := model.Findings{Self: o.Self, Peers: o.Peers, Quota: o.QuotaToAdopt()}
	if o.SpecFresh() {
		f.Spec = o.Store.Spec
	}
	if c := o.Cluster(); c != nil {
		for _, v := range o.successors(c) {
			f.Successors = append(f.Successors, v.ID)
		}
	}
	return f
}

// orphanedAfter is how long the leader may be without a manager before another
// one takes the backups.
const orphanedAfter = 15 * time.Second

// backsUp reports whether backups are this manager's duty.
func backsUp(o *Observation) bool {
	p := newPlanner(o)
	if !o.Self.Serves(o.Token()) || !o.OwnsStore() {
		return false
	}
	if o.Self.Etcd.IsLeader() {
		return true
	}
	return p.standsInFor(o.Self.Etcd.Leader)
}

// Speaks reports whether this manager is the one that tells of the whole cluster, in events,
// notices and heartbeats. That is the coordinator, unless it may only be cut off from a quorum.
func Speaks(o *Observation) bool {
	p := newPlanner(o)
	switch coordinator := p.coordinator(); {
	case p.cluster == nil:
		return coordinator == o.Self.Name && quorumElsewhere(p) == nil
	case coordinator != "":
		return coordinator == o.Self.Name
	}
	return p.standsInFor(p.cluster.Witness.Etcd.Leader)
}

// standsInFor reports whether this manager takes the place of a leader's that stays silent.
func (p *planner) standsInFor(leader model.MemberID) bool {
	voters := p.leaderLast()
	return max(p.Unmanaged[leader], p.Away[leader]) >= orphanedAfter && len(voters) > 0 && voters[0].Report == &p.Self
}

// surveys reports whether this manager's rules need more of the store than its control files.
func surveys(o *Observation) bool {
	p := newPlanner(o)
	unstarted := o.Self.State.Founding() || o.Self.State.IsMember() && !o.Self.State.Membership.Started
	return p.cluster == nil && (p.coordinator() == o.Self.Name || unstarted && !p.foundedJustNow())
}

// Publishes reports whether the stored status is this manager's to write. A manager
// without a quorum first reads what is there, so that it never hides a quorum's report.
func Publishes(o *Observation, step Step) bool {
	p := newPlanner(o)
	switch {
	case !o.StoreUsable() || p.coordinator() != o.Self.Name && !backsUp(o):
		return false
	case p.cluster != nil:
		return true
	}
	// A loss that is certain is told at once, since `recover` waits for this report.
	searching := o.Leaderless < searchPatience && step.Command == nil && !p.losses().beyondRepair()
	return !searching && o.Store.Surveyed && quorumElsewhere(p) == nil
}

// ReportInterval is short while a voter is missing. That one may be cut off, and watch
// the store to learn whether this quorum still serves.
func ReportInterval(s model.Status) time.Duration {
	missing := slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return m.Role.Votes() && !m.Answers })
	if missing && s.Verdict != model.Down {
		return model.UrgentReportInterval
	}
	return model.ReportInterval
}

// MayReplace reports whether a status may take the place of the stored one. One without a
// quorum must not, if that is a quorum's report other than the one of the time judged.
func MayReplace(status model.Status, stored StoredReport, judged time.Time) bool {
	return status.Verdict != model.Down || !stored.Serving || stored.Time.Equal(judged)
}
