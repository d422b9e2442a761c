package exoscalesim

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"etcd-manager/test/fakecloud"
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

// Instance is one of the fake cloud's machines, with what Exoscale adds to it.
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
		var id string
		s.locked(func() { id = s.newInstance(spec, "") })
		added = s.boot(id)
	})
	return added
}

// Instances lists the instances, oldest first.
func (s *Sim) Instances() (list []Instance) {
	s.locked(func() { list = s.allInstances() })
	return list
}

// Instance finds an instance by its ID.
func (s *Sim) Instance(id string) (i Instance, found bool) {
	s.locked(func() { i, found = s.instance(id) })
	return i, found
}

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

func (s *Sim) instance(id string) (Instance, bool) {
	m, found := s.Machine(id)
	return s.describe(m), found
}

func (s *Sim) allInstances() (list []Instance) {
	for _, m := range s.Machines() {
		list = append(list, s.describe(m))
	}
	return list
}

func (s *Sim) describe(m fakecloud.Machine) (i Instance) {
	if more := s.instances[m.ID]; more != nil {
		i = *more
	}
	i.ID, i.Name, i.State, i.PublicIP = m.ID, m.Name, m.State, m.Public
	if m.Private.IsValid() {
		i.Address, i.Networks = m.Private, append([]string{usualNetwork}, i.Networks...)
	}
	return i
}

func (s *Sim) newInstance(spec InstanceSpec, pool string) string {
	s.created++
	m := fakecloud.Machine{Name: spec.Name, State: "starting"}
	if pool != "" || spec.Name == "" {
		m.Name = fmt.Sprintf("%s-%d", spec.Name, s.created)
	}
	if !spec.Private {
		m.Public = netip.AddrFrom4([4]byte{198, 18, byte(s.created >> 8), byte(s.created)}) // Reserved for tests.
	}
	i := &Instance{InstanceSpec: InstanceSpec{Private: spec.Private, Tiny: spec.Tiny}, ID: s.AddMachine(m), Pool: pool}
	for _, id := range spec.Networks {
		s.join(i, id)
	}
	s.instances[i.ID] = i
	return i.ID
}

func (s *Sim) boot(id string) Instance {
	i, _ := s.Instance(id)
	if s.options.OnCreateInstance != nil {
		s.options.OnCreateInstance(i)
	}
	i.State = "running"
	s.SetMachineState(id, i.State)
	return i
}

func (s *Sim) destroy(id string) Instance {
	gone, found := s.Instance(id)
	if !found {
		return gone
	}
	gone.State = "destroying"
	s.SetMachineState(id, gone.State)
	if s.options.OnDeleteInstance != nil {
		s.options.OnDeleteInstance(gone)
	}
	s.DeleteMachine(id)
	s.locked(func() {
		for _, n := range s.networks {
			delete(n.leases, id)
		}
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

func (s *Sim) instanceJSON(i Instance) object {
	networks := refs(i.Networks)
	if s.options.ReverseNetworks {
		slices.Reverse(networks)
	}
	out := object{
		"id": i.ID, "name": i.Name, "state": i.State, "created-at": createdAt, "private-networks": networks,
		"instance-type": object{"id": typeID}, "template": object{"id": templateID}, "public-ip-assignment": "none",
	}
	if i.PublicIP.IsValid() {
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

func noInstance() fakecloud.Reply { return failure(http.StatusNotFound, "Instance not found") }

func (s *Sim) getInstance(r request) fakecloud.Reply {
	if i, found := s.instance(r.ids[0]); found {
		return fakecloud.OK(s.instanceJSON(i))
	}
	return noInstance()
}

func (s *Sim) listInstances(r request) fakecloud.Reply {
	if r.query.Has("labels") || r.query.Has("ip-address") {
		return failure(http.StatusBadRequest, "This filter is not simulated")
	}
	list := []object{}
	for _, i := range s.allInstances() {
		if id := r.query.Get("manager-id"); id == "" || id == i.Pool {
			list = append(list, s.instanceJSON(i))
		}
	}
	return fakecloud.OK(object{"instances": list})
}
