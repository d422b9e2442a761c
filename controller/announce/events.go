package announce

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

const (
	// recordAfter keeps an election, or one late answer, out of the events.
	recordAfter = 2 * time.Second
	// sameStep is the longest pause between two tries that count as one step.
	sameStep = time.Minute
)

// changes compares the last sight with what the events say, and brings that up to date.
func (a *Announcer) changes() (events []model.Event) {
	s, r := a.last.Status, a.told.Recorded
	add := func(e model.Event) {
		e.Time, e.Member = cmp.Or(e.Time, s.Time), s.ReportedBy
		events = append(events, e)
	}
	if s.Verdict != model.Down {
		if i := slices.IndexFunc(s.Members, func(m model.MemberStatus) bool { return m.Role == model.RoleLeader }); i >= 0 && s.Members[i].Name != r.Leader {
			r.Leader = s.Members[i].Name
			add(model.Event{Kind: model.EventLeader, Message: fmt.Sprintf("%s leads", r.Leader)})
		}
	}
	if s.ClusterID != 0 { // Only a quorum knows the alarms.
		for _, alarm := range without(s.Alarms, r.Alarms) {
			add(model.Event{Kind: model.EventAlarm, Alarm: alarm, Message: fmt.Sprintf("etcd has raised its %s alarm", alarm)})
		}
		for _, alarm := range without(r.Alarms, s.Alarms) {
			add(model.Event{Kind: model.EventAlarm, Alarm: alarm, Message: fmt.Sprintf("the %s alarm is cleared", alarm)})
		}
		r.Alarms = s.Alarms
	}
	if a.last.Settled {
		for _, message := range a.settings(&r) {
			add(model.Event{Kind: model.EventSetting, Message: message})
		}
	}
	if s.Verdict != r.Verdict && s.Time.Sub(a.since) >= recordAfter && (s.Generation != "" || r.Verdict != "") {
		r.Verdict = s.Verdict
		add(model.Event{Kind: model.EventVerdict, Verdict: s.Verdict, Message: fmt.Sprintf("%s: %s", s.Verdict, explain(s))})
	}
	if len(events) > 0 {
		r.Serial, r.Time = r.Serial+1, s.Time
		a.told.Recorded = r
	}
	return events
}

// settings tells of changes whoever made them, since kOps writes the spec by itself.
func (a *Announcer) settings(r *model.Recorded) (messages []string) {
	s := a.last.Status
	if s.Paused != r.Paused {
		r.Paused = s.Paused
		messages = append(messages, map[bool]string{true: "automatic steps are paused", false: "automatic steps are resumed"}[s.Paused])
	}
	if s.Spec != r.Spec && s.Spec.MemberCount > 0 {
		r.Spec = s.Spec
		messages = append(messages, fmt.Sprintf("the spec is %s, etcd %s", text.Count(s.Spec.MemberCount, "member"), cmp.Or(s.Spec.EtcdVersion.String(), "built-in")))
	}
	if quota := a.last.Quota; quota != r.Quota && quota > 0 {
		r.Quota = quota
		messages = append(messages, "the quota is "+text.Size(quota))
	}
	return messages
}

func without(all, some []model.AlarmKind) []model.AlarmKind {
	return slices.DeleteFunc(slices.Clone(all), func(alarm model.AlarmKind) bool { return slices.Contains(some, alarm) })
}

// newRequests tells of the queued requests. Our commands do that too, and with the same ID;
// this copy is for kOps' tool, and for a node that cannot reach the store later.
func (a *Announcer) newRequests() (events []model.Event) {
	if !a.last.Settled {
		return nil
	}
	known := a.requests
	a.requests = nil
	for _, c := range a.last.Requests {
		a.requests = append(a.requests, c.ID)
		if !slices.Contains(known, c.ID) && c.Kind != model.CommandFlush {
			events = append(events, model.Event{
				ID: model.RequestEventID(c.ID), Time: c.Created, Kind: model.EventRequest, Member: a.last.Status.ReportedBy,
				Message: describe(c), Request: c.ID, By: c.By,
			})
		}
	}
	return events
}

func describe(c model.Command) string {
	return strings.Join(strings.Fields(fmt.Sprintln(c.Kind, c.Restore.Backup, c.Objects.What, model.JoinNames(c.Members))), " ")
}

// stepKey is equal for the tries of one step.
type stepKey struct {
	kind    model.StepKind
	reason  string
	request model.CommandID
	failed  bool
}

func (a *Announcer) stepEvent(now time.Time, step plan.Step, err error) []model.Event {
	e := model.Event{Time: now, Kind: model.EventStep, Member: a.last.Status.ReportedBy, Message: step.Reason, Step: step.Kind(), Rule: step.Rule}
	if step.Command != nil {
		e.Request = step.Command.ID
	}
	if err != nil {
		e.Error = err.Error()
	} else if report, ok := step.Action.(plan.ReportResult); ok {
		if !report.Result.Done() {
			return nil
		}
		e.ID, e.Kind, e.Step, e.Rule = "result-"+string(e.Request), model.EventResult, "", ""
		e.Message = fmt.Sprintf("%s %s: %s", step.Command.Kind, report.Result.State, report.Result.Message)
	}
	key := stepKey{e.Step, e.Message, e.Request, err != nil}
	if err != nil {
		key.reason = string(step.Rule) // A reason may hold a figure that grows while the step fails.
	}
	maps.DeleteFunc(a.steps, func(_ stepKey, at time.Time) bool { return now.Sub(at) >= sameStep })
	_, repeated := a.steps[key]
	if a.steps == nil {
		a.steps = map[stepKey]time.Time{}
	}
	if err == nil { // After this, the same step again is news only if something came between.
		maps.DeleteFunc(a.steps, func(k stepKey, _ time.Time) bool { return !k.failed || k.kind == key.kind })
	}
	a.steps[key] = now
	if repeated {
		return nil
	}
	return []model.Event{e}
}
