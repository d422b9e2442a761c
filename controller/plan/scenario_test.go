package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

// TestScenarios plays the files in testdata/scenarios, with every safety check
// on. After a change in behaviour, run it with -rewrite and read the diff.
//
//	run [quiet] [until=STEP] [for=SECONDS]
//	    applies each line (see world.do), and lets the managers work until they rest
//	new
//	    starts another world
//	preview [count=N] [version=V]
//	    prints what a changed spec would lead to
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata/scenarios", func(t *testing.T, path string) {
		w := newWorld(1)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			switch d.Cmd {
			case "new":
				w = newWorld(1)
				d.CmdArgs = append(d.CmdArgs, datadriven.CmdArg{Key: "quiet"})
			case "preview":
				return w.preview(t, d)
			case "run":
			default:
				d.Fatalf(t, "unknown directive %s", d.Cmd)
			}
			out := w.play(t, d)
			if w.violation != "" {
				d.Fatalf(t, "%s\n%s", w.violation, strings.Join(w.trace, "\n"))
			}
			return out
		})
	})
}

func (w *world) play(t *testing.T, d *datadriven.TestData) string {
	w.trace = nil
	w.script(d.Input)
	switch {
	case d.HasArg("until"):
		var kind string
		d.ScanArgs(t, "until", &kind)
		if !w.runUntil(func(s plan.Step) bool { return string(s.Kind()) == kind }) {
			d.Fatalf(t, "no %s step came:\n%s", kind, strings.Join(w.trace, "\n"))
		}
	case d.HasArg("for"):
		var seconds int
		d.ScanArgs(t, "for", &seconds)
		for range seconds {
			w.round()
		}
	default:
		w.rest()
	}
	var lines []string
	for _, line := range w.trace {
		// A line that keeps coming is shown twice.
		if !d.HasArg("quiet") && line[0] != '>' && len(filter(lines, func(l string) bool { return l == line })) < 2 {
			lines = append(lines, line)
		}
	}
	return strings.Join(append(lines, w.summary()...), "\n")
}

func (w *world) script(text string) {
	for line := range strings.Lines(text) {
		w.do(strings.TrimSpace(line))
	}
}

// rest runs until no step has been taken for longer than the store's poll.
func (w *world) rest() {
	for round, idle := 0, 0; round < 200 && idle < 8; round++ {
		before := w.counts["steps"]
		w.round()
		if w.counts["steps"] == before {
			idle++
		} else {
			idle = 0
		}
	}
}

// runUntil runs to the end of the round in which a matching step is taken.
func (w *world) runUntil(match func(plan.Step) bool) (came bool) {
	w.onStep = func(_ *node, s plan.Step) { came = came || match(s) }
	defer func() { w.onStep = nil }()
	for round := 0; round < 200 && !came; round++ {
		w.round()
	}
	return came
}

// summary is the truth about the cluster, and what `status` says of it.
func (w *world) summary() []string {
	truth := "=> not serving"
	if leader := w.leader(); leader != nil {
		d := leader.disk.data
		truth = fmt.Sprintf("=> %s serves at revision %d:", d.Token, d.last.revision)
		for _, m := range d.last.members {
			truth += " " + w.describeMember(leader, m)
		}
	}
	if aside := filter(w.nodes, func(n *node) bool { return n.disk.aside }); len(aside) > 0 {
		truth += "; data set aside on"
		for _, n := range aside {
			truth += " " + string(n.name)
		}
	}
	s := w.statusReport()
	lines := []string{truth, fmt.Sprintf("=> status: %s, %s", s.Verdict, s.Summary)}
	if s.Current.Rule != model.RuleSteady {
		lines = append(lines, "=> now: "+s.Current.Reason)
	}
	for _, warning := range s.Warnings {
		lines = append(lines, "=> warning: "+warning)
	}
	return lines
}

func (w *world) describeMember(leader *node, m model.EtcdMember) string {
	var notes []string
	name, n := m.Name, w.holder(leader.disk.data.group, m.ID)
	if n == nil || !n.awake() {
		notes = append(notes, "down")
	} else if name, notes = n.name, append(notes, n.etcd.version.String()); n == leader {
		notes = append(notes, "leader")
	}
	if n != nil && n.etcd != nil && n.etcd.quota != simQuota {
		notes = append(notes, fmt.Sprint(n.etcd.quota/mib, "MiB"))
	}
	if m.Learner {
		notes = append(notes, "learner")
	}
	return fmt.Sprintf("%s(%s)", name, strings.Join(notes, ","))
}

// statusReport asks the coordinator, or else any manager.
func (w *world) statusReport() model.Status {
	up := filter(w.nodes, func(n *node) bool { return n.manager != nil })
	if len(up) == 0 {
		return model.Status{Verdict: model.Down, Summary: "no manager runs", Current: model.Activity{Rule: model.RuleSteady}}
	}
	n := up[max(slices.IndexFunc(up, func(n *node) bool { return n.duties.Coordinates }), 0)]
	if leader := w.leader(); leader != nil && leader.manager != nil {
		n = leader
	}
	o := w.observe(n)
	o.Self.Current = model.Activity{Step: n.current.Kind(), Rule: n.current.Rule, Reason: n.current.Reason}
	return plan.Summarize(o)
}

func (w *world) preview(t *testing.T, d *datadriven.TestData) string {
	spec := w.store.spec
	if d.HasArg("count") {
		d.ScanArgs(t, "count", &spec.MemberCount)
	}
	if d.HasArg("version") {
		var text string
		d.ScanArgs(t, "version", &text)
		spec.EtcdVersion = version(text)
	}
	steps, err := plan.Preview(w.statusReport(), spec)
	if err != nil {
		return "refused: " + err.Error()
	}
	var lines []string
	for _, s := range steps {
		lines = append(lines, fmt.Sprintf("%s [%s] %s", s.Step, s.Rule, s.Reason))
	}
	return strings.Join(lines, "\n")
}
