package pool

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

// state is everything that a decision rests on, the time included.
type state struct {
	now       time.Time
	volumes   []volumes.PoolVolume // Also those of no known cluster.
	instances map[string]volumes.Instance
	pools     []volumes.Pool
	clusters  []clusterState
	journal   journal
}

type clusterState struct {
	Cluster
	volumes []volumes.PoolVolume
	view    controlfile.View
	status  model.Status // Zero if the store has none.
}

// member is what the coordinator reports of a member, checked against what the cloud shows.
type member struct {
	name    model.Name
	role    model.Role
	volume  volumes.PoolVolume // Zero if it is deleted.
	healthy bool
	problem string
}

func (m member) votes() bool     { return m.role.Votes() }
func (m member) inCluster() bool { return m.votes() || m.role == model.RoleLearner }
func (m member) serves() bool    { return m.votes() && m.healthy }

func (m member) on(instances []string) bool { return slices.Contains(instances, m.volume.Holder) }

// members has an entry for every volume, and for every member without one.
func (s state) members(c clusterState) []member {
	reported := map[model.Name]model.MemberStatus{}
	for _, name := range c.status.Roster.Voters {
		reported[name] = model.MemberStatus{Name: name, Role: model.RoleVoter}
	}
	for _, m := range c.status.Members {
		reported[m.Name] = m
	}
	var all []member
	for _, v := range c.volumes {
		all = append(all, s.member(v.Member, reported[v.Member], v))
		delete(reported, v.Member)
	}
	for name, m := range reported {
		all = append(all, s.member(name, m, volumes.PoolVolume{}))
	}
	slices.SortFunc(all, func(a, b member) int { return cmp.Compare(a.name, b.name) })
	return all
}

// member believes "healthy" only of a member that is still where it was seen:
// a status outlives the machine that it describes.
func (s state) member(name model.Name, r model.MemberStatus, v volumes.PoolVolume) member {
	m := member{name: name, role: r.Role, volume: v}
	switch {
	case v.ID == "":
		m.problem = "its volume is deleted"
	case v.State != volumes.Attached || s.instances[v.Holder].ID == "":
		m.problem = "its volume is on no instance"
	case !s.instances[v.Holder].Running:
		m.problem = "its instance is " + s.instances[v.Holder].State
	case r.MachineID != v.Holder:
		m.problem = "it has not answered from its instance"
	case !r.Healthy:
		m.problem = cmp.Or(r.Problem, "unhealthy")
	default:
		m.healthy = true
	}
	return m
}

func (s state) pool(id string) volumes.Pool {
	return first(s.pools, func(p volumes.Pool) bool { return p.ID == id })
}

func (s state) cluster(name string) clusterState {
	return first(s.clusters, func(c clusterState) bool { return c.Name == name })
}

// named finds instances by ID or name.
func (s state) named(text string) (found []volumes.Instance) {
	for _, i := range s.instances {
		if strings.EqualFold(i.ID, text) || i.Name == text {
			found = append(found, i)
		}
	}
	return found
}

// label is how messages name instances.
func (s state) label(ids ...string) string {
	parts := make([]string, len(ids))
	for n, id := range ids {
		parts[n] = id
		if name := s.instances[id].Name; name != "" {
			parts[n] = fmt.Sprintf("%s (%s)", name, id)
		}
	}
	return strings.Join(parts, ", ")
}

// membersOn lists, over all clusters, the members whose volumes an instance holds.
func (s state) membersOn(instance string) (found []member) {
	for _, c := range s.clusters {
		found = append(found, filter(s.members(c), func(m member) bool { return m.volume.Holder == instance })...)
	}
	return found
}

// belongs reports whether a volume is, or would next be, on an instance of the
// pool. A deleted volume counts, as nothing shows that it was another's.
func (s state) belongs(c clusterState, v volumes.PoolVolume, p volumes.Pool) bool {
	if holder, ok := s.instances[v.Holder]; ok {
		return holder.Pool == p.ID
	}
	return v.ID == "" || c.mayTake(v)
}

func (c Cluster) mayTake(v volumes.PoolVolume) bool {
	return c.NameTag == "" || v.Carries([]string{c.NameTag})
}

// outside counts the members that other machines than the pool's host.
func (s state) outside(c clusterState, p volumes.Pool) int {
	return count(s.members(c), func(m member) bool { return m.inCluster() && !s.belongs(c, m.volume, p) })
}

// homeless lists a cluster's members that wait for an instance of the pool.
func (s state) homeless(c clusterState, p volumes.Pool) []member {
	return filter(s.members(c), func(m member) bool {
		return m.inCluster() && s.belongs(c, m.volume, p) && s.instances[m.volume.Holder].ID == ""
	})
}

// hasFreeSlot reports whether a new instance would find a volume to take at once.
func (s state) hasFreeSlot(p volumes.Pool) bool {
	return slices.ContainsFunc(s.clusters, func(c clusterState) bool {
		return slices.ContainsFunc(c.volumes, func(v volumes.PoolVolume) bool { return s.instances[v.Holder].ID == "" && s.belongs(c, v, p) })
	})
}

// hasStandby reports whether an instance waits for the next slot to be freed.
// One that leaves a free slot alone is not to be relied on.
func (s state) hasStandby(p volumes.Pool) bool {
	return !s.hasFreeSlot(p) && slices.ContainsFunc(p.Instances, func(id string) bool {
		return s.instances[id].Running && len(s.membersOn(id)) == 0
	})
}

func namesOf(members []member) (names []model.Name) {
	for _, m := range members {
		names = append(names, m.name)
	}
	return names
}

func filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

func count[T any](list []T, match func(T) bool) int { return len(filter(list, match)) }

func first[T any](list []T, match func(T) bool) (found T) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		found = list[i]
	}
	return found
}
