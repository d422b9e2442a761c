package controller

import (
	"fmt"

	"etcd-manager/internal/model"
)

func step(kind model.StepKind, r model.Rule, format string, args ...any) *model.Step {
	return &model.Step{Kind: kind, Rule: r, Reason: fmt.Sprintf(format, args...)}
}

func waitStep(r model.Rule, format string, args ...any) *model.Step {
	return step(model.StepWait, r, format, args...)
}

func waitBecause(r model.Rule, format string, args ...any) rule {
	return func(*planner) *model.Step { return waitStep(r, format, args...) }
}

// about makes a step that the coordinator takes concerning one member.
func about(m model.Member, kind model.StepKind, r model.Rule, format string, args ...any) *model.Step {
	s := step(kind, r, format, args...)
	s.Member = m.ID
	return s
}

// order makes a step that the member's own manager carries out.
func order(m model.Member, kind model.StepKind, r model.Rule, format string, args ...any) *model.Step {
	s := about(m, kind, r, format, args...)
	s.On = []model.Name{m.Called()}
	return s
}

func repair(s *model.Step) *model.Step {
	s.Repair = true
	return s
}

// serving marks a step as taken for a command.
func serving(c *model.Command, s *model.Step) *model.Step {
	if s != nil {
		s.Command = c
	}
	return s
}

func finish(c *model.Command, state model.CommandState, format string, args ...any) *model.Step {
	message := fmt.Sprintf(format, args...)
	s := step(model.StepReport, ruleOf(c.Kind), "%s %s: %s", c.Kind, state, message)
	s.Result = &model.CommandResult{State: state, Message: message, Percent: 100}
	return serving(c, s)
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
