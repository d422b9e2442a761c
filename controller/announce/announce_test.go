package announce

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

// world is three managers that look once a second, and see the same.
type world struct {
	t        *testing.T
	now      time.Time
	managers map[model.Name]*Announcer
	speaker  model.Name
	sight    Sight
	hookDown bool
	news     News
	beats    []time.Time
	// other is a second cluster that shares the heartbeat.
	other *model.Verdict
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, now: time.Unix(1e9, 0), speaker: "a", managers: map[model.Name]*Announcer{"a": {Notifies: true}, "b": {Notifies: true}, "c": {Notifies: true}}}
	w.sight = Sight{Settled: true, Status: model.Status{Cluster: "etcd", Generation: "g", ClusterID: 1, Backup: model.BackupStatus{Newest: "x", Taken: w.now}}}
	w.pass(model.Healthy, time.Minute)
	w.expect("healthy")
	w.news = News{}
	return w
}

func (w *world) pass(verdict model.Verdict, d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); w.now = w.now.Add(time.Second) {
		for name, a := range w.managers {
			s := w.sight
			s.Status.Time, s.Status.Verdict, s.Status.ReportedBy, s.Speaks, s.Peers = w.now, verdict, name, name == w.speaker, map[model.Name]model.Told{}
			for peer, p := range w.managers {
				if peer != name {
					s.Peers[peer] = p.Told()
				}
			}
			w.hear(a, a.Saw(s))
			clusters := []Backed{{Status: s.Status, BackupInterval: 15 * time.Minute}}
			if w.other != nil {
				clusters = append(clusters, clusters[0])
				clusters[1].Status.Verdict = *w.other
			}
			if a.Beat(clusters) {
				w.beats = append(w.beats, w.now)
			}
		}
	}
}

func (w *world) hear(a *Announcer, news News) {
	w.news.Events, w.news.Notices = append(w.news.Events, news.Events...), append(w.news.Notices, news.Notices...)
	for _, n := range news.Notices {
		if !w.hookDown {
			a.Ended(n)
		}
	}
}

func (w *world) take(step plan.Step, err error) {
	a := w.managers[w.speaker]
	w.hear(a, a.Took(w.now, step, err))
}

// expect checks the notices since the last call.
func (w *world) expect(want ...string) {
	w.t.Helper()
	var got []string
	for _, n := range w.news.Notices {
		got = append(got, map[NoticeKind]string{NoticeVerdict: string(n.Verdict), NoticeRepair: n.Reason}[n.Kind])
	}
	if w.news.Notices = nil; !slices.Equal(got, want) {
		w.t.Fatalf("the notices are %q, want %q", got, want)
	}
}

func (w *world) messages() (all []string) {
	for _, e := range w.news.Events {
		all = append(all, strings.TrimSpace(e.Message+" "+e.Error))
	}
	return all
}

func TestEachVerdictIsToldOnceWhoeverLeads(t *testing.T) {
	w := newWorld(t)
	w.pass(model.Down, time.Second) // An election.
	w.pass(model.Healthy, 2*time.Minute)
	if w.expect(); len(w.news.Events) > 0 {
		t.Errorf("an election left %q", w.messages())
	}
	for _, verdict := range []model.Verdict{model.Degraded, model.Down, model.Healthy} {
		for _, w.speaker = range []model.Name{"a", "b", "c", "a", "c"} {
			w.pass(verdict, 7*time.Second)
		}
		w.expect(string(verdict))
	}
	if len(w.news.Events) != 3 {
		t.Errorf("the events are %q", w.messages())
	}

	// All start again from their disks.
	for name, old := range w.managers {
		w.managers[name] = &Announcer{Notifies: true}
		w.managers[name].Learn(old.Told(), w.now)
	}
	w.pass(model.Down, 4*time.Second)
	w.pass(model.Healthy, time.Hour)
	w.expect()
}

func TestFlappingIsToldAndIsNoStorm(t *testing.T) {
	for _, c := range []struct{ bad, good time.Duration }{
		{2 * time.Second, 2 * time.Second}, {20 * time.Second, 20 * time.Second}, {5 * time.Second, 30 * time.Second}, {time.Minute, 3 * time.Minute},
	} {
		w := newWorld(t)
		for end := w.now.Add(3 * time.Hour); w.now.Before(end); {
			w.pass(model.Degraded, c.bad)
			w.pass(model.Healthy, c.good)
		}
		if n := len(w.news.Notices); n == 0 || n > 7 || w.news.Notices[n-1].Verdict != model.Degraded {
			t.Errorf("%v: %d notices in three hours: %v", c, n, w.news.Notices)
		}
		w.news = News{}
		w.pass(model.Down, 12*time.Second)
		w.expect("down")
		w.pass(model.Healthy, 2*time.Hour)
		w.expect("healthy")
		w.pass(model.Degraded, 20*time.Second)
		w.pass(model.Healthy, 12*time.Second)
		w.expect("degraded", "healthy")
	}
}

func TestANoticeOutlivesItsSender(t *testing.T) {
	w := newWorld(t)
	w.hookDown = true
	w.pass(model.Down, time.Minute)
	first, sender := w.news.Notices[0], w.managers["a"]
	w.speaker = "b"
	w.pass(model.Down, time.Minute)
	w.expect("down") // The sender lives, and goes on trying.

	delete(w.managers, "a")
	w.hookDown = false
	w.pass(model.Down, time.Minute)
	if again := w.news.Notices; len(again) != 1 || again[0].ID != first.ID || again[0].Previous != model.Healthy {
		t.Errorf("after %v came %v", first, again)
	}
	w.managers["a"] = sender
	if w.pass(model.Down, time.Second); sender.Current(first) {
		t.Error("the first sender would send it too")
	}
}

