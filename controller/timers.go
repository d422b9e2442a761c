package controller

import (
	"cmp"
	"slices"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

// timers turns a series of observations into the durations that rules ask about.
// They start afresh with each daemon, which only ever makes it more patient.
type timers struct {
	away, unmanaged, ailing, stalled stopwatches
	progress                         map[model.MemberID]learnerProgress
	leaderless                       time.Time
	refusals                         refusals
}

// refusals is a run of steps that etcd turned down as "unhealthy cluster".
type refusals struct {
	first, last time.Time
	handedOver  bool
}

// noteResult hears how a step ended.
func (t *timers) noteResult(now time.Time, step model.Step, err error) {
	switch r := &t.refusals; {
	case etcd.IsUnhealthy(err):
		r.first, r.last = cmp.Or(r.first, now), now
	case err == nil && step.Rule == model.RuleHealth:
		*r = refusals{handedOver: step.Kind == model.StepMoveLeader}
	}
}

// stopwatches hold since when a condition has been true of each member.
type stopwatches map[model.MemberID]time.Time

// time keeps the watches of the members that match running, and drops the others.
func (w *stopwatches) time(now time.Time, members []model.Member, match func(model.Member) bool) map[model.MemberID]time.Duration {
	running, elapsed := stopwatches{}, map[model.MemberID]time.Duration{}
	for _, m := range members {
		if match(m) {
			running[m.ID] = cmp.Or((*w)[m.ID], now)
			elapsed[m.ID] = now.Sub(running[m.ID])
		}
	}
	*w = running
	return elapsed
}

// learnerProgress changes as a learner applies entries or receives a snapshot.
type learnerProgress struct {
	applied uint64
	bytes   int64
}

// update notes the observation, and fills in its durations.
func (t *timers) update(o *model.Observation) {
	c := o.Cluster()
	if c == nil || !o.Self.Etcd.IsLeader() || len(c.Unready(0)) > 0 || o.Now.Sub(t.refusals.last) > refusalPatience/2 {
		t.refusals = refusals{handedOver: t.refusals.handedOver}
	}
	o.Refusal = model.Refusal{For: t.refusals.last.Sub(t.refusals.first), HandedOver: t.refusals.handedOver}
	if c == nil {
		*t = timers{leaderless: cmp.Or(t.leaderless, o.Now), refusals: t.refusals}
		o.Leaderless = o.Now.Sub(t.leaderless)
		return
	}
	t.leaderless = time.Time{}
	t.noteProgress(c.Learners)
	o.Away = t.away.time(o.Now, c.Members(), func(m model.Member) bool { return m.Report == nil && !slices.Contains(o.Alive, m.ID) })
	o.Unmanaged = t.unmanaged.time(o.Now, c.Members(), func(m model.Member) bool { return m.Report == nil && slices.Contains(o.Alive, m.ID) })
	o.Ailing = t.ailing.time(o.Now, c.Voters, func(m model.Member) bool { return !m.Healthy })
	o.Stalled = t.stalled.time(o.Now, c.Members(), func(m model.Member) bool { return m.Learner })
}

// noteProgress resets the watch of each learner that has come further than ever.
func (t *timers) noteProgress(learners []model.Member) {
	progress := map[model.MemberID]learnerProgress{}
	for _, m := range learners {
		best := t.progress[m.ID]
		if r := m.Report; r != nil {
			best.bytes = max(best.bytes, r.DataBytes)
			if r.Etcd != nil {
				best.applied = max(best.applied, r.Etcd.Applied)
			}
		}
		progress[m.ID] = best
		if working := m.Report != nil && m.Report.Process.Working != ""; working || best != t.progress[m.ID] {
			delete(t.stalled, m.ID)
		}
	}
	t.progress = progress
}
