package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// mendNoSpace defragments after each compaction, and clears the alarm once every
// member has room. It never compacts: the history is the user's.
func mendNoSpace(p *planner) *Step {
	const r = model.RuleNoSpace
	if !slices.Contains(p.Self.Etcd.Alarms, model.AlarmNoSpace) {
		return nil
	}
	var stuck *Step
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
			return defragmentOne(m, repairOf(m), r, job)
		default:
			stuck = cmp.Or(stuck, waitStep(r, "the database of %s is full, at %d of %d MiB: delete keys and run `etcdctl compact`, or raise ETCD_QUOTA_BACKEND_BYTES",
				m.Called(), report.Etcd.DBSize/mebibyte, report.Quota/mebibyte))
		}
	}
	s := step(ClearAlarm{Alarm: model.AlarmNoSpace}, r, "clearing the NOSPACE alarm, since there is room again")
	return cmp.Or(stuck, s)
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
