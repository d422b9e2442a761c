package plan

import (
	"slices"

	"etcd-manager/internal/model"
)

// OutsideVoters names the voters that kOps' etcd-manager or kubeadm may be in charge of: those that
// were never seen under this manager, and those whose etcd answers while no manager of
// ours does, as when a cluster goes back to kOps' own.
func (o *Observation) OutsideVoters(c *Cluster) []model.Name {
	names := o.NeverManaged(c)
	if c != nil {
		for _, m := range c.Voters {
			if m.Report == nil && slices.Contains(o.Alive, m.ID) {
				names = append(names, m.Called())
			}
		}
	}
	return model.Union(names)
}

// NeverManaged names the adopted voters that were never seen under this manager. Without
// a quorum, c is nil, and the last known voters count, or else those that were adopted.
func (o *Observation) NeverManaged(c *Cluster) []model.Name {
	if g := o.Self.State.Known.Generation; g == nil || g.Origin != model.FromUpstream && !o.Policy.Kubeadm {
		return nil
	}
	var voters []model.Name
	if c != nil {
		for _, m := range c.Voters {
			voters = append(voters, m.Called())
		}
	} else {
		voters = o.Roster().Voters
	}
	if voters == nil {
		voters = o.adoptedMembers()
	}
	return slices.DeleteFunc(model.Union(voters), func(name model.Name) bool {
		return slices.ContainsFunc(o.Reports(), func(r *model.Report) bool {
			_, seen := r.State.Seen[name]
			return seen || r.Name == name
		})
	})
}

func (o *Observation) adoptedMembers() (names []model.Name) {
	for _, r := range o.Reports() {
		if r.State.IsMember() {
			for _, m := range r.State.Membership.Initial {
				names = append(names, m.Name)
			}
		}
	}
	return names
}
