package plan

import (
	"fmt"
	"math"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// The functions here measure the database against its quota. They need a quorum.

// Shares of the quota, in percent.
const (
	// From compactAbove on, history is dropped. Its pages are used again, so the file stops growing.
	compactAbove = 70
	// CrowdedAbove is where live data needs a person.
	CrowdedAbove = 80
)

const inventoryRest = 10 * time.Minute

func percentOf(quota, percent int64) int64 { return quota / 100 * percent }

// ceiling is the size below which a file has room for the largest request, and some more.
func ceiling(quota int64) int64 { return quota - min(quota/10, max(2*mebibyte, quota/50)) }

// full reports whether etcd refuses writes for want of space.
func (p *planner) full() bool {
	return slices.Contains(p.cluster.Witness.Etcd.Alarms, model.AlarmNoSpace)
}

// live is the least that any voter has in use. All hold the same data, and the figure
// of each lags behind a compaction until its next writes.
func (p *planner) live() int64 {
	return p.least(func(r *model.Report) int64 { return r.Etcd.DBInUse })
}

// quota is the lowest among the voters, since one full member stops the writes of all.
func (p *planner) quota() int64 { return p.least(func(r *model.Report) int64 { return r.Quota }) }

func (p *planner) least(figure func(*model.Report) int64) int64 {
	least := figure(p.cluster.Witness)
	for _, m := range p.cluster.Voters {
		if m.Healthy {
			least = min(least, figure(m.Report))
		}
	}
	return least
}

func (p *planner) crowded() bool {
	return p.quota() > 0 && p.live() >= percentOf(p.quota(), CrowdedAbove)
}

func (p *planner) space() model.Space {
	s := model.Space{Quota: p.quota(), Live: p.live(), Configured: p.configuredQuota(), Growth: p.cluster.Witness.Growth}
	for _, m := range p.leaderLast() {
		s.Size = max(s.Size, m.Report.Etcd.DBSize)
	}
	if s.Growth > 0 {
		s.SecondsLeft = new(int64(min(float64(max(s.Quota-s.Live, 0))/float64(s.Growth)*3600, math.MaxInt32)))
	}
	if p.crowded() {
		s.Largest = p.inventory().Largest
	}
	return s
}

// inventory is the latest that any voter has taken. It is zero if there is none.
func (p *planner) inventory() (latest model.Inventory) {
	for _, m := range p.leaderLast() {
		if i := m.Report.Inventory; i != nil && i.Revision > latest.Revision {
			latest = *i
		}
	}
	return latest
}

// wantsInventory reports whether this manager should read every key, to name what fills
// the database. That is costly, so it waits for the compaction that may make it needless.
func (p *planner) wantsInventory() bool {
	if p.cluster == nil || !p.Self.Etcd.IsLeader() || !p.crowded() || p.compacting() || p.compactionDue() && !p.Store.Paused {
		return false
	}
	last, rest := p.Self.Inventory, inventoryRest
	if last == nil {
		return true
	}
	if live := p.live(); last.Bytes < live/2 || last.Bytes > live {
		rest = max(5*time.Second, 50*last.Ended.Sub(last.Began))
	}
	return last.Revision != p.Self.Etcd.Revision && p.Self.Time.Sub(last.Ended) >= rest
}

// historyFills reports whether old versions of keys, and not the keys, take the room.
// That is presumed until a compaction or an inventory tells.
func (p *planner) historyFills() bool {
	i := p.inventory()
	last, _ := p.lastCompaction()
	if i.Revision == 0 && p.live()-last.Live >= p.quota()/20 {
		return true
	}
	return p.compacting() || i.Revision > last.Revision && i.Bytes < p.live()/3
}

// crowding says how full the database is and with what, or nothing while it has room.
func (p *planner) crowding() string {
	if !p.crowded() {
		return ""
	}
	percent := int(100 * float64(p.live()) / float64(p.quota()))
	if p.historyFills() {
		return fmt.Sprintf("data and its history take %d%% of the quota", percent)
	}
	what := ""
	if largest := p.inventory().Largest; len(largest) > 0 {
		what = largest[0].String()
	}
	return fmt.Sprintf("live data takes %d%% of the quota%s", percent, after(", above all ", what))
}

// crowdingWarning tells a person what to do about live data that nears the quota.
func (p *planner) crowdingWarning() string {
	if p.cluster == nil || !p.crowded() || p.historyFills() {
		return ""
	}
	return p.crowding() + ": " + p.roomAdvice()
}

// roomAdvice names the quota that makes room, and would be accepted.
func (p *planner) roomAdvice() string {
	const otherwise = ", or delete what is not needed and run `etcd-manager compact`"
	quota, rows, resume := max(p.quota(), 1), p.memberRows(), ""
	if older := p.olderVoters(); len(older) > 0 {
		return fmt.Sprintf("raise ETCD_QUOTA_BACKEND_BYTES on every node, since %s runs an older etcd-manager, or delete what is not needed", model.JoinNames(older))
	}
	if p.Store.Paused {
		resume = " and `etcd-manager resume`"
	}
	// A quota that was lowered may lie below the data.
	base := max(quota, p.live()/quota*quota)
	raise := func(by int64) (bytes int64, advice string) {
		bytes = max((base+by+mebibyte-1)/mebibyte*mebibyte, model.MinQuota)
		return bytes, fmt.Sprintf("raise it with `etcd-manager configure-cluster --quota %s`%s", quotaFlag(bytes), resume)
	}
	for _, by := range []int64{base, base / 2, base / 4, base / 8} {
		if bytes, advice := raise(by); quotaFits(rows, p.live(), bytes) == nil {
			return advice + otherwise
		}
	}
	bytes, advice := raise(base)
	return fmt.Sprintf("give every volume %s for etcd and %s%s", quotaFlag(roomFor(bytes)), advice, otherwise)
}
