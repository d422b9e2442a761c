package plan

import (
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
)

func TestServingARequestBesideTheLoop(t *testing.T) {
	now := time.Unix(1000, 0)
	running := &model.CommandResult{State: model.CommandRunning}
	objects := model.Command{ID: "objects", Kind: model.CommandRestoreObjects, Generation: "g", Created: now, Result: running}
	flush := model.Command{ID: "flush", Kind: model.CommandFlush, Generation: "g", Created: now, Result: running}
	for name, c := range map[string]struct {
		queue  []model.Command
		job    model.Job
		older  bool
		kind   model.StepKind
		reason string
	}{
		"it starts":              {queue: []model.Command{objects}, kind: model.StepServe},
		"a voter is too old":     {queue: []model.Command{objects}, older: true, kind: model.StepReport, reason: "failed: the manager of b is too old"},
		"it runs":                {queue: []model.Command{objects}, job: model.Job{ID: "objects"}, kind: model.StepWait},
		"it has ended":           {queue: []model.Command{objects}, job: model.Job{ID: "objects", Ended: now, Summary: "put back"}, kind: model.StepReport, reason: "succeeded: put back"},
		"it is refused":          {queue: []model.Command{objects}, job: model.Job{ID: "objects", Ended: now, Error: "no key", Refused: true}, kind: model.StepReport, reason: "failed: no key"},
		"it is tried again":      {queue: []model.Command{objects}, job: model.Job{ID: "objects", Ended: now.Add(-time.Minute), Error: "timeout"}, kind: model.StepServe},
		"a flush is tried once":  {queue: []model.Command{flush}, job: model.Job{ID: "flush", Ended: now, Error: "timeout"}, kind: model.StepReport, reason: "failed: timeout"},
		"a flush waits its turn": {queue: []model.Command{flush, objects}, kind: model.StepServe, reason: "putting objects back"},
	} {
		report := func(name model.Name, id model.MemberID) model.Report {
			return model.Report{
				Name: name, Time: now, Protocol: model.CurrentProtocol,
				State: model.State{
					Known: model.Outcome{Generation: &model.Generation{Token: "g"}}, Membership: &model.Membership{Token: "g"},
					Roster: model.Roster{Token: "g", Voters: []model.Name{"a", "b"}},
				},
				Etcd: &model.EtcdStatus{ID: id, Leader: 1, Quorum: true, Members: []model.EtcdMember{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}}},
			}
		}
		o := Observation{Now: now, Self: report("a", 1), Peers: []model.Report{report("b", 2)}, Store: StoreView{Known: true, Read: true, Commands: c.queue}}
		if o.Self.Request = c.job; c.older {
			o.Peers[0].Protocol = 0
		}
		p := newPlanner(&o)
		s := runCommand(p)
		if s == nil {
			s = p.waiting
		}
		if s.Kind() != c.kind || !strings.Contains(s.Reason, c.reason) {
			t.Errorf("%s: the step is %s: %s", name, s.Kind(), s.Reason)
		}
	}
}
