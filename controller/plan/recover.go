package plan

import (
	"cmp"
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// proposeSurvivor ranks the survivors, now that their logs can no longer change. The
// best one's data, with the store's further writes, becomes the next generation's.
func (p *planner) proposeSurvivor(c *model.Command, promised []*model.Report) (model.Outcome, *Step) {
	for _, r := range promised {
		if r.Process.Running {
			return model.Outcome{}, waitStep(model.RuleRecover, "waiting for the etcd of %s to stop, since it may have the longest log", r.Name)
		}
	}
	survivors := slices.DeleteFunc(slices.Clone(promised), func(r *model.Report) bool { return r.Position == nil || !r.State.IsMember() })
	if len(survivors) == 0 || p.Self.Stage.ID == storeJob(c) {
		return p.proposeStore(c, promised)
	}
	best := slices.MaxFunc(survivors, func(a, b *model.Report) int {
		return cmp.Or(model.TrueFirst(damaged(a), damaged(b)), a.Position.Compare(*b.Position))
	})
	if job := best.Stage; job.ID == model.JobID(c.ID) && job.Refused && !job.MustChoose && damaged(best) {
		return p.proposeStore(c, promised)
	}
	s := p.stageSurvivor(c, best)
	if s == nil {
		s = p.spreadFor(c, best.Stage.Snapshot, promised)
	}
	if s != nil {
		return model.Outcome{}, s
	}
	return p.proposal(c, model.Generation{Origin: model.FromSurvivor, Source: string(best.Name), Snapshot: best.Stage.Snapshot}, promised)
}

// proposeStore ends a recovery that found no readable data. If every member's is known
// to be damaged, the store is all that survives. Any other cause a person may mend.
func (p *planner) proposeStore(c *model.Command, promised []*model.Report) (model.Outcome, *Step) {
	holders := p.losses().holders
	if i := slices.IndexFunc(holders, func(n model.Name) bool { return !damaged(p.Report(n)) }); i >= 0 {
		return model.Outcome{}, p.failRecovery(c, model.CauseRefused, "the write-ahead log of %s cannot be read, and its manager's log says why", holders[i])
	}
	_, backedUp := p.Store.Backups.Spans[p.Token()]
	switch job := p.Self.Stage; {
	case len(holders) == 0:
		return model.Outcome{}, finish(c, model.CommandFailed, "no member that answers has the cluster's data: run `etcd-manager restore-backup latest`")
	case !p.Store.Surveyed:
		return model.Outcome{}, waitStep(model.RuleRecover, "reading how far the store's backups reach")
	case c.SurvivorOnly || !backedUp:
		return model.Outcome{}, p.failRecovery(c, model.CauseNoSurvivor, "the data of %s is damaged", model.JoinNames(holders))
	case job.ID == storeJob(c) && job.Hopeless():
		return model.Outcome{}, p.failRecovery(c, model.CauseNoSurvivor, "the data of %s is damaged, and the latest backup is refused: %s", model.JoinNames(holders), job.Error)
	}
	s := p.stage(c, storeJob(c), &p.Self, model.Source{Restore: model.RestorePoint{Backup: model.LatestBackup}}, "preparing the latest backup, since every member's data is damaged")
	if s == nil {
		s = p.spreadFor(c, p.Self.Stage.Snapshot, promised)
	}
	if s != nil {
		return model.Outcome{}, s
	}
	return p.proposal(c, model.Generation{Origin: model.FromBackup, Source: p.Store.Backups.Newest, Snapshot: p.Self.Stage.Snapshot}, promised)
}

// storeJob names the staging of the latest backup for a recovery.
func storeJob(c *model.Command) model.JobID { return model.JobID(c.ID) + "-from-store" }

// damaged reports whether a promised member's data is known to be broken. No etcd tries
// data that is condemned already, so for that a log that cannot be read must do.
func damaged(r *model.Report) bool {
	return r.Process.Damaged || r.State.Fault == model.FaultCorrupt || r.State.Fault != "" && r.Position == nil
}

// stageSurvivor returns nil once the survivor holds the next generation's snapshot.
func (p *planner) stageSurvivor(c *model.Command, best *model.Report) *Step {
	if !c.SurvivorOnly && best.Protocol < model.ProtocolSecondRelease {
		if !p.Store.Surveyed {
			return waitStep(model.RuleRecover, "reading how far the store's backups reach")
		}
		if p.Store.Backups.Spans[p.Token()].To > best.State.Revision {
			return p.failRecovery(c, model.CauseRefused, "the best survivor, %s, runs an older etcd-manager, which would leave out the store's later writes: upgrade it", best.Name)
		}
	}
	if job := best.Stage; job.ID == model.JobID(c.ID) && job.Hopeless() {
		cause := model.CauseRefused
		// What keeps failing without being refused is the store.
		if job.MustChoose || !job.Refused && !c.SurvivorOnly {
			cause = model.CauseMustChoose
		}
		return p.failRecovery(c, cause, "replaying a copy of %s, the best survivor: %s", best.Name, job.Error)
	}
	return p.stage(c, model.JobID(c.ID), best, model.Source{WithStore: !c.SurvivorOnly}, fmt.Sprintf("replaying a copy of %s, the best survivor", best.Name))
}

// failRecovery ends the command, and leaves in its result what later advice needs.
func (p *planner) failRecovery(c *model.Command, cause model.Cause, format string, args ...any) *Step {
	return finishWith(c, model.CommandResult{State: model.CommandFailed, Message: fmt.Sprintf(format, args...), Cause: cause, Tried: p.losses().holders})
}
