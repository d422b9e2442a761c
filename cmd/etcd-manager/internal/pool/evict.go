package pool

import (
	"fmt"
	"slices"

	"etcd-manager/internal/text"
)

func (plan *Plan) evict(s state) error {
	p, found := plan.Pool, s.named(plan.request.Instance)
	if len(found) == 0 {
		plan.finishEviction(s)
		return nil
	}
	id, on := found[0].ID, s.membersOn(found[0].ID)
	plan.journal.Instance, plan.journal.InstanceName = id, found[0].Name
	switch {
	case plan.request.Replace:
		return plan.roll(s, id)
	case p.Size == 1:
		return fmt.Errorf("%s is the last instance of %s %s, which cannot be empty: add --replace, or grow the pool first", s.label(id), p.Kind, p.Name)
	case len(on) > 0 && count(on, member.votes) == len(on) && s.hasStandby(p) && s.checkNoRemoval() == nil:
		// The standby would take the slot anyway, so the members can stay.
		if err := plan.prepareHandOver(s, id); err != nil {
			return err
		}
		plan.add(evictStep(s, p, []string{id}, standbyReady, "a standby takes its slot, so no member is removed"))
		plan.awaitTakeOver()
		return nil
	}
	return plan.shrink(s, []string{id}, "it was named")
}

// prepareHandOver checks that the instance's members can be away for a while.
func (plan *Plan) prepareHandOver(s state, id string) error {
	for _, m := range filter(s.membersOn(id), member.votes) {
		plan.journal.Volumes = append(plan.journal.Volumes, m.volume.ID)
	}
	if err := s.checkEviction([]string{id}); err != nil {
		return err
	}
	for _, c := range s.clusters {
		if waiting := s.homeless(c, plan.Pool); len(waiting) > 0 && len(plan.journal.Volumes) > 0 {
			return fmt.Errorf("member %s of cluster %s has no instance (%s), and would compete for the new one: mend that first", waiting[0].name, c.Name, waiting[0].problem)
		}
	}
	return nil
}

// roll replaces a machine under its members, which keep their IDs and data.
func (plan *Plan) roll(s state, id string) error {
	if err := plan.prepareHandOver(s, id); err != nil {
		return err
	}
	p, size := plan.Pool, plan.Pool.Size
	if j := s.journal; j.isFor(plan.request) && !j.Done && j.SizeBefore == size-1 {
		size = j.SizeBefore
	}
	plan.journal.SizeBefore = size
	needs := standbyReady
	if len(plan.journal.Volumes) == 0 {
		needs = quorumSurvives
	}
	if p.Size == size && size > 1 && s.hasFreeSlot(p) {
		// A new instance takes any free slot, but prefers a voter's.
		plan.add(evictStep(s, p, []string{id}, quorumSurvives, "it goes first, since a new instance would take a slot that is free now, and not stand by"))
		plan.regrow()
	} else {
		if p.Size == size {
			plan.add(growStep(p, size+1, "the new instance stands by, which keeps the member's absence short"))
		}
		plan.add(evictStep(s, p, []string{id}, needs, "every cluster keeps its quorum without it"))
	}
	plan.awaitTakeOver()
	return nil
}

// finishEviction goes on from where the instance is gone.
func (plan *Plan) finishEviction(s state) {
	plan.journal = s.journal
	size := plan.journal.SizeBefore
	if plan.request.Replace && plan.Pool.Size == size-1 {
		plan.regrow()
	} else if plan.request.Replace && plan.Pool.Size != size {
		plan.Notes = append(plan.Notes, fmt.Sprintf("the pool had %s when this began, and something else has changed it to %d", text.Count(size, "instance"), plan.Pool.Size))
	}
	plan.awaitTakeOver()
}

func (plan *Plan) regrow() {
	j := plan.journal
	if len(j.Volumes) > 0 {
		plan.add(Step{
			kind: awaitRelease, instances: []string{j.Instance}, volumes: j.Volumes,
			Action: "wait for its volumes to be free", Reason: "the new instance must find them when it starts",
		})
	}
	plan.add(growStep(plan.Pool, j.SizeBefore, "the new instance takes its place"))
}

func (plan *Plan) awaitTakeOver() {
	if j := plan.journal; len(j.Volumes) > 0 {
		plan.add(Step{
			kind: awaitTakeOver, instances: []string{j.Instance}, volumes: slices.Clone(j.Volumes),
			Action: "wait for its members to be healthy voters on another instance", Reason: "until then the clusters survive one failure fewer",
		})
	}
}
