package announce

import (
	"time"

	"etcd-manager/internal/model"
)

const (
	// beatInterval is a minute, less the pause of an idle loop.
	beatInterval = 57 * time.Second
	// sightLife is how long a status may vouch for a cluster.
	sightLife = 30 * time.Second
	// backupSlack is how late a snapshot or the change log may be.
	backupSlack = 5 * time.Minute
)

// Backed is a cluster's status, with the pauses that its backups are meant to have.
type Backed struct {
	Status                      model.Status
	BackupInterval, LogInterval time.Duration
}

// well reports whether the cluster is healthy, and its backups are fresh.
func (c Backed) well(now time.Time) bool {
	s, b := c.Status, c.Status.Backup
	return s.Verdict == model.Healthy && now.Sub(s.Time) < sightLife && b.Error == "" &&
		b.Newest != "" && now.Sub(b.Taken) < 2*c.BackupInterval+backupSlack &&
		(b.LogPendingSince.IsZero() || now.Sub(b.LogPendingSince) < c.LogInterval+backupSlack)
}

// BeatDue reports whether it is this manager's turn to call the heartbeat.
func (a *Announcer) BeatDue() bool {
	return a.last.Speaks && a.last.Status.Time.Sub(a.told.Beat).Abs() >= beatInterval
}

// Beat reports whether to call the heartbeat now, for all the clusters that share it.
func (a *Announcer) Beat(clusters []Backed) bool {
	now := a.last.Status.Time
	if !a.BeatDue() {
		return false
	}
	for _, c := range clusters {
		if !c.well(now) {
			return false
		}
	}
	a.told.Beat = now
	return true
}
