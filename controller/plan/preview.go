package plan

import (
	"cmp"
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// maxPreviewSteps is far more than the longest change takes.
const maxPreviewSteps = 200

// Preview returns the steps that would take the cluster to a spec, by running the
// planner against a model in which every step succeeds. It fails if the spec's
// version cannot be reached safely.
func Preview(status model.Status, spec model.Spec) ([]model.Activity, error) {
	w := newRehearsal(status, spec)
	o := w.observe()
	p := newPlanner(&o)
	if p.cluster == nil {
		return []model.Activity{{Step: model.StepWait, Rule: model.RuleQuorum, Reason: "the spec takes effect once the cluster has a quorum"}}, nil
	}
	if _, err := p.fleet().path(spec.EtcdVersion); err != nil {
		return nil, fmt.Errorf("the cluster cannot move to that version: %w", err)
	}
	var steps []model.Activity
	for range maxPreviewSteps {
		s := Next(w.observe())
		if s.Rule == model.RuleSteady {
			break
		}
		steps = append(steps, model.Activity{Step: s.Kind(), Rule: s.Rule, Reason: s.Reason})
		if !w.take(s) {
			break
		}
	}
	return steps, nil
}

// rehearsal is a cluster rebuilt from its status.
type rehearsal struct {
	status      model.Status
	spec        model.Spec
	backup      model.Job
	downgradeTo model.Version
}

func newRehearsal(status model.Status, spec model.Spec) *rehearsal {
	status.Members = slices.Clone(status.Members)
	for i := range status.Members {
		status.Members[i].ID = model.MemberID(i + 1)
	}
	return &rehearsal{status: status, spec: spec}
}

func (w *rehearsal) observe() Observation {
	g := &model.Generation{Token: cmp.Or(w.status.Generation, "none")}
	o := Observation{
		Now:    w.status.Time,
		Store:  StoreView{Known: true, Owner: w.status.Cluster, Spec: w.spec, Created: true, Latest: g, Paused: w.status.Paused},
		Policy: Policy{Cluster: w.status.Cluster, ReplaceAfter: model.CommandLifetime},
	}
	shared := model.EtcdStatus{Quorum: true, DowngradeTo: w.downgradeTo}
	for _, m := range w.status.Members {
		if m.Role != model.RoleSpare {
			shared.Members = append(shared.Members, model.EtcdMember{ID: m.ID, Name: m.Name, PeerURLs: []string{string(m.Name)}, Learner: !m.Role.Votes()})
		}
		if m.Role == model.RoleLeader {
			shared.Leader = m.ID
		}
	}
	for _, m := range w.status.Members {
		r := model.Report{
			Name: m.Name, Location: m.Location, PeerURLs: []string{string(m.Name)}, Binaries: m.Binaries, Quota: 1 << 30, Backup: w.backup,
			State: model.State{Known: model.Outcome{Generation: g}, Roster: model.Roster{Token: g.Token, Voters: shared.VoterNames()}},
		}
		if m.Role != model.RoleSpare {
			r.State.Membership = &model.Membership{Token: g.Token, ID: m.ID, Version: m.Version}
			if e := shared; m.Healthy {
				e.ID, e.Version, r.Etcd = m.ID, m.Version, &e
			}
		}
		if m.Role == model.RoleLeader && m.Healthy {
			o.Self = r
		} else if m.Answers {
			o.Peers = append(o.Peers, r)
		}
	}
	return o
}

// take applies a step's effect, and reports whether it knows it.
func (w *rehearsal) take(s Step) bool {
	member := func(id model.MemberID) *model.MemberStatus { return &w.status.Members[id-1] }
	switch a := s.Action.(type) {
	case Backup:
		w.backup = model.Job{ID: a.Job, Ended: w.status.Time.Add(1)}
	case EnableDowngrade:
		w.downgradeTo = a.Version
	case AddLearner:
		o := w.observe()
		m := &w.status.Members[slices.IndexFunc(w.status.Members, func(m model.MemberStatus) bool { return string(m.Name) == a.PeerURLs[0] })]
		m.Role, m.Healthy, m.Version = model.RoleLearner, true, newPlanner(&o).joinVersion()
	case Promote:
		member(a.Member).Role = model.RoleVoter
	case Remove:
		member(a.Member).Role = model.RoleSpare
	case Restart:
		m := member(a.Member)
		b, _ := model.Resolve(m.Binaries, a.Version)
		m.Version = b.Actual
		if m.Role == model.RoleLeader {
			w.downgradeTo = model.Version{}
		}
	default:
		return false
	}
	return true
}
