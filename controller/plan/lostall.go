package plan

import (
	"slices"

	"etcd-manager/internal/model"
)

// lostBy names the members that a command declares gone. With --lost-all those are the last
// known voters that do not answer. Any other silent member may be a new one that is still starting.
func (p *planner) lostBy(c *model.Command) []model.Name {
	if !c.LostAll {
		return c.Lost
	}
	return model.Union(c.Lost, slices.DeleteFunc(slices.Clone(p.Roster().Voters), func(n model.Name) bool { return p.Report(n) != nil }))
}

// againstLostAll says why a restore with --lost-all must not run, or is empty.
func (p *planner) againstLostAll() string {
	if p.cluster != nil {
		return "the cluster has a quorum, so its members are not lost: leave --lost-all out"
	}
	for _, r := range p.Reports() {
		switch {
		case !r.Blank():
			return string(r.Name) + " answers and holds data, so not all is lost: `etcd-manager status` names the command that loses least"
		case r.Protocol < model.ProtocolSecondRelease:
			return "the manager of " + string(r.Name) + " is too old for --lost-all: upgrade it, or name each member with --lost"
		}
	}
	return ""
}

// restoreFlags are those with which a restore goes ahead without some members.
func (p *planner) restoreFlags(lost []model.Name) string {
	if len(lost) > 0 && p.againstLostAll() == "" && slices.Equal(model.Union(lost), p.lostBy(&model.Command{LostAll: true})) {
		return " --lost-all"
	}
	return after(" ", lostFlags(lost))
}
