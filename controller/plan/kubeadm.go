package plan

import (
	"cmp"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// The rules here are for a cluster that was taken over from kubeadm. It has no spec, and
// no manifest can give one: the first node's lists only that node.

// predecessor names what may run a voter that is not ours.
func (o *Observation) predecessor() string {
	if o.Policy.Kubeadm {
		return "kubeadm's static pod"
	}
	return "kOps' etcd-manager"
}

// describeKubeadm makes the spec say what runs, so that the takeover itself neither resizes
// nor upgrades. While a voter was never ours, kubeadm adds and removes the members, and the
// count follows. Any member's manager does this, since the leader may have none.
func describeKubeadm(p *planner) *Step {
	if !p.Policy.Kubeadm || !p.Store.Known || !p.OwnsStore() || p.Store.SpecError != "" {
		return nil
	}
	spec, serves := p.Store.Spec, p.Self.Serves(p.Token())
	switch {
	case serves && len(p.NeverManaged(p.cluster)) > 0:
		spec.MemberCount = len(p.cluster.Voters)
	case serves && p.Store.SpecMissing:
		spec = cmp.Or(p.Self.State.Spec, model.Spec{MemberCount: len(p.cluster.Voters)})
	case serves && len(p.OutsideVoters(p.cluster)) > 0 && spec.MemberCount < len(p.cluster.Voters):
		spec.MemberCount = len(p.cluster.Voters) // The cluster went back to kubeadm, which added a name that was once ours.
	case p.Store.SpecMissing || p.coordinator() != p.Self.Name:
		return nil
	}
	// No version would mean the built-in etcd, which nobody has asked for.
	if spec.EtcdVersion.IsZero() {
		spec.EtcdVersion = p.Policy.InitialSpec.EtcdVersion
		if p.Self.State.Membership != nil {
			spec.EtcdVersion = p.Self.State.Membership.Version
		}
	}
	if spec == p.Store.Spec || spec.Validate() != nil {
		return nil
	}
	return step(WriteSpec{Spec: spec, Replace: !p.Store.SpecMissing}, model.RuleStore,
		"setting the spec to what runs: %s on etcd %s", text.Count(spec.MemberCount, "member"), spec.EtcdVersion)
}

// keepKubeadmVersion holds back a change that nobody has asked for. A spec below the
// manifest's version is left from before the cluster went back to kubeadm, which upgraded it.
func (p *planner) keepKubeadmVersion() *Step {
	switch want, manifest := p.spec.EtcdVersion, p.Policy.InitialSpec.EtcdVersion; {
	case !p.Policy.Kubeadm:
	case want.IsZero():
		return waitStep(model.RuleVersion, "staying on etcd %s, since the spec names no version", p.Self.Etcd.Version)
	case want.CompareMinor(manifest) < 0:
		return waitStep(model.RuleVersion, "the spec asks for etcd %s, and kubeadm ran %s: run `etcd-manager configure-cluster --etcd-version %s`, or to downgrade, lower etcd-version in every node's config file",
			want, manifest, p.Self.Etcd.Version)
	}
	return nil
}
