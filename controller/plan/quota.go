package plan

import (
	"cmp"
	"fmt"
	"slices"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// configuredQuota is the cluster's quota: the store's, or else what the members' disks
// remember. It is zero while each member's environment sets its own.
func (o *Observation) configuredQuota() (bytes int64) {
	if o.StoreUsable() && o.Store.Quota > 0 {
		return o.Store.Quota
	}
	for _, r := range o.Reports() {
		if r.State.Known.Token() == o.Token() && (r.State.IsMember() || r == &o.Self) {
			bytes = max(bytes, r.State.Quota)
		}
	}
	return bytes
}

// QuotaToAdopt is what this member notes for its next start, unasked. A higher quota is
// always safe. A lower one could stop every write, so a member takes it only on an order,
// and a new one starts no lower than its peers run.
func (o *Observation) QuotaToAdopt() int64 {
	quota := o.configuredQuota()
	switch {
	case quota == 0:
	case !o.Self.State.IsMember():
		for _, r := range o.Peers {
			if r.Serves(o.Token()) && r.Etcd.DBSize >= ceiling(quota) {
				quota = max(quota, r.Quota)
			}
		}
	case quota < o.Self.Quota || !o.StoreUsable() && o.Self.State.Quota > 0 && o.Self.Process.Running:
		return 0
	}
	return quota
}

// roomFor is the disk that a quota needs: a full file, and the copy that defragments it.
func roomFor(quota int64) int64 { return 2*quota + defragReserve }

// quotaFlag writes a size as --quota takes it.
func quotaFlag(bytes int64) string {
	if bytes%(1<<30) == 0 {
		return fmt.Sprint(bytes>>30, "GiB")
	}
	return fmt.Sprint((bytes+mebibyte-1)/mebibyte, "MiB")
}

// quotaFits says why the data or the volumes rule a quota out, or nil.
func quotaFits(members []model.MemberStatus, live, quota int64) error {
	if live >= ceiling(quota) {
		return fmt.Errorf("a quota of %s leaves no room beside the %s of live data: choose a higher one, or first delete keys and run `etcd-manager compact`", text.Size(quota), text.Size(live))
	}
	for _, m := range members {
		if room := m.FreeBytes + m.DBSize; m.Answers && m.FreeBytes > 0 && quota > m.Quota && room < roomFor(quota) {
			return fmt.Errorf("a quota of %s needs %s of disk, to defragment a full database, and the volume of %s has %s for it: enlarge that, or choose a lower quota",
				text.Size(quota), text.Size(roomFor(quota)), m.Name, text.Size(room))
		}
	}
	return nil
}

// CheckQuota says why the cluster that a status describes cannot take a quota, or nil.
func CheckQuota(s model.Status, quota int64) error {
	if older := s.OlderVoters(); len(older) > 0 {
		return fmt.Errorf("the manager of %s is too old to follow the cluster's quota, or has not said: upgrade it, or set ETCD_QUOTA_BACKEND_BYTES on every node", model.JoinNames(older))
	}
	return quotaFits(slices.DeleteFunc(slices.Clone(s.Members), func(m model.MemberStatus) bool { return m.Role == model.RoleSpare && s.Verdict != model.Down }), s.Space.Live, quota)
}

// changeQuota restarts one member at a time with the cluster's quota, the leader last.
func changeQuota(p *planner) *Step {
	const r = model.RuleQuota
	quota := p.configuredQuota()
	behind := slices.DeleteFunc(p.leaderLast(), func(m Member) bool { return m.Report.Quota == quota })
	// Without the store, the disks may remember a quota that has been lowered since.
	if quota == 0 || len(behind) == 0 || !p.StoreUsable() && !p.full() {
		return nil
	}
	m, size := behind[0], text.Size(quota)
	if older := p.olderVoters(); len(older) > 0 {
		return waitStep(r, "the quota of %s waits, since %s runs an older etcd-manager: upgrade it", size, model.JoinNames(older))
	}
	if err := quotaFits([]model.MemberStatus{p.reportedRow(m.Report)}, p.live(), quota); err != nil {
		return waitStep(r, "%s keeps its quota of %s, since %v", m.Called(), text.Size(m.Report.Quota), err)
	}
	s := unlessBusy(m, step(Restart{Outage: p.quotaOutage(m), Quota: quota}, r, "restarting %s with a quota of %s", m.Called(), size))
	if quota < m.Report.Quota && m.Report.Etcd.DBSize >= ceiling(quota) {
		s = p.shrinkFor(m, quota)
	}
	if p.full() {
		return s
	}
	return p.unlessRegrowing(s)
}

// quotaOutage waits for full health, unless writes have stopped and a voter stays away.
func (p *planner) quotaOutage(m Member) Outage {
	returning := slices.ContainsFunc(p.cluster.Voters, func(v Member) bool { return !v.Healthy && p.Ailing[v.ID] < commandPatience })
	if p.full() && !returning {
		return repairOf(m)
	}
	return upkeepOf(m)
}

// shrinkFor defragments a file that would be full under a lower quota.
func (p *planner) shrinkFor(m Member, quota int64) *Step {
	job, last := model.JobID(fmt.Sprint("for-quota-", quota)), m.Report.Defrag
	why := ""
	if m.Report.Busy == "" {
		why = p.lacksRoom(m)
	}
	if last.ID == job && !last.Running() && m.Report.Time.Sub(last.Ended) < defragRest {
		why = cmp.Or(last.Error, "its file is larger even after a defragmentation")
	}
	if why != "" {
		return waitStep(model.RuleQuota, "%s does not take the quota of %s yet: %s", m.Called(), text.Size(quota), why)
	}
	return p.defragmentOne(m, upkeepOf(m), model.RuleQuota, job)
}

// writeQuota gives a store that has lost the quota the one that the members keep.
func writeQuota(p *planner) *Step {
	quota := p.configuredQuota()
	if !p.Store.Known || !p.OwnsStore() || !p.Store.QuotaMissing || quota == 0 {
		return nil
	}
	return step(WriteQuota{Bytes: quota}, model.RuleStore, "writing the missing quota, of %s", text.Size(quota))
}
