package exoscalesim

import (
	"cmp"
	"net/http"
	"slices"

	"etcd-manager/test/fakecloud"
)

// The quotas, under the names that Exoscale's command line uses.
const (
	QuotaInstances = "instance"
	QuotaVolumes   = "block-storage-volume"
	QuotaGiB       = "block-storage"
)

// PoolSpec describes an Instance Pool, or an SKS Nodepool with its backing pool.
type PoolSpec struct {
	InstanceSpec
	Size     int
	Nodepool bool
	Labels   map[string]string
}

// Pool keeps Size instances running.
type Pool struct {
	PoolSpec
	ID, State             string // Of the Instance Pool.
	NodepoolID, ClusterID string
}

// AddPool makes a pool, and returns once its instances run.
func (s *Sim) AddPool(spec PoolSpec) (added Pool) {
	spec.Name = cmp.Or(spec.Name, "pool")
	p := &Pool{PoolSpec: spec, State: "creating"}
	s.event(func() {
		s.locked(func() {
			p.ID = s.NewID()
			if spec.Nodepool {
				p.NodepoolID, p.ClusterID = s.NewID(), s.NewID()
			}
			s.pools = append(s.pools, p)
		})
		s.settle(p)
		s.locked(func() { added = *p })
	})
	return added
}

// Pools lists the pools, oldest first.
func (s *Sim) Pools() (list []Pool) {
	s.locked(func() {
		for _, p := range s.pools {
			list = append(list, *p)
		}
	})
	return list
}

// ScalePool resizes a pool at once, as an operator might in the portal.
func (s *Sim) ScalePool(id string, size int) {
	s.event(func() {
		var p *Pool
		s.locked(func() { p = s.pool(id); p.Size = size })
		s.settle(p)
	})
}

// SetPoolState changes nothing but the state. Only a "running" pool takes changes.
func (s *Sim) SetPoolState(id, state string) { s.locked(func() { s.pool(id).State = state }) }

// SetQuota sets a limit; -1 is none.
func (s *Sim) SetQuota(resource string, limit int) { s.locked(func() { s.quotas[resource] = limit }) }

func (s *Sim) pool(id string) *Pool { return find(s.pools, func(p *Pool) bool { return p.ID == id }) }

func (s *Sim) members(p *Pool) (ids []string) {
	for _, i := range s.allInstances() {
		if i.Pool == p.ID {
			ids = append(ids, i.ID)
		}
	}
	return ids
}

// settle brings a pool to its size. Left to choose, it deletes the oldest.
func (s *Sim) settle(p *Pool) {
	var surplus []string
	var fresh []string
	s.locked(func() {
		members := s.members(p)
		surplus = members[:max(len(members)-p.Size, 0)]
		for range p.Size - len(members) {
			fresh = append(fresh, s.newInstance(p.InstanceSpec, p.ID))
		}
	})
	for _, id := range surplus {
		s.destroy(id)
	}
	for _, id := range fresh {
		s.boot(id)
	}
	s.locked(func() { p.State = "running" })
}

func (s *Sim) getPool(r request) fakecloud.Reply {
	p := s.pool(r.ids[0])
	if p == nil {
		return failure(http.StatusNotFound, "Instance Pool not found")
	}
	out := poolFields(p)
	out["id"], out["state"], out["instances"] = p.ID, p.State, refs(s.members(p))
	if p.Size == 0 { // The schema has no room for it.
		delete(out, "size")
	}
	if p.Nodepool {
		out["name"], out["manager"] = "nodepool-"+p.Name, object{"id": p.NodepoolID, "type": "sks-nodepool"}
	}
	return fakecloud.OK(out)
}

func poolFields(p *Pool) object {
	out := object{
		"name": p.Name, "size": p.Size, "private-networks": refs(p.Networks),
		"instance-type": object{"id": typeID}, "template": object{"id": templateID},
	}
	if len(p.Labels) > 0 {
		out["labels"] = p.Labels
	}
	return out
}

func nodepoolJSON(p *Pool) object {
	states := map[string]string{"scaling-up": "scaling", "scaling-down": "scaling", "destroying": "deleting", "suspended": "error"}
	out := poolFields(p)
	out["id"], out["state"], out["instance-pool"] = p.NodepoolID, cmp.Or(states[p.State], p.State), object{"id": p.ID}
	return out
}

