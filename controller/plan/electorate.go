package plan

import (
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// Electorate is who has a say in founding the next generation.
type Electorate struct {
	Terms model.Terms
	// Size is the number of which a majority must agree.
	Size int
	// Voters are the old generation's; nil if nobody knows them.
	Voters []model.Name
	// Gone are the old voters that can never again be part of its quorum.
	Gone []model.Name
	// Unsure is true if there may be members that nobody has listed.
	Unsure bool
}

// Electorate counts the last known voters and every other member that is on a
// machine, and never fewer than the spec does. Only members whose volume is
// deleted, or that the operator names as lost, are left out.
func (o *Observation) Electorate(lost []model.Name) Electorate {
	e := Electorate{Voters: o.Roster().Voters}
	members := model.Union(e.Voters, o.Census.OnMachine, lost)
	for _, r := range o.Reports() {
		members = append(members, r.Name)
		if v := r.State.Vote; v != nil && r.State.Known.Same(o.Self.State.Known) {
			members, lost = model.Union(members, v.Terms.Members), model.Union(lost, v.Terms.Lost)
		}
	}
	members = model.Union(members)
	lost = slices.DeleteFunc(model.Union(lost, o.Census.Deleted), func(n model.Name) bool {
		return o.Report(n) != nil || !slices.Contains(members, n)
	})
	e.Terms = model.Terms{Members: members, Lost: lost}
	e.Size = max(len(members), o.Spec().MemberCount)
	if e.Voters == nil {
		e.Size = max(e.Size, o.Census.Endpoints)
	}
	e.Size -= len(lost)

	e.Unsure = !o.Census.Complete && e.Voters == nil
	for _, n := range e.Voters {
		switch r := o.Report(n); {
		case slices.Contains(lost, n), r != nil && r.Blank() && !o.Self.State.Known.Generation.Awaits(r.State.Disk):
			e.Gone = append(e.Gone, n)
		case r == nil && !o.Census.Complete:
			e.Unsure = true
		}
	}
	return e
}

// Enough says why the members do not suffice to decide, or nil if they do. They
// must be a majority, and leave too few old voters for a quorum.
func (e Electorate) Enough(names []model.Name) error {
	if len(names) < model.Quorum(e.Size) {
		return fmt.Errorf("%d of %d members take part, and %d must", len(names), e.Size, model.Quorum(e.Size))
	}
	free := slices.DeleteFunc(slices.Clone(e.Voters), func(n model.Name) bool {
		return slices.Contains(names, n) || slices.Contains(e.Gone, n)
	})
	if len(e.Voters) > 0 && len(free) >= model.Quorum(len(e.Voters)) {
		return fmt.Errorf("%s could still serve the old data", model.JoinNames(free))
	}
	return nil
}

// Voting returns the reports of the members that know the same outcome as this
// one, and whose vote, which may be nil, matches.
func (o *Observation) Voting(match func(*model.Vote) bool) []*model.Report {
	return slices.DeleteFunc(o.Reports(), func(r *model.Report) bool {
		return !r.State.Known.Same(o.Self.State.Known) || !match(r.State.Vote)
	})
}