func TestANewClusterIsGivenTime(t *testing.T) {
	w := newWorld(t)
	w.managers, w.sight.Status.Generation = map[model.Name]*Announcer{"a": {Notifies: true}}, ""
	w.pass(model.Down, 9*time.Minute)
	w.expect()
	w.pass(model.Down, 2*time.Minute)
	w.expect("down")
}

func TestARepairIsToldOnce(t *testing.T) {
	w := newWorld(t)
	restore := &model.Command{ID: "r", Kind: model.CommandRestore}
	for _, w.speaker = range []model.Name{"a", "b", "c"} {
		w.take(plan.Step{Action: plan.Defragment{}, Rule: model.RuleDefrag, Reason: "upkeep"}, nil)
		w.take(plan.Step{Action: plan.Compact{}, Rule: model.RuleNoSpace, Reason: "compact"}, nil)
		w.take(plan.Step{Action: plan.Defragment{}, Rule: model.RuleNoSpace, Reason: "defragment"}, nil)
		w.take(plan.Step{Action: plan.Remove{Member: 1}, Rule: model.RuleReplace, Reason: "remove"}, errors.New("no"))
		w.pass(model.Healthy, 40*time.Minute)
	}
	w.expect("compact", "remove")
	for id := range model.MemberID(50) {
		w.take(plan.Step{Action: plan.Remove{Member: id + 2}, Rule: model.RuleLearner, Reason: "again"}, nil)
	}
	w.take(plan.Step{Action: plan.Stage{}, Rule: model.RuleRestore, Reason: "restore", Command: restore}, nil)
	w.expect("again", "again", "again", "again", "restore")
	w.pass(model.Healthy, 61*time.Minute)
	w.take(plan.Step{Action: plan.Compact{}, Rule: model.RuleNoSpace, Reason: "compact"}, nil)
	w.expect("compact")
}

func TestTheHeartbeat(t *testing.T) {
	w := newWorld(t)
	for i := range 30 {
		w.speaker = []model.Name{"a", "b", "c"}[i%3]
		w.pass(model.Healthy, 18*time.Second)
		w.speaker = ""
		w.pass(model.Healthy, 2*time.Second)
	}
	for i := range w.beats[1:] {
		if gap := w.beats[i+1].Sub(w.beats[i]); gap < 55*time.Second || gap > time.Minute || len(w.beats) < 11 {
			t.Fatalf("%d beats, with a gap of %s", len(w.beats), gap)
		}
	}
	w.speaker = "a"
	degraded, backup := model.Degraded, &w.sight.Status.Backup
	for why, spoil := range map[string]func(){
		"an old snapshot":   func() { backup.Taken = w.now.Add(-time.Hour) },
		"no snapshot":       func() { backup.Newest = "" },
		"a log that lags":   func() { backup.LogPendingSince = w.now.Add(-10 * time.Minute) },
		"a failing backup":  func() { backup.Error = "no" },
		"the other cluster": func() { w.other = &degraded },
	} {
		spoil()
		w.beats = nil
		w.pass(model.Healthy, 3*time.Minute)
		*backup, w.other = model.BackupStatus{Newest: "x", Taken: w.now}, nil
		w.pass(model.Degraded, 3*time.Minute)
		silent := len(w.beats) == 0
		if w.pass(model.Healthy, time.Second); !silent || len(w.beats) != 1 {
			t.Errorf("with %s: %v", why, w.beats)
		}
	}
}

func TestEvents(t *testing.T) {
	w := newWorld(t)
	s := &w.sight.Status
	request := model.Command{ID: "1", Kind: model.CommandReplaceMember, Members: []model.Name{"c"}, By: model.Asker{User: "alice"}}
	s.Alarms, s.Paused, s.Spec.MemberCount, s.Members = []model.AlarmKind{model.AlarmNoSpace}, true, 5, []model.MemberStatus{{Name: "b", Role: model.RoleLeader}}
	w.sight.Requests = []model.Command{request, {ID: "2", Kind: model.CommandFlush}}
	w.pass(model.Healthy, time.Minute)
	for i := range 100 {
		w.take(plan.Step{Action: plan.Remove{}, Reason: fmt.Sprint("removing, try ", i)}, fmt.Errorf("error %d", i))
		w.pass(model.Healthy, 5*time.Second)
	}
	w.take(plan.Step{Action: plan.Remove{}, Reason: "removing"}, nil)
	w.take(plan.Step{Action: plan.Remove{}, Reason: "removing"}, nil)
	w.take(plan.Step{Action: plan.ReportResult{Result: model.CommandResult{State: model.CommandSucceeded, Message: "done"}}, Command: &request}, nil)

	// What cannot be seen has not changed.
	s.Alarms, s.ClusterID, s.Paused, w.sight.Settled = nil, 0, false, false
	w.pass(model.Down, time.Second)
	before := len(w.news.Events)
	s.ClusterID, w.sight.Settled = 1, true
	w.pass(model.Healthy, time.Minute)
	want := []string{
		"replace-member c", "b leads", "etcd has raised its NOSPACE alarm", "automatic steps are paused", "the spec is 5 members, etcd built-in",
		"removing, try 0 error 0", "removing", "replace-member succeeded: done", "the NOSPACE alarm is cleared", "automatic steps are resumed",
	}
	if got := w.messages(); !slices.Equal(got, want) || before != len(want)-2 || w.news.Events[0].By != request.By {
		t.Errorf("got %q\nwant %q", got, want)
	}
}
