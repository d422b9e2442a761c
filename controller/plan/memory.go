package plan

import (
	"cmp"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// Memory turns a series of observations into what rules ask about the past. It starts
// afresh with each daemon, which only ever makes a manager more patient.
type Memory struct {
	timers       timers
	fullness     fullness
	resting      map[model.Rule]rest
	coordinating bool
	// backedUp is when backups were last seen to be this manager's duty.
	backedUp time.Time
}

// rest keeps a rule from repeating a failed step at once.
type rest struct {
	until time.Time
	err   string
}

// dutyGrace keeps one slow answer from etcd from ending a snapshot half-way.
const dutyGrace = 5 * time.Second

// Update notes an observation, completes it, and returns the duties that follow from it.
func (m *Memory) Update(o *Observation) Duties {
	p := newPlanner(o)
	d := Duties{Coordinates: p.coordinator() == o.Self.Name}
	if d.Coordinates && !m.coordinating && o.Store.Error == "" {
		d.RereadStore, o.Store.Known = true, false
	}
	m.coordinating = d.Coordinates
	m.timers.update(o)
	m.fullness.update(p)
	o.Resting = map[model.Rule]string{}
	for rule, r := range m.resting {
		if o.Now.Before(r.until) {
			o.Resting[rule] = r.err
		} else {
			delete(m.resting, rule)
		}
	}
	d.Surveys, d.Suspects, d.BacksUp = surveys(o), newPlanner(o).suspects(), backsUp(o)
	d.HurriesLog, d.TakesInventory = p.hurriesLog(), p.wantsInventory()
	// The change log outlasts the defragmentation of a leader that does not hand over.
	pausing := o.Self.Busy == model.StepDefrag && (p.cluster == nil || o.leadsHere(p.cluster)) && o.Now.Sub(m.backedUp) < dutyGrace
	if d.BacksUp || pausing {
		m.backedUp = o.Now
	}
	unsure := o.Self.State.Runs() && (o.Self.Busy == "" || pausing) && !o.Self.Serves(o.Token()) && o.Now.Sub(m.backedUp) < dutyGrace
	d.KeepsBackingUp = d.BacksUp || unsure && o.OwnsStore()
	return d
}

// Failure is how a step went wrong.
type Failure struct {
	Error string
	// Unhealthy means that etcd turned the step down as "unhealthy cluster".
	Unhealthy bool
	// Retry is when the step's rule may try again. Other rules go first until then.
	Retry time.Time
}

// Failed hears of a step that went wrong.
func (m *Memory) Failed(now time.Time, s Step, f Failure) {
	if m.resting == nil {
		m.resting = map[model.Rule]rest{}
	}
	m.resting[s.Rule] = rest{f.Retry, f.Error}
	if r := &m.timers.refusals; f.Unhealthy {
		r.first, r.last = cmp.Or(r.first, now), now
	}
}

// Succeeded hears of a step that went well.
func (m *Memory) Succeeded(s Step) {
	delete(m.resting, s.Rule)
	if s.Rule == model.RuleHealth { // Only mendLinks takes steps under this rule.
		m.timers.refusals = refusals{handedOver: s.Kind() == model.StepMoveLeader}
	}
}

// fullness times a NOSPACE alarm.
type fullness struct {
	since, advanced time.Time
	logged          int64
}

func (f *fullness) update(p *planner) {
	switch {
	case p.cluster == nil: // A sole voter is silent while it is defragmented.
		return
	case !p.full():
		*f = fullness{}
		return
	}
	if f.since.IsZero() || !p.Self.Etcd.IsLeader() || p.droppable() > f.logged {
		f.since, f.advanced, f.logged = cmp.Or(f.since, p.Now), p.Now, p.droppable()
	}
	p.Full = Full{For: p.Now.Sub(f.since), LogStalled: p.Now.Sub(f.advanced)}
}

// timers measure how long conditions have lasted.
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

// stopwatches hold since when a condition has been true of each member.
type stopwatches map[model.MemberID]time.Time

// time keeps the watches of the members that match running, and drops the others.
func (w *stopwatches) time(now time.Time, members []Member, match func(Member) bool) map[model.MemberID]time.Duration {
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
func (t *timers) update(o *Observation) {
	c := o.Cluster()
	if c == nil || !o.Self.Etcd.IsLeader() || len(c.Unready(0)) > 0 || o.Now.Sub(t.refusals.last) > refusalPatience/2 {
		t.refusals = refusals{handedOver: t.refusals.handedOver}
	}
	o.Refusal = Refusal{For: t.refusals.last.Sub(t.refusals.first), HandedOver: t.refusals.handedOver}
	if c == nil {
		*t = timers{leaderless: cmp.Or(t.leaderless, o.Now), refusals: t.refusals}
		o.Leaderless = o.Now.Sub(t.leaderless)
		return
	}
	t.leaderless = time.Time{}
	t.noteProgress(c.Learners)
	o.Away = t.away.time(o.Now, c.Members(), func(m Member) bool { return m.Report == nil && !slices.Contains(o.Alive, m.ID) })
	o.Unmanaged = t.unmanaged.time(o.Now, c.Members(), func(m Member) bool { return m.Report == nil && slices.Contains(o.Alive, m.ID) })
	o.Ailing = t.ailing.time(o.Now, c.Voters, func(m Member) bool { return !m.Healthy })
	o.Stalled = t.stalled.time(o.Now, c.Members(), func(m Member) bool { return m.Learner })
}

// noteProgress resets the watch of each learner that has come further than ever.
func (t *timers) noteProgress(learners []Member) {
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
