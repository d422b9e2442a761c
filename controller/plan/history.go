package plan

import (
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// History is all that is ever dropped to make room, and only as far as the store has it.

const (
	// compactRest is kube-apiserver's own interval. A compaction after it shows what was deleted.
	compactRest = 5 * time.Minute
	// Writes stay stopped for so long, for a store that fails and for one that says
	// nothing, before the change log is given up.
	failingStorePatience = 10 * time.Second
	silentStorePatience  = time.Minute
)

// droppable is the revision up to which history may go. It is zero while that is not known.
func (o *Observation) droppable() int64 {
	switch b := o.Self.Backups; {
	case b == nil || o.Self.Etcd == nil:
		return 0
	case b.LogOff:
		return o.Self.Etcd.Revision
	default:
		return min(b.Logged, o.Self.Etcd.Revision)
	}
}

// storeFailsFullDatabase reports whether writes have stopped, and wait for a store that is down.
func (o *Observation) storeFailsFullDatabase() bool {
	b := o.Self.Backups
	failing := o.Store.Error != "" || o.ForeignStore() || b != nil && b.LogFailing
	silent := b != nil && !b.LogPendingSince.IsZero()
	return failing && o.Full.LogStalled >= failingStorePatience || silent && o.Full.LogStalled >= silentStorePatience
}

// lastCompaction is the furthest that succeeded, and how long ago. It is zero if no manager remembers one.
func (p *planner) lastCompaction() (last model.Compaction, age time.Duration) {
	for _, m := range p.cluster.Voters {
		if r := m.Report; r != nil && r.State.Known.Token() == p.Token() {
			c := r.Compaction
			if since := r.Time.Sub(c.Ended); c.ID != "" && c.Succeeded(c.ID) && (c.Revision > last.Revision || c.Revision == last.Revision && since < age) {
				last, age = c, since
			}
		}
	}
	return last, age
}

func (p *planner) compacting() bool {
	return slices.ContainsFunc(p.cluster.Voters, func(m Member) bool { return m.Healthy && m.Report.Compaction.Running() })
}

// compactionDue reports whether one would be of use. Each must be earned by new writes,
// so live data that fills the database does not cause one after another.
func (p *planner) compactionDue() bool {
	live, quota := p.live(), p.quota()
	last, age := p.lastCompaction()
	if live < percentOf(quota, compactAbove) || p.droppable() <= last.Revision {
		return false
	}
	changed := max(live-last.Live, last.Live-live) >= max(min(quota/20, (quota-last.Live)/4), quota/200)
	// Under the alarm, only deletions make new revisions.
	return changed || age >= compactRest || p.full() && live >= ceiling(quota)
}

// compact starts a compaction, or waits for the one under way.
func (p *planner) compact(r model.Rule, id model.JobID, revision int64, why string) *Step {
	switch own := p.Self.Compaction; {
	case p.compacting():
		return waitStep(r, "etcd is compacting its history")
	case own.Error != "" && !mayRetry(&p.Self, own.Job):
		return waitStep(r, "a compaction failed, and will be tried again: %s", own.Error)
	}
	return step(Compact{Job: id, Revision: revision}, r, "dropping the history before revision %d, %s", revision, why)
}

func compactionJob(revision int64) model.JobID { return model.JobID(fmt.Sprint("to-", revision)) }

// dropHistory compacts as the database nears its quota, so that the alarm is not raised.
func dropHistory(p *planner) *Step {
	if len(p.Self.Etcd.Alarms) > 0 || !p.compacting() && !p.compactionDue() {
		return nil
	}
	return p.compact(model.RuleHistory, compactionJob(p.droppable()), p.droppable(), "since the database nears its quota")
}

// dropHistoryWhenFull returns nil once no compaction could help.
func (p *planner) dropHistoryWhenFull() *Step {
	const r = model.RuleNoSpace
	last, _ := p.lastCompaction()
	switch head := p.Self.Etcd.Revision; {
	case p.compacting() || p.compactionDue():
		return p.compact(r, compactionJob(p.droppable()), p.droppable(), "since the database is full")
	case p.live() < ceiling(p.quota()) || last.Revision >= head:
		return nil
	case p.storeFailsFullDatabase():
		return p.compact(r, compactionJob(head), head, "which may leave a gap in the change log, since writes have stopped and the store is down")
	}
	return waitStep(r, "the database is full, and its history is dropped once the store has it%s", after(": ", p.Store.Error))
}

// hurriesLog reports whether a compaction waits for the change log.
func (p *planner) hurriesLog() bool {
	if p.cluster == nil || !p.Self.Etcd.IsLeader() || p.compacting() || p.droppable() == p.Self.Etcd.Revision {
		return false
	}
	asked := func(c model.Command) bool {
		return c.Kind == model.CommandCompact && c.Result != nil && !p.loggedFor(&c)
	}
	return p.full() || len(p.commands(asked)) > 0
}

// loggedFor reports whether the store has every change from before a command began.
func (p *planner) loggedFor(c *model.Command) bool {
	return p.droppable() > 0 && p.droppable() >= min(c.Result.Revision, p.Self.Etcd.Revision)
}

// compactOnRequest serves the compact command.
func (p *planner) compactOnRequest(c *model.Command) *Step {
	id, own := model.JobID(c.ID), p.Self.Compaction
	switch b := p.Self.Backups; {
	case own.Succeeded(id):
		return finish(c, model.CommandSucceeded, "dropped the history before revision %d; live data takes %s of the quota of %s", own.Revision, text.Size(own.Live), text.Size(p.quota()))
	case own.ID == id && !own.Running():
		return finish(c, model.CommandFailed, "%s", own.Error)
	case p.compacting() || p.loggedFor(c):
		return p.compact(model.RuleCommand, id, p.droppable(), "as compact asks")
	case b != nil && b.LogFailing:
		return finish(c, model.CommandFailed, "history is dropped only once the store has it, and backups are failing%s", after(": ", b.Error))
	}
	return waitStep(model.RuleCommand, "compact waits for the store to have the latest changes")
}
