package pool

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

// Listing is what `pool list` shows.
type Listing struct {
	Pools []PoolEntry `json:"pools"`
	// Standalone instances hold a volume and are in no pool.
	Standalone []InstanceEntry `json:"standalone"`
	// Unplaced are the volumes that no instance holds, and members without a volume.
	Unplaced []MemberEntry `json:"unplaced"`
	Warnings []string      `json:"warnings,omitempty"`
}

// PoolEntry is one pool.
type PoolEntry struct {
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	Kind      string          `json:"kind"`
	State     string          `json:"state"`
	Size      int             `json:"size"`
	Instances []InstanceEntry `json:"instances"`
}

// InstanceEntry is one instance. A standby has no members.
type InstanceEntry struct {
	ID      string        `json:"id"`
	Name    string        `json:"name"`
	State   string        `json:"state"`
	Members []MemberEntry `json:"members"`
}

// MemberEntry is one volume and the member on it.
type MemberEntry struct {
	Cluster    string     `json:"cluster"`
	Name       model.Name `json:"name"`
	Volume     string     `json:"volume,omitempty"`
	VolumeName string     `json:"volumeName,omitempty"`
	Role       model.Role `json:"role,omitempty"` // Empty if the cluster does not know it.
	Healthy    bool       `json:"healthy"`
	Problem    string     `json:"problem,omitempty"`
}

// List changes nothing, and works on a cluster that is down.
func (m *Manager) List(ctx context.Context) (Listing, error) {
	s, err := m.observe(ctx)
	if err != nil {
		return Listing{}, err
	}
	l := Listing{Pools: []PoolEntry{}, Standalone: s.instanceEntries(""), Unplaced: s.memberEntries("")}
	for _, p := range s.pools {
		l.Pools = append(l.Pools, PoolEntry{ID: p.ID, Name: p.Name, Kind: p.Kind, State: p.State, Size: p.Size, Instances: s.instanceEntries(p.ID)})
	}
	for _, c := range s.clusters {
		if err := s.checkStatus(c); err != nil {
			l.Warnings = append(l.Warnings, err.Error())
		}
	}
	if j := s.journal; j.Pool != "" && !j.Done {
		l.Warnings = append(l.Warnings, "`etcd-manager pool "+j.command()+"` has not finished: unless it is still running, run it again")
	}
	return l, nil
}

func (s state) instanceEntries(pool string) []InstanceEntry {
	entries := []InstanceEntry{}
	byName := func(a, b volumes.Instance) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) }
	for _, i := range slices.SortedFunc(maps.Values(s.instances), byName) {
		if i.Pool == pool {
			entries = append(entries, InstanceEntry{ID: i.ID, Name: i.Name, State: i.State, Members: s.memberEntries(i.ID)})
		}
	}
	return entries
}

func (s state) memberEntries(instance string) []MemberEntry {
	entries := []MemberEntry{}
	for _, c := range s.clusters {
		for _, m := range s.members(c) {
			if s.instances[m.volume.Holder].ID != instance {
				continue
			}
			e := MemberEntry{Cluster: c.Name, Name: m.name, Volume: m.volume.ID, VolumeName: m.volume.Name, Role: m.role, Healthy: m.healthy, Problem: m.problem}
			if s.checkStatus(c) != nil {
				e.Healthy, e.Problem = false, "unknown"
			}
			entries = append(entries, e)
		}
	}
	return entries
}
