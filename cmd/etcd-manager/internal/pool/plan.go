// Package pool resizes a pool of machines without harming the etcd clusters on
// it. It observes the cloud and each cluster's store, makes a plan from that
// alone, and checks each step again just before carrying it out.
package pool

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/volumes"
)

// Request is a scale to Size or, if Instance is set, an eviction.
type Request struct {
	Size          int
	CreateVolumes bool
	Instance      string // An ID or a name.
	Replace       bool
}

// Validate needs no look at the cloud.
func (r Request) Validate() error {
	if r.Instance == "" && (r.Size < 1 || r.Size > model.MaxMembers) {
		return fmt.Errorf("size %d is out of range: choose 1 to %d, usually 3 or 5", r.Size, model.MaxMembers)
	}
	return nil
}

// Plan is what is left to do for a request. It has no steps if that is nothing.
type Plan struct {
	Pool  volumes.Pool
	Steps []Step
	Notes []string

	request Request
	journal journal
	resumes bool // An earlier run of the request has not noted its end.
}

// makePlan does no I/O. Its error says why nothing may be changed.
func makePlan(s state, r Request) (Plan, error) {
	plan := Plan{request: r, resumes: s.journal.isFor(r) && !s.journal.Done}
	var err error
	if plan.Pool, err = s.choosePool(r); err != nil {
		return plan, err
	}
	if r.Instance != "" && len(s.named(r.Instance)) == 0 && s.journal.Done {
		plan.Notes = []string{fmt.Sprintf("instance %s was evicted already", r.Instance)}
		return plan, nil
	}
	if err := s.checkIdle(plan.Pool); err != nil {
		return plan, err
	}
	if err := s.checkClusters(); err != nil {
		return plan, err
	}
	plan.journal = journal{Pool: plan.Pool.ID, SizeBefore: plan.Pool.Size, Size: r.Size, Replace: r.Replace}
	if r.Instance != "" {
		err = plan.evict(s)
	} else {
		err = plan.scale(s)
	}
	return plan, err
}

func (s state) choosePool(r Request) (volumes.Pool, error) {
	if r.Instance != "" {
		return s.poolOfInstance(r)
	}
	pools := filter(s.pools, func(p volumes.Pool) bool {
		return s.hosts(p, func(c clusterState, v volumes.PoolVolume) bool { return c.mayTake(v) })
	})
	switch {
	case len(pools) == 1:
		return pools[0], nil
	case len(pools) > 1:
		var names []string
		for _, p := range pools {
			names = append(names, p.Name)
		}
		return volumes.Pool{}, fmt.Errorf("the members are in several pools (%s): choose one by the --volume-name-tag of its daemons", strings.Join(names, ", "))
	case len(s.instances) == 0:
		return volumes.Pool{}, errors.New("no instance holds a volume of these clusters, so their pool cannot be found: start the daemons first")
	}
	return volumes.Pool{}, errors.New("the instances that hold these volumes are in no pool: add or delete them yourself, and set the member count with configure-cluster")
}

// hosts reports whether an instance of the pool holds a matching volume.
func (s state) hosts(p volumes.Pool, match func(clusterState, volumes.PoolVolume) bool) bool {
	return slices.ContainsFunc(s.clusters, func(c clusterState) bool {
		return slices.ContainsFunc(c.volumes, func(v volumes.PoolVolume) bool { return s.instances[v.Holder].Pool == p.ID && match(c, v) })
	})
}

func (s state) poolOfInstance(r Request) (volumes.Pool, error) {
	found := s.named(r.Instance)
	switch {
	case len(found) == 0 && s.journal.isFor(r):
		return s.pool(s.journal.Pool), nil
	case len(found) == 0:
		return volumes.Pool{}, fmt.Errorf("there is no instance %.80q: `etcd-manager pool list` shows their names and IDs", r.Instance)
	case len(found) > 1:
		return volumes.Pool{}, fmt.Errorf("%d instances are named %q: give the ID, from `etcd-manager pool list`", len(found), r.Instance)
	case found[0].Pool == "":
		return volumes.Pool{}, fmt.Errorf("instance %s is in no pool: to replace it, start another with the same flags and then delete it", s.label(found[0].ID))
	}
	p := s.pool(found[0].Pool)
	if !s.hosts(p, func(clusterState, volumes.PoolVolume) bool { return true }) {
		return volumes.Pool{}, fmt.Errorf("instance %s is in %s %s, which hosts none of these clusters: check the instance and --config", s.label(found[0].ID), p.Kind, p.Name)
	}
	return p, nil
}

func (plan *Plan) scale(s state) error {
	p, size := plan.Pool, plan.request.Size
	again := s.journal.isFor(plan.request) && s.journal.Pool == p.ID && p.Size == size
	if again {
		plan.journal.SizeBefore = s.journal.SizeBefore
	}
	tooMany := slices.ContainsFunc(s.clusters, func(c clusterState) bool { return c.view.Spec.MemberCount > s.outside(c, p)+size })
	// A shrink that has left standbys must not turn into growth when it is run again.
	if size < plan.journal.SizeBefore || size == p.Size && tooMany {
		victims, why := s.chooseVictims(p, p.Size-size)
		return plan.shrink(s, victims, why)
	}
	return plan.grow(s)
}

func (plan *Plan) add(step Step) { plan.Steps = append(plan.Steps, step) }

func (plan *Plan) noteCount(c clusterState, members int) {
	if warning := (model.Spec{MemberCount: members}).Warning(); warning != "" && members != c.view.Spec.MemberCount {
		plan.Notes = append(plan.Notes, fmt.Sprintf("cluster %s: %s", c.Name, warning))
	}
}

// needs is the most that the plan holds at one time, beyond what exists now.
func (plan *Plan) needs() (instances, volumes, gib int) {
	for _, step := range plan.Steps {
		switch step.kind {
		case growPool:
			instances = max(step.count-plan.Pool.Size, 0)
		case createVolume:
			volumes, gib = volumes+1, gib+step.volume.GiB
		}
	}
	return instances, volumes, gib
}

func (plan *Plan) checkQuota(q volumes.Quota) error {
	check := func(need int, left *int, what string) error {
		if left != nil && need > max(*left, 0) {
			return fmt.Errorf("this needs %s, and the quota has room for %d: have it raised, or free some", what, max(*left, 0))
		}
		return nil
	}
	instances, volumes, gib := plan.needs()
	return errors.Join(
		check(instances, q.Instances, text.Count(instances, "more instance")),
		check(volumes, q.Volumes, text.Count(volumes, "more volume")),
		check(gib, q.GiB, fmt.Sprintf("%d more GiB of volumes", gib)))
}
