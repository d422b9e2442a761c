package plan

import (
	"fmt"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

const (
	mebibyte = 1 << 20
	// defragFloor is the least that is worth a pause, if it is half the file.
	defragFloor = 64 * mebibyte
	// defragRest is how long a member is left alone after a defragmentation, and defragPause
	// how long if its file is about to be full.
	defragRest, defragPause = 10 * time.Minute, 10 * time.Second
	// defragReserve stays free for the write-ahead log, beside the new file.
	defragReserve = 64 * mebibyte
)

// reloadTrust restarts members one at a time, since etcd reads its CAs only once.
func reloadTrust(p *planner) *Step {
	// A member that trusts too little may be unhealthy for that very reason.
	for _, m := range p.cluster.Voters {
		if r := m.Report; r != nil && !m.Healthy && r.TrustStale && r.Process.Running && r.Busy == "" {
			return step(Restart{Outage: repairOf(m)}, model.RuleTrust, "restarting %s to load the changed CA bundle", m.Called())
		}
	}
	for _, m := range p.leaderLast() {
		if m.Report.TrustStale {
			return p.unlessRegrowing(unlessBusy(m, step(Restart{Outage: upkeepOf(m)}, model.RuleTrust, "restarting %s to load the changed CA bundle", m.Called())))
		}
	}
	return nil
}

func unlessBusy(m Member, s *Step) *Step {
	if m.Report.Busy != "" {
		return waitStep(s.Rule, "%s", model.BusyWith(m.Called(), m.Report.Busy))
	}
	return s
}

// lacksRoom says why a member cannot be defragmented, which writes a second copy.
func (p *planner) lacksRoom(m Member) string {
	need := p.live() + defragReserve
	if m.Report.FreeBytes >= need {
		return ""
	}
	return fmt.Sprintf("%s is not defragmented, since that needs %d MiB of free disk and it has %d MiB: enlarge its volume", m.Called(), need/mebibyte, m.Report.FreeBytes/mebibyte)
}

func (p *planner) defragmentOne(m Member, outage Outage, r model.Rule, job model.JobID) *Step {
	s := step(Defragment{Outage: outage, Job: job, Full: p.full()}, r, "defragmenting %s, which uses %d MiB of a %d MiB file", m.Called(), p.live()/mebibyte, m.Report.Etcd.DBSize/mebibyte)
	return unlessBusy(m, s)
}

// defragment frees space where half of a sizeable file is waste, or where the
// file nears the quota and a tenth of the quota is.
func defragment(p *planner) (skipped *Step) {
	for _, m := range p.leaderLast() {
		r := m.Report
		waste, rest := r.Etcd.DBSize-p.live(), defragRest
		if r.Etcd.DBSize >= percentOf(r.Quota, 90) && r.Defrag.Error == "" {
			rest = defragPause
		}
		matters := waste >= max(defragFloor, r.Etcd.DBSize/2) || r.Etcd.DBSize >= r.Quota/10*8 && waste >= r.Quota/10
		if !matters || len(r.Etcd.Alarms) > 0 || p.compacting() || r.Time.Sub(r.Defrag.Ended) < rest {
			continue
		}
		if why := p.lacksRoom(m); why != "" {
			skipped = waitStep(model.RuleDefrag, "%s", why)
			continue
		}
		return p.unlessRegrowing(p.defragmentOne(m, upkeepOf(m), model.RuleDefrag, "routine"))
	}
	return skipped
}

// defragmentAll serves the defrag command.
func (p *planner) defragmentAll(c *model.Command) *Step {
	id := model.JobID(c.ID)
	var problems string
	for i, m := range p.leaderLast() {
		switch job := m.Report.Defrag; {
		case job.ID == id && !job.Running():
			problems += after("; "+string(m.Called())+": ", job.Error)
		case p.lacksRoom(m) != "" && !job.Running():
			problems += "; " + p.lacksRoom(m)
		default:
			return p.defragmentOne(m, upkeepOf(m), model.RuleCommand, id).at(100 * i / len(p.cluster.Voters))
		}
	}
	if unready := p.cluster.Unready(0); len(unready) > 0 {
		return waitStep(model.RuleCommand, "defrag waits for %s to be healthy", model.JoinNames(unready))
	}
	if problems != "" {
		return finish(c, model.CommandFailed, "not every member was defragmented%s", problems)
	}
	return finish(c, model.CommandSucceeded, "defragmented %s", text.Count(len(p.cluster.Voters), "member"))
}
