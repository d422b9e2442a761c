package plan

import (
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// StoreConflict says why the store is another cluster's, and is empty if nothing shows that.
func (o *Observation) StoreConflict() string {
	s, own := o.Store, o.Policy.Cluster
	switch {
	case s.Owner != "" && s.Owner != own:
		return fmt.Sprintf("the store belongs to the cluster %q, not to %q", s.Owner, own)
	case !o.Self.State.Known.Generation.Related(s.Latest):
		return fmt.Sprintf("the store holds the records of another cluster, whose etcd token is %s", s.Latest.Token)
	case s.Owner == "" && s.Report.Generation != "" && s.Report.Cluster != own && !o.OnRecord() && !o.restoreTakesOver():
		return fmt.Sprintf("the store belongs to the cluster %q, which last reported there, not to %q", s.Report.Cluster, own)
	}
	return ""
}

// ForeignStore reports whether the store is another cluster's.
func (o *Observation) ForeignStore() bool { return o.StoreConflict() != "" }

// OwnsStore reports whether the store bears this cluster's name.
func (o *Observation) OwnsStore() bool { return o.Store.Owner == o.Policy.Cluster && !o.ForeignStore() }

// OnRecord reports whether a member that answers has a membership in a generation that the
// store records. Merely knowing one proves nothing, since the store may have told it.
func (o *Observation) OnRecord() bool {
	return slices.ContainsFunc(o.Reports(), func(r *model.Report) bool {
		return r.State.Membership != nil && slices.Contains(o.Store.Latest.Lineage(), r.State.Membership.Token)
	})
}

// restoreTakesOver reports whether a queued restore may give this cluster a store
// without an owner. The cluster that last reported there must have stopped serving.
func (o *Observation) restoreTakesOver() bool {
	gone := !o.Store.Report.Serving || o.Store.Report.Unchanged >= model.RenewalLimit
	return gone && slices.ContainsFunc(o.Store.Commands, func(c model.Command) bool {
		return c.Kind == model.CommandRestore && !c.Result.Done() && c.IsFor(o.Policy.Cluster)
	})
}
