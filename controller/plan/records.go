package plan

import (
	"cmp"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// claimAsMember gives this cluster's name to a store that has none. A member with data
// may, if the store records its generation, or none at all, as kOps' own stores do.
func claimAsMember(p *planner) *Step {
	if p.Self.State.Membership == nil {
		return nil
	}
	return p.claim()
}

// claim returns nil once the store has an owner.
func (p *planner) claim() *Step {
	if !p.StoreUsable() || p.Store.Owner == p.Policy.Cluster {
		return nil
	}
	return step(ClaimStore{}, model.RuleStore, "naming %s as the owner of the store", p.Policy.Cluster)
}

// recordGeneration fills in a store that lacks the running generation or the marker.
func recordGeneration(p *planner) *Step {
	latest := p.Store.Latest
	if !p.Store.Known || !p.OwnsStore() || latest != nil && latest.Token == p.Token() && p.Store.Created && !p.Store.MarkerEmpty {
		return nil
	}
	return step(Record{Outcome: p.Self.State.Known}, model.RuleStore, "recording %s in the store", p.known())
}

// writeSpec gives a store without a spec the last one known, or else the flags'.
func writeSpec(p *planner) *Step {
	spec := cmp.Or(p.Self.State.Spec, p.Policy.InitialSpec)
	if !p.StoreUsable() || !p.Store.SpecMissing || p.Policy.Static || spec.MemberCount == 0 {
		return nil
	}
	return step(WriteSpec{Spec: spec}, model.RuleStore, "writing the missing spec, of %s", text.Count(spec.MemberCount, "member"))
}

func (p *planner) lacksSpec(r model.Rule) *Step {
	if p.Store.SpecError != "" {
		return waitStep(r, "the spec cannot be read: %s", p.Store.SpecError)
	}
	return waitStep(r, "the store has no spec: run `etcd-manager configure-cluster --member-count 3`, or start the daemon with --member-count")
}
