package plan

import (
	"cmp"
	"slices"

	"etcd-manager/internal/model"
)

// The rules choose among members by chaining the comparisons here.

// compareCrowding puts first the member whose zone has the fewest of others.
func compareCrowding(others []*model.Report, a, b *model.Report) int {
	crowd := func(r *model.Report) (n int) {
		for _, o := range others {
			if r != nil && o != nil && o.Location.Zone == r.Location.Zone {
				n++
			}
		}
		return n
	}
	return cmp.Compare(crowd(a), crowd(b))
}

func (p *planner) leads(m Member) bool { return m.ID == p.cluster.Witness.Etcd.Leader }

// ailingFirstLeaderLast orders members by how little it costs to take them out.
func (p *planner) ailingFirstLeaderLast(a, b Member) int {
	return cmp.Or(model.FalseFirst(a.Healthy, b.Healthy), model.FalseFirst(p.leads(a), p.leads(b)))
}

// leaderLast returns the healthy voters, followers first.
func (p *planner) leaderLast() []Member {
	voters := slices.DeleteFunc(slices.Clone(p.cluster.Voters), func(m Member) bool { return !m.Healthy })
	slices.SortStableFunc(voters, func(a, b Member) int { return model.FalseFirst(p.leads(a), p.leads(b)) })
	return voters
}
