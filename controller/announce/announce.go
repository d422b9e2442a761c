// Package announce decides what is said of a cluster, and when: its events, its notices and its
// heartbeat. Like the planner it does no I/O and reads no clock.
package announce

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

// Sight is what one round of the loop saw.
type Sight struct {
	Status model.Status
	// Speaks is true for the one manager that tells of the whole cluster.
	Speaks bool
	// Peers holds what each manager that answers knows to have been said.
	Peers map[model.Name]model.Told
	// OwnsStore is true if the store bears this cluster's name. Settled is true if it was also
	// read just now, so that the pause, the spec, the quota and the requests are current.
	OwnsStore, Settled bool
	Quota              int64
	Requests           []model.Command
}

// See takes a sight from an observation and its status.
func See(o *plan.Observation, status model.Status) Sight {
	s := Sight{
		Status: status, Speaks: plan.Speaks(o), Peers: make(map[model.Name]model.Told, len(o.Peers)),
		OwnsStore: o.OwnsStore(), Settled: o.StoreUsable(), Quota: o.Store.Quota, Requests: o.Store.Commands,
	}
	for i := range o.Peers {
		s.Peers[o.Peers[i].Name] = o.Peers[i].Told
	}
	return s
}

// News is what there is to say. An event with no ID has only this one writer.
type News struct {
	Events  []model.Event
	Notices []Notice
}

// Announcer is one manager's memory of what it has seen, and of what has been said.
type Announcer struct {
	// Notifies is true if there is a hook for notices.
	Notifies bool

	told model.Told
	last Sight
	// since is when the last sight's verdict began.
	since   time.Time
	trouble trouble
	// sent is the serial of the last notice of a verdict that this process made.
	sent     uint64
	requests []model.CommandID
	// steps holds when each recent step was last taken.
	steps map[stepKey]time.Time
}

// Told is what has been said. Its contents are never changed in place.
func (a *Announcer) Told() model.Told { return a.told }

// Learn takes over what another manager, or an earlier process, knows to have been said.
func (a *Announcer) Learn(t model.Told, now time.Time) {
	if theirs, ours := t.Recorded, a.told.Recorded; cmp.Or(cmp.Compare(theirs.Serial, ours.Serial), theirs.Time.Compare(ours.Time)) > 0 {
		a.told.Recorded = theirs
	}
	theirs, ours := t.Notified, a.told.Notified
	if order := cmp.Or(cmp.Compare(theirs.Serial, ours.Serial), theirs.Time.Compare(ours.Time)); order > 0 || order == 0 && !theirs.Pending {
		a.told.Notified = theirs
	}
	// A clock that runs ahead must not silence the others.
	if t.Beat.After(a.told.Beat) && t.Beat.Sub(now) < beatInterval {
		a.told.Beat = t.Beat
	}
	for key, at := range t.Repairs {
		if at.After(a.told.Repairs[key]) && now.Sub(at).Abs() < repairQuiet {
			a.noteRepair(key, at)
		}
	}
}

// Saw hears of a round of the loop, before its step is taken.
func (a *Announcer) Saw(s Sight) (news News) {
	now := s.Status.Time
	for _, t := range s.Peers {
		a.Learn(t, now)
	}
	if over := func(_ string, at time.Time) bool { return now.Sub(at).Abs() >= repairQuiet }; len(a.told.Repairs) > 0 {
		a.told.Repairs = maps.Clone(a.told.Repairs)
		maps.DeleteFunc(a.told.Repairs, over)
	}
	if s.Status.Verdict != a.last.Status.Verdict {
		a.since = now
	}
	a.trouble.note(now, s.Status.Verdict, a.told.Notified.Verdict)
	a.last = s
	if !s.Speaks {
		return news
	}
	news.Events = append(a.newRequests(), a.changes()...)
	if a.Notifies {
		news.Notices = a.verdictNotice()
	}
	return news
}

// Took hears how the step of the last round went.
func (a *Announcer) Took(now time.Time, step plan.Step, err error) (news News) {
	if step.Command != nil && step.Command.Kind == model.CommandFlush {
		return news // It changes nothing, and even a dry run asks for one.
	}
	news.Events = append(a.newRequests(), a.stepEvent(now, step, err)...)
	if a.Notifies {
		news.Notices = a.repairNotice(now, step)
	}
	return news
}

// explain is a verdict's reason, with the members that are to blame.
func explain(s model.Status) string {
	parts := []string{s.Summary}
	for _, m := range s.Members {
		if m.Problem != "" && m.Role.Votes() && !strings.Contains(s.Summary, m.Problem) {
			parts = append(parts, string(m.Name)+": "+m.Problem)
		}
	}
	return strings.Join(parts, "; ")
}
