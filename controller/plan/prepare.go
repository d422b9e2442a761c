package plan

import (
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// What is slow runs as a job beside the loop. The rules here start such jobs, and
// wait for them.

const jobRetryAfter = 2 * time.Second

// prepare does all that a restore or reset can do before anything is stopped.
func (p *planner) prepare(c *model.Command) *Step {
	r, job := ruleOf(c.Kind), model.JobID(c.ID)
	if !p.Self.CanRun(p.spec.EtcdVersion) {
		return finish(c, model.CommandFailed, "%s has no etcd %s, which the spec asks for", p.Self.Name, p.spec.EtcdVersion)
	}
	if c.Kind == model.CommandRestore {
		if s := p.stage(c, job, &p.Self, model.Source{Restore: c.Restore}, "preparing backup "+c.Restore.Backup); s != nil {
			return s
		}
	}
	// A corrupt cluster may never yield a snapshot. Its data is set aside all the same.
	if p.Self.Serves(p.Token()) && !p.agreementOpen() && !slices.Contains(p.Self.Etcd.Alarms, model.AlarmCorrupt) {
		const doing = "backing up the data that is about to be replaced"
		if p.Self.Backup.ID == job && p.Self.Backup.Hopeless() {
			return finish(c, model.CommandFailed, "%s: %s", doing, p.Self.Backup.Error)
		}
		if s := p.backUp(r, job, doing); s != nil {
			return s.at(percentPrepared)
		}
	}
	if c.Kind == model.CommandRestore {
		return p.spreadFor(c, p.Self.Stage.Snapshot, p.participants())
	}
	return nil
}

// stage has one member make the command's snapshot. It returns nil once it has.
// The others copy it while it is being proved.
func (p *planner) stage(c *model.Command, id model.JobID, on *model.Report, from model.Source, doing string) *Step {
	switch job := on.Stage; {
	case job.Succeeded(id) && on.Holds(job.Snapshot):
		return nil
	case job.ID == id && job.Hopeless():
		return finish(c, model.CommandFailed, "%s: %s", doing, job.Error)
	case job.ID == id && !mayRetry(on, job):
		if s := p.spread(ruleOf(c.Kind), job.Unproven, p.participants()); s != nil && !s.Waits() && on.Holds(job.Unproven) {
			return s.at(job.Percent * percentPrepared / 100)
		}
		return waitStep(ruleOf(c.Kind), "%s%s", doing, after(": ", job.Error)).at(job.Percent * percentPrepared / 100)
	}
	return step(Stage{To: to(on.Name), Job: id, Source: from, Version: p.spec.EtcdVersion}, ruleOf(c.Kind), "%s", doing)
}

// spreadFor is spread, but a member's refusal ends the command.
func (p *planner) spreadFor(c *model.Command, snapshot *model.Snapshot, to []*model.Report) *Step {
	for _, r := range to {
		if r.Stage.ID == model.JobID(snapshot.SHA256) && r.Stage.Hopeless() {
			return finish(c, model.CommandFailed, "%s cannot take the snapshot: %s", r.Name, r.Stage.Error)
		}
	}
	return p.spread(ruleOf(c.Kind), snapshot, to)
}

// spread has the members fetch a snapshot from one that holds it. It returns nil
// once each has it or has refused it, or if nobody has it to give.
func (p *planner) spread(r model.Rule, snapshot *model.Snapshot, to []*model.Report) *Step {
	if snapshot == nil {
		return nil
	}
	all := p.Reports()
	holder := slices.IndexFunc(all, func(r *model.Report) bool { return r.Holds(snapshot) })
	if holder < 0 {
		return nil
	}
	fetch := Stage{Job: model.JobID(snapshot.SHA256), Source: model.Source{Peer: all[holder].Name, Snapshot: snapshot}}
	var copying []model.Name
	for _, member := range to {
		switch job := member.Stage; {
		case member.Holds(snapshot), job.ID == fetch.Job && job.Hopeless():
		case job.ID == fetch.Job && !mayRetry(member, job):
			copying = append(copying, member.Name)
		default:
			fetch.On = append(fetch.On, member.Name)
		}
	}
	if len(fetch.On) > 0 {
		return step(fetch, r, "copying the snapshot from %s", all[holder].Name).at(percentCopying)
	}
	if len(copying) > 0 {
		return waitStep(r, "copying the snapshot to %s", model.JoinNames(copying)).at(percentCopying)
	}
	return nil
}

// backUp takes one snapshot for a purpose. It returns nil once that is stored.
func (p *planner) backUp(r model.Rule, id model.JobID, doing string) *Step {
	switch job := p.Self.Backup; {
	case job.Succeeded(id):
		return nil
	case job.Running(), job.ID == id && !mayRetry(&p.Self, job):
		return waitStep(r, "%s%s", doing, after(": ", job.Error))
	}
	return step(Backup{Job: id}, r, "%s", doing)
}

// mayRetry reports whether a job has ended, and long enough ago if it failed.
func mayRetry(on *model.Report, job model.Job) bool {
	return !job.Running() && (job.Error == "" || on.Time.Sub(job.Ended) >= jobRetryAfter)
}
