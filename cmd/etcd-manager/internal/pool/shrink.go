package pool

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/volumes"
)

// candidate ranks an instance for eviction. Those that an interrupted run began
// to take out come first, so that a second run picks the same ones.
type candidate struct {
	id                                        string
	queued, held, members, unhealthy, leading int
}

func (a candidate) compare(b candidate) int {
	return cmp.Or(
		cmp.Compare(b.queued, a.queued), cmp.Compare(a.members, b.members), cmp.Compare(min(a.held, 1), min(b.held, 1)),
		cmp.Compare(b.unhealthy, a.unhealthy), cmp.Compare(a.leading, b.leading), cmp.Compare(a.id, b.id))
}

func (a candidate) reason() string {
	switch {
	case a.held == 0:
		return "is a standby"
	case a.queued > 0:
		return "is being taken out already"
	case a.members < a.held:
		return "is out of a cluster already"
	case a.unhealthy > 0:
		return "has an unhealthy member"
	case a.leading > 0:
		return "hosts a leader, as does every other"
	}
	return "hosts no leader"
}

func (s state) chooseVictims(p volumes.Pool, n int) (victims []string, why string) {
	var queued []model.Name
	for _, c := range s.clusters {
		queued = append(queued, c.removal().Members...)
	}
	var candidates []candidate
	for _, id := range p.Instances {
		on := s.membersOn(id)
		candidates = append(candidates, candidate{
			id: id, held: len(on), members: count(on, member.inCluster),
			queued:    count(on, func(m member) bool { return slices.Contains(queued, m.name) }),
			unhealthy: count(on, func(m member) bool { return m.inCluster() && !m.serves() }),
			leading:   count(on, func(m member) bool { return m.role == model.RoleLeader }),
		})
	}
	slices.SortFunc(candidates, candidate.compare)
	var reasons []string
	for _, c := range candidates[:n] {
		victims = append(victims, c.id)
		reasons = append(reasons, cmp.Or(s.instances[c.id].Name, c.id)+" "+c.reason())
	}
	return victims, strings.Join(reasons, "; ")
}

// shrink takes the victims out of every cluster, and only then evicts them.
func (plan *Plan) shrink(s state, victims []string, why string) error {
	if err := s.checkOtherClusters(victims); err != nil {
		return err
	}
	for _, c := range s.clusters {
		if err := plan.takeOut(s, c, victims); err != nil {
			return err
		}
	}
	if len(victims) > 0 {
		plan.add(evictStep(s, plan.Pool, victims, membersOut, why))
	}
	if slices.ContainsFunc(victims, func(id string) bool { return len(s.membersOn(id)) > 0 }) {
		plan.Notes = append(plan.Notes, "the volumes are kept, and used again when the pool grows")
	}
	return nil
}

func (plan *Plan) takeOut(s state, c clusterState, victims []string) error {
	leaving, want := s.leaving(c, plan.Pool, victims)
	names, queued := namesOf(leaving), c.removal()
	if err := s.checkRemoval(c, names); err != nil {
		return err
	}
	if queued.ID != "" && (queued.MemberCount != want || !s.sameRemoval(c, names, queued.Members)) {
		return queuedError(c, queued)
	}
	plan.noteCount(c, want)
	if idle := s.outside(c, plan.Pool) + plan.Pool.Size - len(victims) - want; idle > 0 {
		plan.Notes = append(plan.Notes, fmt.Sprintf("cluster %s will have %s, and %s to spare: configure-cluster changes that", c.Name, text.Count(want, "member"), text.Count(idle, "instance")))
	}
	switch {
	case queued.ID != "" || slices.ContainsFunc(leaving, member.inCluster):
		plan.add(Step{
			kind: removeMembers, cluster: c.Name, members: names, count: want, command: queued, generation: c.status.Generation,
			Action: fmt.Sprintf("remove %s from cluster %s, leaving %s", model.JoinNames(names), c.Name, text.Count(want, "member")),
			Reason: "a member that went without being removed would count against quorum",
		})
	case want < c.view.Spec.MemberCount:
		plan.add(specStep(c, want, "no more members than that will stay"))
	}
	return nil
}

// leaving lists the members to remove, unhealthy ones first, and the count to
// leave behind.
func (s state) leaving(c clusterState, p volumes.Pool, victims []string) (leaving []member, want int) {
	members, queued := s.members(c), c.removal().Members
	room := s.outside(c, p) + p.Size - len(victims)
	leaving = filter(members, func(m member) bool { return m.on(victims) })
	staying := count(members, member.inCluster) - count(leaving, member.inCluster)
	homeless := s.homeless(c, p)
	slices.SortStableFunc(homeless, func(a, b member) int { return slices.Index(queued, b.name) - slices.Index(queued, a.name) })
	for _, m := range homeless {
		if staying > room {
			leaving, staying = append(leaving, m), staying-1
		}
	}
	want = min(c.view.Spec.MemberCount, room)
	if len(leaving) > 0 {
		want = min(want, staying) // Or the coordinator would take a victim back in.
	}
	return slices.Concat(filter(leaving, func(m member) bool { return !m.serves() }), filter(leaving, member.serves)), want
}

// sameRemoval compares two lists by the members that are still in the cluster.
func (s state) sameRemoval(c clusterState, a, b []model.Name) bool {
	return !slices.ContainsFunc(s.members(c), func(m member) bool {
		return m.inCluster() && slices.Contains(a, m.name) != slices.Contains(b, m.name)
	})
}

func evictStep(s state, p volumes.Pool, victims []string, needs precondition, why string) Step {
	return Step{
		kind: evictInstances, instances: victims, needs: needs, Reason: why,
		Action: fmt.Sprintf("evict %s from %s %s", s.label(victims...), p.Kind, p.Name),
	}
}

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
