package plan

import (
	"encoding/json"
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// An order travels as one flat JSON object: its kind, the step's fields and the action's.

// stepFields is Step without its methods.
type stepFields Step

// MarshalJSON writes a step whose action is an Order.
func (s Step) MarshalJSON() ([]byte, error) {
	if _, ok := s.Action.(Order); !ok {
		return nil, fmt.Errorf("the step %q is not sent to peers", s.Kind())
	}
	head, err := json.Marshal(struct {
		Kind model.StepKind `json:"kind"`
		stepFields
	}{s.Kind(), stepFields(s)})
	if err != nil {
		return nil, err
	}
	action, err := json.Marshal(s.Action)
	if err != nil {
		return nil, err
	}
	return slices.Concat(head[:len(head)-1], []byte(","), action[1:]), nil
}

// UnmarshalJSON reads an order, and refuses any other kind of step.
func (s *Step) UnmarshalJSON(data []byte) error {
	head := struct {
		Kind model.StepKind `json:"kind"`
		*stepFields
	}{stepFields: (*stepFields)(s)}
	err := json.Unmarshal(data, &head)
	if err != nil {
		return err
	}
	switch head.Kind {
	case model.StepStage:
		s.Action, err = decode[Stage](data)
	case model.StepPromise:
		s.Action, err = decode[Promise](data)
	case model.StepAccept:
		s.Action, err = decode[Accept](data)
	case model.StepRestart:
		s.Action, err = decode[Restart](data)
	case model.StepDefrag:
		s.Action, err = decode[Defragment](data)
	default:
		err = fmt.Errorf("a peer may not ask for the step %.40q", head.Kind)
	}
	return err
}

func decode[T Order](data []byte) (order T, err error) {
	err = json.Unmarshal(data, &order)
	return order, err
}
