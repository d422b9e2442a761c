package plan

import (
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

const (
	// A disk is slow beside another if each of its last readings is above slowSync, and
	// slowFactor times the other's worst. From hopelessSync on it is slow beside any.
	slowSync     = 50 * time.Millisecond
	slowFactor   = 4
	hopelessSync = 100 * time.Millisecond
	// yieldRest is how long a member that gave up leadership for its disk is not given it back.
	// Leading may be what made its disk slow.
	yieldRest = 10 * time.Minute
	// yieldPause is the least time between two such handovers by one member.
	yieldPause = 20 * time.Second
)

// outpaces reports whether one member's disk is clearly and steadily faster than another's.
func outpaces(fast, slow *model.Report) bool {
	best, worst := slow.Latency.BestSync, fast.Latency.WorstSync
	return best >= slowSync && worst > 0 && best >= slowFactor*worst
}

// outpaced reports whether any peer's disk is faster in that way.
func (o *Observation) outpaced(r *model.Report) bool {
	return r.Latency.BestSync >= slowSync && slices.ContainsFunc(o.Reports(), func(peer *model.Report) bool { return outpaces(peer, r) })
}

func (o *Observation) slowDisk(r *model.Report) bool {
	return o.outpaced(r) || r.Latency.BestSync >= hopelessSync
}

// diskOf names a member's disk for people.
func diskOf(r *model.Report) string {
	if r.Location.Volume != "" && r.Location.Volume != string(r.Name) {
		return fmt.Sprintf("the disk of %s (volume %s)", r.Name, r.Location.Volume)
	}
	return "the disk of " + string(r.Name)
}

func (o *Observation) slowDiskWarning(r *model.Report) string {
	if !o.slowDisk(r) {
		return ""
	}
	return diskOf(r) + " is slow to sync, which delays writes: give it more IOPS, or move away what else writes to it"
}

// successors lists the other voters that are fit to lead, those with a slow disk last.
func (o *Observation) successors(c *Cluster) []Member {
	fit := slices.DeleteFunc(slices.Clone(c.Voters), func(m Member) bool { return !m.Healthy || m.Report.Busy != "" || m.Report == &o.Self })
	slices.SortStableFunc(fit, func(a, b Member) int { return model.FalseFirst(o.slowDisk(a.Report), o.slowDisk(b.Report)) })
	return fit
}

// leadsHere reports whether the quorum follows this member. Its own etcd may be too slow to say so.
func (o *Observation) leadsHere(c *Cluster) bool {
	return c != nil && o.Self.State.Runs() && o.Self.State.Membership.ID != 0 && c.Witness.Etcd.Leader == o.Self.State.Membership.ID
}

// leaveSlowDisk hands leadership to a faster member, since every write waits for the leader's disk.
func leaveSlowDisk(p *planner) *Step {
	if !p.leadsHere(p.cluster) || p.Store.Paused && !p.ForeignStore() || p.Self.Time.Sub(p.Self.Yielded) < yieldPause {
		return nil
	}
	for _, m := range p.successors(p.cluster) {
		if r := m.Report; outpaces(r, &p.Self) && !p.outpaced(r) && r.Time.Sub(r.Yielded) >= yieldRest {
			return step(MoveLeader{Member: m.ID}, model.RuleSlowDisk, "handing leadership to %s, since %s is slow", m.Called(), diskOf(&p.Self))
		}
	}
	return nil
}

// moveLeaderOnRequest serves the move-leader command. The next leader's manager ends it.
func (p *planner) moveLeaderOnRequest(c *model.Command) *Step {
	if older := p.olderVoters(); len(older) > 0 {
		return finish(c, model.CommandFailed, "an older etcd-manager, which does not know move-leader, runs on %s: upgrade it", model.JoinNames(older))
	}
	if len(c.Members) > 0 {
		return p.moveLeaderTo(c, c.Members[0])
	}
	own, fit := p.Self.Etcd.ID, p.successors(p.cluster)
	switch {
	case len(p.cluster.Voters) == 1:
		return finish(c, model.CommandFailed, "%s is the only voter, so nobody else can lead", p.Self.Name)
	case c.Result.Target == 0:
		// The request is pinned to this leader, or the next would hand over in turn.
		pinned := model.CommandResult{State: model.CommandRunning, Message: "begun", Target: own}
		return step(ReportResult{pinned}, model.RuleCommand, "noting that %s is to hand over leadership", p.Self.Name)
	case c.Result.Target != own:
		return finish(c, model.CommandSucceeded, "%s is the leader", p.Self.Name)
	case len(fit) > 0:
		return handOverOnRequest(fit[0])
	}
	return p.awaitSuccessor(c, slices.DeleteFunc(slices.Clone(p.cluster.Voters), p.leads)...)
}

func (p *planner) moveLeaderTo(c *model.Command, name model.Name) *Step {
	switch m, found := p.cluster.Named(name); {
	case !found || m.Learner:
		return finish(c, model.CommandFailed, "%s is not a voter; the voters are %s", name, model.JoinNames(p.cluster.Witness.Etcd.VoterNames()))
	case p.leads(m):
		return finish(c, model.CommandSucceeded, "%s is the leader", name)
	case !m.Healthy || m.Report.Busy != "":
		return p.awaitSuccessor(c, m)
	case p.outpaced(m.Report) && !p.Store.Paused:
		return finish(c, model.CommandFailed, "%s is slow, so leadership would leave it again: choose another member", diskOf(m.Report))
	default:
		return handOverOnRequest(m)
	}
}

func handOverOnRequest(m Member) *Step {
	return step(MoveLeader{Member: m.ID}, model.RuleCommand, "handing leadership to %s, as move-leader asks", m.Called())
}

// awaitSuccessor fails the command once none of the members can be merely restarting.
func (p *planner) awaitSuccessor(c *model.Command, members ...Member) *Step {
	var names []model.Name
	for _, m := range members {
		names = append(names, m.Called())
	}
	if slices.ContainsFunc(members, func(m Member) bool { return p.Ailing[m.ID] < commandPatience }) {
		return waitStep(model.RuleCommand, "move-leader waits up to %s for %s to be healthy", commandPatience, model.JoinNames(names))
	}
	return finish(c, model.CommandFailed, "%s is not healthy, and cannot lead", model.JoinNames(names))
}
