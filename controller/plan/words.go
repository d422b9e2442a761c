package plan

import "etcd-manager/internal/model"

// Reasons are read by people who know etcd, and not how the managers agree. The functions
// here name a generation by what it holds.

// aimOf names what the members start from, once a rule has had its way.
func aimOf(r model.Rule) string {
	switch r {
	case model.RuleRestore:
		return "the restored data"
	case model.RuleRecover:
		return "the recovered data"
	case model.RuleCreate, model.RuleReset:
		return "an empty database"
	}
	return "the new data"
}

// clusterOf names the cluster that a generation is.
func clusterOf(g *model.Generation) string {
	switch {
	case g == nil:
	case g.Origin == model.FromBackup:
		return "the restored cluster"
	case g.Origin == model.FromSurvivor:
		return "the recovered cluster"
	case g.Origin == model.FromNothing:
		return "the new cluster"
	}
	return "the cluster"
}

// known names the cluster of the generation that this manager knows.
func (p *planner) known() string { return clusterOf(p.Self.State.Known.Generation) }
