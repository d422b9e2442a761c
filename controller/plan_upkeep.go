package controller

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

const (
	mebibyte = 1 << 20
	// defragFloor is the least that is worth a pause, if it is half the file.
	defragFloor = 64 * mebibyte
	// defragRest is how long a member is left alone after a defragmentation.
	defragRest = 10 * time.Minute
	// defragReserve stays free for the write-ahead log, beside the new file.
	defragReserve = 64 * mebibyte
)

// leaderLast returns the healthy voters, followers first.
func (p *planner) leaderLast() []model.Member {
	voters := slices.DeleteFunc(slices.Clone(p.cluster.Voters), func(m model.Member) bool { return !m.Healthy })
	slices.SortStableFunc(voters, func(a, b model.Member) int { return compareBool(p.leads(a), p.leads(b)) })
	return voters
}

// reloadTrust restarts members one at a time, since etcd reads its CAs only once.
func reloadTrust(p *planner) *model.Step {
	// A member that trusts too little may be unhealthy for that very reason.
	for _, m := range p.cluster.Voters {
		if r := m.Report; r != nil && !m.Healthy && r.TrustStale && r.Process.Running && r.Busy == "" {
			return repair(order(m, model.StepRestart, model.RuleTrust, "restarting %s to load the changed CA bundle", m.Called()))
		}
	}
	for _, m := range p.leaderLast() {
		if m.Report.TrustStale {
			return p.unlessRegrowing(p.unlessBusy(m, order(m, model.StepRestart, model.RuleTrust, "restarting %s to load the changed CA bundle", m.Called())))
		}
	}
	return nil
}

func (*planner) unlessBusy(m model.Member, s *model.Step) *model.Step {
	if m.Report.Busy != "" {
		return waitStep(s.Rule, "%s is busy with a %s", m.Called(), m.Report.Busy)
	}
	return s
}

// lacksRoom says why a member cannot be defragmented, which writes a second copy.
func lacksRoom(m model.Member) string {
	need := m.Report.Etcd.DBInUse + defragReserve
	if m.Report.FreeBytes >= need {
		return ""
	}
	return fmt.Sprintf("%s is not defragmented, since that needs %d MiB of free disk and it has %d MiB: enlarge its volume", m.Called(), need/mebibyte, m.Report.FreeBytes/mebibyte)
}

func (p *planner) defragmentOne(m model.Member, r model.Rule, job model.JobID) *model.Step {
	e := m.Report.Etcd
	s := order(m, model.StepDefrag, r, "defragmenting %s, which uses %d MiB of a %d MiB file", m.Called(), e.DBInUse/mebibyte, e.DBSize/mebibyte)
	s.Job = job
	return p.unlessBusy(m, s)
}

// defragment frees space where half of a sizeable file is waste, or where the
// file nears the quota and a tenth of the quota is.
func defragment(p *planner) (skipped *model.Step) {
	for _, m := range p.leaderLast() {
		r := m.Report
		waste := r.Etcd.DBSize - r.Etcd.DBInUse
		matters := waste >= max(defragFloor, r.Etcd.DBSize/2) || r.Etcd.DBSize >= r.Quota/10*8 && waste >= r.Quota/10
		if !matters || len(r.Etcd.Alarms) > 0 || r.Time.Sub(r.Defrag.Ended) < defragRest {
			continue
		}
		if why := lacksRoom(m); why != "" {
			skipped = waitStep(model.RuleDefrag, "%s", why)
			continue
		}
		return p.unlessRegrowing(p.defragmentOne(m, model.RuleDefrag, "routine"))
	}
	return skipped
}

