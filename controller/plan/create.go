package plan

import (
	"slices"

	"etcd-manager/internal/model"
)

// create founds the first generation, if nothing says that there has been one.
func create(p *planner) *Step {
	if p.Token() != "" {
		return nil
	}
	if s := p.cannotCreate(); s != nil {
		return s
	}
	// Of two new clusters that are given one store, only the first may begin.
	if s := p.claim(); s != nil {
		return s
	}
	return p.agree(motion{rule: model.RuleCreate, hold: true, propose: func(promised []*model.Report) (model.Outcome, *Step) {
		return p.proposal(nil, model.Generation{Origin: model.FromNothing}, promised)
	}})
}

func (p *planner) cannotCreate() *Step {
	const r = model.RuleCreate
	if conflict := p.StoreConflict(); conflict != "" {
		return waitStep(r, "no cluster is created: %s", foreignAdvice(conflict))
	}
	if !p.Store.Known || !p.Store.Surveyed {
		return waitStep(r, "no cluster is created until the store has been read%s", after(": ", p.Store.Error))
	}
	if evidence := p.Evidence(); evidence != "" {
		return waitStep(r, "no empty cluster is created, since %s: %s", evidence, p.restoreAdvice(nil))
	}
	if c := p.Store.CopyInUse; c != "" {
		return waitStep(r, "no empty cluster is created, since the copy %s holds an earlier one: to restore that, give the copy as --backup-store; if it is another cluster's, correct --backup-copy", c)
	}
	if p.Policy.Kubeadm {
		return waitStep(r, "no member that answers has kubeadm's data, and no empty cluster is created in its place: check data-dir, or on a new node set join to the other nodes")
	}
	if !p.SpecFresh() {
		return p.lacksSpec(r)
	}
	all := p.participants()
	if p.Policy.Static && !slices.ContainsFunc(all, func(r *model.Report) bool { return r.MayCreate }) {
		return waitStep(r, "with --static-config, a cluster is created only while the file please-create-new-cluster is in the data directory")
	}
	if len(all) < p.spec.MemberCount {
		advice := ""
		if len(all) >= model.Quorum(p.spec.MemberCount) {
			advice = ", or run `etcd-manager reset` to go ahead without them"
		}
		return waitStep(r, "%d of %d members are here (%s): start the others%s", len(all), p.spec.MemberCount, model.JoinNames(model.Names(all)), advice)
	}
	lacking := slices.DeleteFunc(slices.Clone(all), func(r *model.Report) bool { return r.CanRun(p.spec.EtcdVersion) })
	if len(all)-len(lacking) < p.spec.MemberCount || slices.Contains(lacking, &p.Self) {
		return waitStep(r, "%s", lacksBinary(model.Names(lacking), p.spec.EtcdVersion))
	}
	return nil
}
