package model

import "slices"

// Strangers names the voters that were never seen under this manager. While
// there is one, kOps' etcd-manager may still be in charge. Without a quorum, c is
// nil, and the last known voters count, or else those that were adopted.
func (o *Observation) Strangers(c *Cluster) []Name {
	if g := o.Self.State.Known.Generation; g == nil || g.Origin != FromUpstream {
		return nil
	}
	var voters []Name
	if c != nil {
		for _, m := range c.Voters {
			voters = append(voters, m.Called())
		}
	} else if voters = o.Roster().Voters; voters == nil {
		voters = o.adoptedMembers()
	}
	return slices.DeleteFunc(Union(voters), func(name Name) bool {
		return slices.ContainsFunc(o.Reports(), func(r *Report) bool {
			_, seen := r.State.Seen[name]
			return seen || r.Name == name
		})
	})
}

func (o *Observation) adoptedMembers() (names []Name) {
	for _, r := range o.Reports() {
		if r.State.Seated() {
			for _, m := range r.State.Seat.Initial {
				names = append(names, m.Name)
			}
		}
	}
	return names
}
