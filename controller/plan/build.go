package plan

import (
	"fmt"

	"etcd-manager/internal/model"
)

func step(a Action, r model.Rule, format string, args ...any) *Step {
	return &Step{Action: a, Rule: r, Reason: fmt.Sprintf(format, args...)}
}

func waitStep(r model.Rule, format string, args ...any) *Step {
	return step(Wait{}, r, format, args...)
}

// at notes how far the step takes its command.
func (s *Step) at(percent int) *Step {
	s.Percent = percent
	return s
}

func to(names ...model.Name) To { return To{On: names} }

// upkeepOf is an outage that waits for full health.
func upkeepOf(m Member) Outage { return Outage{To: to(m.Called()), Member: m.ID} }

// repairOf is an outage that needs only that a quorum survives it.
func repairOf(m Member) Outage { return Outage{To: to(m.Called()), Member: m.ID, Repair: true} }

// serving marks a step as taken for a command.
func serving(c *model.Command, s *Step) *Step {
	if s != nil {
		s.Command = c
	}
	return s
}

func finish(c *model.Command, state model.CommandState, format string, args ...any) *Step {
	return finishWith(c, model.CommandResult{State: state, Message: fmt.Sprintf(format, args...)})
}

func finishWith(c *model.Command, result model.CommandResult) *Step {
	result.Percent = 100
	return serving(c, step(ReportResult{result}, ruleOf(c.Kind), "%s %s: %s", c.Kind, result.State, result.Message))
}

// after returns text behind a separator, or nothing if there is no text.
func after(separator, text string) string {
	if text == "" {
		return ""
	}
	return separator + text
}

func lostFlags(names []model.Name) (flags string) {
	for _, n := range names {
		flags += " --lost " + string(n)
	}
	return flags[min(1, len(flags)):]
}
