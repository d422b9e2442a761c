package controller

import (
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// timers turns a series of observations into the durations that rules ask about.
// They start afresh with each daemon, which only ever makes it more patient.
type timers struct {
	away, unmanaged, stalled map[model.MemberID]time.Time
	progress                 map[model.MemberID]learnerProgress
	leaderless               time.Time
}

// learnerProgress changes as a learner applies entries or receives a snapshot.
type learnerProgress struct {
	applied uint64
	bytes   int64
}

// update notes the observation, and fills in its durations.
func (t *timers) update(o *model.Observation) {
	old := *t
	*t = timers{
		away: map[model.MemberID]time.Time{}, unmanaged: map[model.MemberID]time.Time{},
		stalled: map[model.MemberID]time.Time{}, progress: map[model.MemberID]learnerProgress{},
	}
	o.Away, o.Unmanaged, o.Stalled = map[model.MemberID]time.Duration{}, map[model.MemberID]time.Duration{}, map[model.MemberID]time.Duration{}
	c := o.Cluster()
	if c == nil {
		if t.leaderless = old.leaderless; t.leaderless.IsZero() {
			t.leaderless = o.Now
		}
		o.Leaderless = o.Now.Sub(t.leaderless)
		return
	}
	run := func(id model.MemberID, was, is map[model.MemberID]time.Time, out map[model.MemberID]time.Duration) {
		since, running := was[id]
		if !running {
			since = o.Now
		}
		is[id], out[id] = since, o.Now.Sub(since)
	}
	for _, m := range c.Members() {
		if m.Report == nil && slices.Contains(o.Alive, m.ID) {
			run(m.ID, old.unmanaged, t.unmanaged, o.Unmanaged)
		} else if m.Report == nil {
			run(m.ID, old.away, t.away, o.Away)
		}
	}
	for _, m := range c.Learners {
		best := old.progress[m.ID]
		if r := m.Report; r != nil {
			best.bytes = max(best.bytes, r.DataBytes)
			if r.Etcd != nil {
				best.applied = max(best.applied, r.Etcd.Applied)
			}
		}
		if t.progress[m.ID] = best; best != old.progress[m.ID] {
			delete(old.stalled, m.ID)
		}
		run(m.ID, old.stalled, t.stalled, o.Stalled)
	}
}
