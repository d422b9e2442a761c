package plan

import (
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// lowDisk is the free space below which a disk of any size counts as nearly full. A
// restore needs as much for the write-ahead logs of the old and the new etcd.
const lowDisk = 192 * mebibyte

// prune deletes the oldest data that this member has set aside and no longer needs.
// It never says that it waits: the member's warning tells of a failure.
func prune(p *planner) *Step {
	var backedUp time.Time
	for _, r := range p.Reports() {
		if r.Backups != nil {
			backedUp = r.Backups.Taken
		}
	}
	diskLow := p.Self.DiskBytes > 0 && p.Self.FreeBytes < max(p.Self.DiskBytes/10, lowDisk)
	due := slices.DeleteFunc(slices.Clone(p.Self.Prunable), func(d model.SetAsideData) bool {
		// The running generation holds all that an older copy of its own data does. Another
		// generation's data is held nowhere else, so only the end of its retention frees it.
		inTheWay := d.Token == p.Token() && diskLow
		expired := p.Now.Sub(d.Time) >= p.Policy.SetAsideRetention && backedUp.After(d.Time)
		return !inTheWay && !expired
	})
	if len(due) == 0 || p.Resting[model.RuleSetAside] != "" {
		return nil
	}
	oldest := slices.MinFunc(due, func(a, b model.SetAsideData) int { return a.Time.Compare(b.Time) })
	s := step(Prune{oldest.Folder}, model.RuleSetAside, "deleting %s, which %s set aside and no longer needs", oldest.Folder, p.Self.Name)
	if Gate(p.Observation, *s) != nil {
		return nil
	}
	return s
}