// defragmentAll serves the defrag command.
func (p *planner) defragmentAll(c *model.Command) *model.Step {
	id := model.JobID(c.ID)
	var problems string
	for i, m := range p.leaderLast() {
		switch job := m.Report.Defrag; {
		case job.ID == id && !job.Running():
			problems += after("; "+string(m.Called())+": ", job.Error)
		case lacksRoom(m) != "" && !job.Running():
			problems += "; " + lacksRoom(m)
		default:
			s := p.defragmentOne(m, model.RuleCommand, id)
			s.Percent = 100 * i / len(p.cluster.Voters)
			return s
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

// mendNoSpace defragments after each compaction, and clears the alarm once every
// member has room. It never compacts: the history is the user's.
func mendNoSpace(p *planner) *model.Step {
	const r = model.RuleNoSpace
	if !slices.Contains(p.Self.Etcd.Alarms, model.AlarmNoSpace) {
		return nil
	}
	var stuck *model.Step
	// etcd does not defragment a learner, which would raise the alarm again.
	for _, m := range p.cluster.Learners {
		if m.Healthy && m.Report.Etcd.DBSize >= m.Report.Quota {
			stuck = waitStep(r, "the database is full, and %s can be defragmented only once it is promoted", m.Called())
		}
	}
	for _, m := range p.leaderLast() {
		report := m.Report
		if report.Etcd.DBSize < report.Quota/100*90 {
			continue
		}
		if report.Hash == nil {
			return waitStep(r, "the database is full; waiting for %s to say how far it is compacted", m.Called())
		}
		// The size in use lags behind a compaction, so each one earns a try.
		job := model.JobID(fmt.Sprintf("compacted-%d-at-%d", report.Hash.Compacted, report.Hash.Revision))
		tried := report.Defrag.ID == job && !report.Defrag.Running()
		freed := report.Etcd.DBInUse < report.Quota/100*80 || report.Defrag.Error != ""
		switch {
		case report.Busy == "" && lacksRoom(m) != "":
			stuck = waitStep(r, "the database is full, and %s", lacksRoom(m))
		case !tried || freed && report.Time.Sub(report.Defrag.Ended) >= 10*time.Second:
			return repair(p.defragmentOne(m, r, job))
		default:
			stuck = cmp.Or(stuck, waitStep(r, "the database of %s is full, at %d of %d MiB: delete keys and run `etcdctl compact`, or raise ETCD_QUOTA_BACKEND_BYTES",
				m.Called(), report.Etcd.DBSize/mebibyte, report.Quota/mebibyte))
		}
	}
	s := step(model.StepDisarm, r, "clearing the NOSPACE alarm, since there is room again")
	s.Alarm = model.AlarmNoSpace
	return cmp.Or(stuck, s)
}

// mendCorrupt replaces the member whose data differs from the majority's. The
// alarm freezes the keyspace, so members that report it must hash alike. Whom
// etcd names in the alarm is not trusted: a corrupt leader blames the others.
func mendCorrupt(p *planner) *model.Step {
	const r = model.RuleCorrupt
	if !slices.Contains(p.Self.Etcd.Alarms, model.AlarmCorrupt) {
		return nil
	}
	hashed := slices.DeleteFunc(p.leaderLast(), func(m model.Member) bool {
		return m.Report.Hash == nil || !slices.Contains(m.Report.Etcd.Alarms, model.AlarmCorrupt)
	})
	votes := map[model.KVHash]int{}
	for _, m := range hashed {
		votes[*m.Report.Hash]++
	}
	sound := func(m model.Member) bool { return votes[*m.Report.Hash] >= model.Quorum(len(p.cluster.Voters)) }
	good, odd := slices.IndexFunc(hashed, sound), slices.IndexFunc(hashed, func(m model.Member) bool { return !sound(m) })
	switch {
	case good < 0:
		return waitStep(r, "etcd reports corruption, and no majority of the members agrees on the data: run `etcd-manager restore-backup latest`")
	case odd >= 0 && p.leads(hashed[odd]):
		return about(hashed[good], model.StepMoveLeader, r, "handing leadership to %s, since the data of %s differs from the majority's", hashed[good].Called(), hashed[odd].Called())
	case odd >= 0:
		return repair(about(hashed[odd], model.StepRemove, r, "removing %s, whose data differs from the majority's", hashed[odd].Called()))
	case len(hashed) < len(p.leaderLast()):
		return waitStep(r, "etcd reports corruption; waiting for every member's hash")
	}
	s := step(model.StepDisarm, r, "clearing the CORRUPT alarm, since the members agree on the data")
	s.Alarm = model.AlarmCorrupt
	return s
}
