package exoscalesim

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
)

const (
	createdAt  = "2026-01-01T00:00:00Z"
	typeID     = "21624abb-764e-4def-81d7-9fc54b5957fb"
	templateID = "5d1c8f0e-2b7a-4c55-9a31-6e0f4d7b8c92"
)

// InstanceSpec describes an instance, or those of a pool.
type InstanceSpec struct {
	Name     string   // In a pool, the pool's name.
	Networks []string // IDs from AddNetwork.
	// Private instances have no public address and no metadata service: see CIData.
	Private bool
	// Tiny instances are too small for Block Storage.
	Tiny bool
}

// Instance is a machine.
type Instance struct {
	InstanceSpec
	ID, State string
	Pool      string // A Pool's ID.
	// Address is its first lease, if it has one.
	Address, PublicIP netip.Addr
}

// AddInstance makes a running standalone instance.
func (s *Sim) AddInstance(spec InstanceSpec) (added Instance) {
	s.event(func() {
		var i *Instance
		s.locked(func() { i = s.newInstance(spec, "") })
		added = s.boot(i)
	})
	return added
}

// Instances lists the instances, oldest first.
func (s *Sim) Instances() (list []Instance) {
	s.locked(func() { list = copies(s.instances) })
	return list
}

// SetInstanceState changes nothing but the state, as to "stopped".
func (s *Sim) SetInstanceState(id, state string) { s.locked(func() { s.instance(id).State = state }) }

// DeleteInstance deletes an instance at once, as the service may do unasked.
// Its pool makes another after OperationDelay.
func (s *Sim) DeleteInstance(id string) {
	s.event(func() {
		gone := s.destroy(id)
		s.locked(func() {
			if p := s.pool(gone.Pool); p != nil {
				p.State = "scaling-up"
				s.later(s.options.OperationDelay, func() { s.settle(p) })
			}
		})
	})
}

func (s *Sim) instance(id string) *Instance {
	return find(s.instances, func(i *Instance) bool { return i.ID == id })
}

func (s *Sim) newInstance(spec InstanceSpec, pool string) *Instance {
	s.created++
	i := &Instance{InstanceSpec: spec, ID: s.newID(), State: "starting", Pool: pool}
	if pool != "" || spec.Name == "" {
		i.Name = fmt.Sprintf("%s-%d", spec.Name, s.created)
	}
	if !spec.Private {
		i.PublicIP = netip.AddrFrom4([4]byte{198, 18, byte(s.created >> 8), byte(s.created)}) // Reserved for tests.
	}
	i.Networks = nil
	for _, id := range spec.Networks {
		s.join(i, id)
	}
	s.instances = append(s.instances, i)
	return i
}

func (s *Sim) boot(i *Instance) (booted Instance) {
	s.locked(func() { booted = *i })
	if s.options.OnCreateInstance != nil {
		s.options.OnCreateInstance(booted)
	}
	s.locked(func() { i.State = "running"; booted = *i })
	return booted
}

func (s *Sim) destroy(id string) (gone Instance) {
	s.locked(func() {
		if i := s.instance(id); i != nil {
			i.State = "destroying"
			gone = *i
		}
	})
	if gone.ID == "" {
		return gone
	}
	if s.options.OnDeleteInstance != nil {
		s.options.OnDeleteInstance(gone)
	}
	releaseAll := func() {
		var held []string
		s.locked(func() { held = s.heldBy(id) })
		for _, volume := range held {
			s.release(volume)
		}
	}
	if s.options.ReleaseDelay == 0 {
		releaseAll()
	}
	s.locked(func() {
		s.instances = slices.DeleteFunc(s.instances, func(i *Instance) bool { return i.ID == id })
		for _, n := range s.networks {
			delete(n.leases, id)
		}
		s.later(s.options.ReleaseDelay, releaseAll)
	})
	return gone
}

func refs(ids []string) []object {
	list := []object{}
	for _, id := range ids {
		list = append(list, object{"id": id})
	}
	return list
}

func (s *Sim) instanceJSON(i *Instance) object {
	networks := refs(i.Networks)
	if s.options.ReverseNetworks {
		slices.Reverse(networks)
	}
	out := object{
		"id": i.ID, "name": i.Name, "state": i.State, "created-at": createdAt, "private-networks": networks,
		"instance-type": object{"id": typeID}, "template": object{"id": templateID}, "public-ip-assignment": "none",
	}
	if !i.Private {
		out["public-ip-assignment"], out["public-ip"] = "inet4", i.PublicIP.String()
	}
	if p := s.pool(i.Pool); p != nil {
		out["manager"] = object{"id": p.ID, "type": "instance-pool"}
		if p.Nodepool && s.options.NodepoolManagesInstances {
			out["manager"] = object{"id": p.NodepoolID, "type": "sks-nodepool"}
		}
		if len(p.Labels) > 0 && s.options.PoolLabelsOnInstances {
			out["labels"] = p.Labels
		}
	}
	return out
}

func noInstance() reply { return failure(http.StatusNotFound, "Instance not found") }

func (s *Sim) getInstance(r request) reply {
	if i := s.instance(r.ids[0]); i != nil {
		return success(s.instanceJSON(i))
	}
	return noInstance()
}

func (s *Sim) listInstances(r request) reply {
	if r.query.Has("labels") || r.query.Has("ip-address") {
		return failure(http.StatusBadRequest, "This filter is not simulated")
	}
	list := []object{}
	for _, i := range s.instances {
		if id := r.query.Get("manager-id"); id == "" || id == i.Pool {
			list = append(list, s.instanceJSON(i))
		}
	}
	return success(object{"instances": list})
}