func getNodepool(p *Pool, _ request) fakecloud.Reply { return fakecloud.OK(nodepoolJSON(p)) }

func (s *Sim) listClusters(request) fakecloud.Reply {
	list := []object{}
	for _, p := range s.pools {
		if p.Nodepool {
			list = append(list, object{"id": p.ClusterID, "name": "sks-" + p.Name, "state": "running", "nodepools": []object{nodepoolJSON(p)}})
		}
	}
	return fakecloud.OK(object{"sks-clusters": list})
}

func (s *Sim) onPool(handle func(*Pool, request) fakecloud.Reply) func(request) fakecloud.Reply {
	return func(r request) fakecloud.Reply {
		p := s.pool(r.ids[0])
		switch {
		case p == nil:
			return failure(http.StatusNotFound, "Instance Pool not found")
		case p.Nodepool:
			return failure(cmp.Or(s.options.BackingPoolStatus, http.StatusForbidden), "This Instance Pool is managed by an SKS Nodepool")
		}
		return handle(p, r)
	}
}

func (s *Sim) onNodepool(handle func(*Pool, request) fakecloud.Reply) func(request) fakecloud.Reply {
	return func(r request) fakecloud.Reply {
		p := find(s.pools, func(p *Pool) bool { return p.ClusterID == r.ids[0] && p.NodepoolID == r.ids[1] })
		if p == nil {
			return failure(http.StatusNotFound, "Nodepool not found")
		}
		return handle(p, r)
	}
}

func (s *Sim) noChange(p *Pool) fakecloud.Reply {
	if s.options.RefuseNoChange {
		return failure(http.StatusBadRequest, "Nothing to change")
	}
	return s.begin(p.ID, 0, func() error { return nil })
}

func (s *Sim) scale(p *Pool, r request) fakecloud.Reply {
	switch {
	case p.State != "running":
		return failure(http.StatusConflict, "The pool is %s", p.State)
	case r.Size == p.Size:
		return s.noChange(p)
	case r.Size < p.Size:
		p.State = "scaling-down"
	case s.exceeds(QuotaInstances, r.Size-p.Size):
		return failure(http.StatusBadRequest, "Instance quota exceeded")
	default:
		p.State = "scaling-up"
	}
	p.Size = r.Size
	return s.begin(p.ID, s.options.OperationDelay, func() error { s.settle(p); return nil })
}

func (s *Sim) evict(p *Pool, r request) fakecloud.Reply {
	victims := slices.Compact(slices.Sorted(slices.Values(r.Instances)))
	switch {
	case p.State != "running":
		return failure(http.StatusConflict, "The pool is %s", p.State)
	case len(victims) == 0:
		return s.noChange(p)
	case slices.ContainsFunc(victims, func(id string) bool { return !slices.Contains(s.members(p), id) }):
		return failure(http.StatusBadRequest, "An instance is not a member of this pool")
	}
	size := p.Size - len(victims)
	p.State = "scaling-down"
	if !s.options.LateSize {
		p.Size = size
	}
	return s.begin(p.ID, s.options.OperationDelay, func() error {
		for _, id := range victims {
			s.destroy(id)
		}
		s.locked(func() { p.Size = size })
		s.settle(p)
		return nil
	})
}

func (s *Sim) usage(resource string) (n int) {
	switch resource {
	case QuotaInstances:
		return len(s.Machines())
	case QuotaVolumes:
		return len(s.Volumes())
	}
	for _, v := range s.Volumes() {
		n += gib(v)
	}
	return n
}

func (s *Sim) exceeds(resource string, more int) bool {
	return s.quotas[resource] >= 0 && s.usage(resource)+more > s.quotas[resource]
}

func (s *Sim) listQuotas(request) fakecloud.Reply {
	var list []object
	for _, resource := range []string{QuotaInstances, QuotaVolumes, QuotaGiB} {
		list = append(list, object{"resource": resource, "usage": s.usage(resource), "limit": s.quotas[resource]})
	}
	return fakecloud.OK(object{"quotas": list})
}
