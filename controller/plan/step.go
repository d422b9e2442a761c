package plan

import (
	"errors"

	"etcd-manager/internal/model"
)

// Step is one thing to do, with the reason for it.
type Step struct {
	Action Action     `json:"-"`
	Rule   model.Rule `json:"rule"`
	Reason string     `json:"reason"`

	// Base and Term are what the planner saw, so that a stale step is refused.
	Base model.Outcome `json:"base,omitzero"`
	Term uint64        `json:"term,omitempty"`
	// Command is the request that the step serves, and Percent how far that is.
	Command *model.Command `json:"command,omitempty"`
	Percent int            `json:"percent,omitempty"`
}

// Kind is the kind of the step's action, and empty for the zero Step.
func (s Step) Kind() model.StepKind {
	if s.Action == nil {
		return ""
	}
	return s.Action.Kind()
}

// Waits reports whether the step does nothing.
func (s Step) Waits() bool { return s.Kind() == model.StepWait }

// Recipients names the managers that carry the step out. None means the planner's own.
func (s Step) Recipients() []model.Name {
	if o, ok := s.Action.(Order); ok {
		return o.Recipients()
	}
	return nil
}

// NeedsCommand reports whether the step may be taken only while its command is queued.
// The step that ends a command is taken in any case.
func (s Step) NeedsCommand() bool {
	report, reports := s.Action.(ReportResult)
	return s.Command != nil && (!reports || !report.Result.Done())
}

// Apply returns a member's state after the step, or says why the member must refuse
// it. It is a model.Transition.
func (s Step) Apply(state model.State, fresh model.DiskID) (model.State, error) {
	switch a := s.Action.(type) {
	case Learn:
		return state.Learn(a.Outcome)
	case Promise:
		return state.Promise(s.Base, a.Ballot, a.Terms)
	case Accept:
		return state.Accept(s.Base, a.Ballot, a.Terms, a.Outcome)
	case Install:
		return state.Install()
	case Join:
		return state.Join(a.Membership)
	case Condemn:
		return state.Condemn(a.Fault, fresh), nil
	case Retire:
		return state.Retire(fresh), nil
	}
	return state, errors.New("the step does not change a member's state")
}
