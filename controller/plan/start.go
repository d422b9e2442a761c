package plan

import (
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// StartPatience is how long silent peers, or a silent store, may delay etcd's first start.
const StartPatience = 3 * time.Second

// MayStart needs the store and a majority of the voters to have answered, unless it has
// waited for long enough, and no sign that this disk or a peer's is out of date.
func MayStart(o *Observation, waited time.Duration) bool {
	p := newPlanner(o)
	exposed := slices.ContainsFunc(o.Peers, func(r model.Report) bool { return o.Self.State.Seen[r.Name].Exposes(r) })
	if exposed || ownDisk(p) != nil || learnOutcome(p) != nil {
		return false
	}
	voters := o.Roster().Voters
	heard := slices.DeleteFunc(slices.Clone(voters), func(n model.Name) bool { return o.Report(n) == nil })
	// A member that is not to run now gets its next membership from rules that ask the store themselves.
	asked := !o.Self.State.Runs() || o.Store.Error != "" || o.Store.Read && (o.Store.Surveyed || o.Self.State.Membership.Started || o.Self.State.Membership.Joined)
	return asked && (len(voters) == 0 || len(heard) >= model.Quorum(len(voters))) || waited >= StartPatience
}
