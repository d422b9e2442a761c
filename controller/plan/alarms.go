package plan

import (
	"cmp"
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// mendNoSpace drops history, defragments, and clears the alarm once every member has room.
func mendNoSpace(p *planner) *Step {
	const r = model.RuleNoSpace
	if !p.full() {
		return nil
	}
	cramped := func(m Member) bool { return m.Healthy && m.Report.Etcd.DBSize >= ceiling(m.Report.Quota) }
	var stuck *Step
	// etcd does not defragment a learner, which would raise the alarm again.
	for _, m := range p.cluster.Learners {
		if cramped(m) {
			stuck = waitStep(r, "the database is full, and %s can be defragmented only once it is promoted", m.Called())
		}
	}
	last, _ := p.lastCompaction()
	job := model.JobID(fmt.Sprint("compacted-", last.Revision))
	for _, m := range p.leaderLast() {
		if !cramped(m) {
			continue
		}
		if s := p.dropHistoryWhenFull(); s != nil {
			return s
		}
		switch busy := m.Report.Busy != ""; {
		case !busy && !p.worthDefragmenting(m, job):
			stuck = cmp.Or(stuck, waitStep(r, "the database is full%s: %s", after(", since ", p.crowding()), p.roomAdvice()))
		case !busy && p.lacksRoom(m) != "":
			stuck = waitStep(r, "the database is full, and %s", p.lacksRoom(m))
		default:
			return p.defragmentOne(m, repairOf(m), r, job)
		}
	}
	// A member that is being defragmented may not answer, and may still be full afterwards.
	if m, found := p.cluster.Find(func(m Member) bool { return m.Report != nil && m.Report.Busy == model.StepDefrag }); found {
		return waitStep(r, "the database is full, and %s", model.BusyWith(m.Called(), model.StepDefrag))
	}
	return cmp.Or(stuck, step(ClearAlarm{Alarm: model.AlarmNoSpace}, r, "clearing the NOSPACE alarm, since there is room again"))
}

// worthDefragmenting reports whether that may give a full member room. Job names the last compaction.
func (p *planner) worthDefragmenting(m Member, job model.JobID) bool {
	r := m.Report
	if p.live() < ceiling(r.Quota) {
		again := r.Defrag.Error != "" || r.Etcd.DBSize-p.live() >= r.Quota/20
		return r.Defrag.ID != job || again && r.Time.Sub(r.Defrag.Ended) >= defragPause
	}
	// The size in use may lag, and counts half-empty pages. One member's try tells for all.
	return !slices.ContainsFunc(p.cluster.Voters, func(v Member) bool {
		return v.Report != nil && (v.Report.Defrag.ID == job || v.Report.Time.Sub(v.Report.Defrag.Ended) < min(p.Full.For, defragRest))
	})
}

// mendCorrupt replaces the member whose data differs from the majority's. The
// alarm freezes the keyspace, so members that report it must hash alike. Whom
// etcd names in the alarm is not trusted: a corrupt leader blames the others.
func mendCorrupt(p *planner) *Step {
	const r = model.RuleCorrupt
	if !slices.Contains(p.Self.Etcd.Alarms, model.AlarmCorrupt) {
		return nil
	}
	hashed := slices.DeleteFunc(p.leaderLast(), func(m Member) bool {
		return m.Report.Hash == nil || !slices.Contains(m.Report.Etcd.Alarms, model.AlarmCorrupt)
	})
	votes := map[model.KVHash]int{}
	for _, m := range hashed {
		votes[*m.Report.Hash]++
	}
	sound := func(m Member) bool { return votes[*m.Report.Hash] >= model.Quorum(len(p.cluster.Voters)) }
	good, odd := slices.IndexFunc(hashed, sound), slices.IndexFunc(hashed, func(m Member) bool { return !sound(m) })
	switch {
	case good < 0:
		return waitStep(r, "etcd reports corruption, and no majority of the members agrees on the data: run `etcd-manager restore-backup latest`")
	case odd >= 0 && p.leads(hashed[odd]):
		return step(MoveLeader{Member: hashed[good].ID}, r, "handing leadership to %s, since the data of %s differs from the majority's", hashed[good].Called(), hashed[odd].Called())
	case odd >= 0:
		return step(Remove{Member: hashed[odd].ID, Repair: true}, r, "removing %s, whose data differs from the majority's", hashed[odd].Called())
	case len(hashed) < len(p.leaderLast()):
		return waitStep(r, "etcd reports corruption; waiting for every member's hash")
	}
	return step(ClearAlarm{Alarm: model.AlarmCorrupt}, r, "clearing the CORRUPT alarm, since the members agree on the data")
}
