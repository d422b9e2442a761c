package exoscalesim

import (
	"net/http"
	"time"

	"etcd-manager/test/fakecloud"
)

type operation struct {
	id, subject, state, reason, message string
}

func (s *Sim) newOperation(subject string) *operation {
	op := &operation{id: s.NewID(), subject: subject, state: "pending"}
	s.operations[op.id] = op
	return op
}

// end fails the operation if there is an error.
func (o *operation) end(err error) {
	o.state = "success"
	if err != nil {
		o.state, o.reason, o.message = "failure", "conflict", err.Error()
	}
}

func (o *operation) reply() fakecloud.Reply {
	out := object{"id": o.id, "state": o.state, "reference": object{"id": o.subject}}
	if o.reason != "" {
		out["reason"], out["message"] = o.reason, o.message
	}
	return fakecloud.OK(out)
}

// begin answers with a pending operation, and runs work as an event after the delay.
func (s *Sim) begin(subject string, delay time.Duration, work func() error) fakecloud.Reply {
	op := s.newOperation(subject)
	s.later(delay, func() {
		err := work()
		s.locked(func() { op.end(err) })
	})
	return op.reply()
}

func (s *Sim) getOperation(r request) fakecloud.Reply {
	if op := s.operations[r.ids[0]]; op != nil {
		return op.reply()
	}
	return failure(http.StatusNotFound, "Operation not found")
}
