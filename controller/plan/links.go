package plan

import (
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// refusalPatience is three times the 5 s for which etcd wants a peer to have been connected.
const refusalPatience = 15 * time.Second

// mendLinks gets past a leader that wrongly holds a peer to be disconnected, and so
// refuses every change of membership. One request that fails just after a partition
// has healed is enough for that, and etcd believes it until the two connect anew.
// Another leader goes by its own links; a restart is for when that did not help.
func mendLinks(p *planner) *Step {
	const r, why = model.RuleHealth, "whose etcd refuses changes of membership although every voter is healthy"
	voters := p.leaderLast()
	if p.Refusal.For < refusalPatience || len(voters) < 2 || !slices.ContainsFunc(voters, p.leads) {
		return nil
	}
	next, leader := voters[0], voters[len(voters)-1]
	if p.Refusal.HandedOver {
		return unlessBusy(leader, step(Restart{Outage: upkeepOf(leader)}, r, "restarting %s, %s", leader.Called(), why))
	}
	return unlessBusy(next, step(MoveLeader{Member: next.ID}, r, "handing leadership to %s from %s, %s", next.Called(), leader.Called(), why))
}
