package pool

import (
	"errors"
	"fmt"
	"slices"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/volumes"
)

type stepKind int

const (
	createVolume stepKind = iota
	growPool
	setSpec
	removeMembers
	evictInstances
	awaitVoters
	awaitRelease
	awaitTakeOver
)

// precondition is what makes an eviction safe.
type precondition int

const (
	membersOut     precondition = iota // The instances host no member of any cluster.
	quorumSurvives                     // Their members stay, and every cluster can do without them.
	standbyReady                       // That, and an instance waits to take their slot.
)

// Step is one change, or one wait.
type Step struct {
	Action, Reason string

	kind       stepKind
	cluster    string
	count      int // Of instances or of members.
	members    []model.Name
	command    model.Command // A removal that an earlier run queued.
	generation model.Token   // The one whose members these are.
	instances  []string
	needs      precondition
	volumes    []string
	volume     volumes.PoolVolume
}

func (t Step) waits() bool { return t.kind >= awaitVoters }

// gate says why the step must not be taken now. Time has passed since the plan
// was made: a person read it, and the steps before it ran.
func (t Step) gate(s state, p volumes.Pool) error {
	if err := s.checkClusters(); err != nil {
		return err
	}
	if err := s.checkIdle(p); err != nil {
		return err
	}
	switch t.kind {
	case removeMembers:
		return s.checkRemoval(s.cluster(t.cluster), t.members)
	case setSpec:
		if n := count(s.members(s.cluster(t.cluster)), member.inCluster); n > t.count {
			return fmt.Errorf("cluster %s has %d members by now, and its managers would choose which to remove", t.cluster, n)
		}
	case evictInstances:
		return t.gateEviction(s, p)
	}
	return nil
}

func (t Step) gateEviction(s state, p volumes.Pool) error {
	for _, id := range t.instances {
		if !slices.Contains(p.Instances, id) {
			return fmt.Errorf("instance %s has left the pool", s.label(id))
		}
	}
	if err := s.checkEviction(t.instances); err != nil {
		return err
	}
	if t.needs == standbyReady && !s.hasStandby(p) {
		return lagError{errors.New("no running instance stands by to take the slot: see `etcd-manager pool list`")}
	}
	if t.needs != membersOut {
		return nil
	}
	for _, c := range s.clusters {
		if m := first(s.members(c), func(m member) bool { return m.on(t.instances) && m.inCluster() }); m.name != "" {
			return lagError{fmt.Errorf("%s on instance %s is still a member of cluster %s", m.name, s.label(m.volume.Holder), c.Name)}
		}
	}
	return nil
}

// pending says what the step's outcome still lacks, or nil.
func (t Step) pending(s state, p volumes.Pool) error {
	switch t.kind {
	case growPool:
		if p.Size < t.count || s.checkIdle(p) != nil {
			return fmt.Errorf("the pool is %s, with %d of %d instances", p.State, len(p.Instances), t.count)
		}
	case evictInstances:
		if s.checkIdle(p) != nil || slices.ContainsFunc(t.instances, func(id string) bool { return slices.Contains(p.Instances, id) }) {
			return fmt.Errorf("the pool is %s, and has %s", p.State, text.Count(len(p.Instances), "instance"))
		}
	case awaitVoters:
		c := s.cluster(t.cluster)
		if n := count(s.members(c), member.serves); n < t.count {
			return fmt.Errorf("%d of %d voters are healthy%s", n, t.count, doing(c))
		}
		return s.checkStatus(c)
	case awaitRelease:
		for _, v := range s.volumes {
			if slices.Contains(t.volumes, v.ID) && v.State != volumes.Free && s.instances[v.Holder].Pool != p.ID {
				return fmt.Errorf("volume %s is %s", v.Name, v.State)
			}
		}
	case awaitTakeOver:
		return t.pendingTakeOver(s)
	}
	return nil
}

func (t Step) pendingTakeOver(s state) error {
	for _, id := range t.volumes {
		if !slices.ContainsFunc(s.volumes, func(v volumes.PoolVolume) bool { return v.ID == id }) {
			return fmt.Errorf("volume %s is deleted: make another with --create-volumes, as `etcd-manager help pool scale` shows", id)
		}
	}
	for _, c := range s.clusters {
		for _, m := range s.members(c) {
			switch {
			case !slices.Contains(t.volumes, m.volume.ID):
			case !m.healthy:
				return fmt.Errorf("%s of cluster %s: %s", m.name, c.Name, m.problem)
			case !m.votes() || m.on(t.instances):
				return fmt.Errorf("%s of cluster %s is not a voter on another instance yet%s", m.name, c.Name, doing(c))
			}
		}
		if err := s.checkStatus(c); err != nil {
			return err
		}
	}
	return nil
}

func doing(c clusterState) string {
	if c.status.Current.Reason == "" {
		return ""
	}
	return "; the cluster says: " + c.status.Current.Reason
}
