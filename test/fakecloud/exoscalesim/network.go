package exoscalesim

import (
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"etcd-manager/test/fakecloud"
)

// firstLease leaves the lowest addresses of a network to the test's own bridge.
const firstLease = 10

// usualNetwork is the ID of the private network in which the fake cloud's own
// machines have their addresses.
const usualNetwork = "22222222-2222-4222-8222-222222222222"

type network struct {
	id, name string
	prefix   netip.Prefix
	next     netip.Addr // Never goes back, so a replacement has a new address.
	leases   map[string]netip.Addr
}

// AddNetwork makes a private network, and returns its ID. It leases the IPv4
// addresses of prefix from the tenth on; with the zero prefix it is unmanaged.
func (s *Sim) AddNetwork(name string, prefix netip.Prefix) (id string) {
	s.locked(func() {
		id = s.NewID()
		n := &network{id: id, name: name, prefix: prefix.Masked(), leases: map[string]netip.Addr{}}
		n.next = n.start()
		s.networks = append(s.networks, n)
	})
	return id
}

// Join attaches a running instance to one more network, and returns its lease.
func (s *Sim) Join(instance, network string) (lease netip.Addr) {
	s.locked(func() { lease = s.join(s.instances[instance], network) })
	return lease
}

// allNetworks has the usual network too, once a machine is in it.
func (s *Sim) allNetworks() []*network {
	usual := &network{id: usualNetwork, name: "usual", leases: map[string]netip.Addr{}}
	for _, m := range s.Machines() {
		if m.Private.IsValid() {
			usual.prefix, usual.leases[m.ID] = netip.PrefixFrom(m.Private, 24).Masked(), m.Private
		}
	}
	if len(usual.leases) == 0 {
		return s.networks
	}
	return append([]*network{usual}, s.networks...)
}

func (s *Sim) network(id string) *network {
	return find(s.allNetworks(), func(n *network) bool { return n.id == id })
}

func (s *Sim) join(i *Instance, id string) netip.Addr {
	i.Networks = append(slices.Clone(i.Networks), id)
	n := s.network(id)
	if !n.prefix.Contains(n.next.Next()) { // Unmanaged, or full.
		return netip.Addr{}
	}
	n.leases[i.ID], n.next = n.next, n.next.Next()
	if !i.Address.IsValid() {
		i.Address = n.leases[i.ID]
	}
	return n.leases[i.ID]
}

func (n *network) start() netip.Addr {
	a := n.prefix.Addr()
	for range firstLease {
		a = a.Next()
	}
	return a
}

func (n *network) json(withLeases bool) object {
	out := object{"id": n.id, "name": n.name}
	if !n.prefix.IsValid() {
		return out
	}
	mask, broadcast := net.CIDRMask(n.prefix.Bits(), 32), n.prefix.Addr().As4()
	for i := range broadcast {
		broadcast[i] |= ^mask[i]
	}
	out["start-ip"], out["end-ip"], out["netmask"] = n.start().String(), netip.AddrFrom4(broadcast).Prev().String(), net.IP(mask).String()
	var leases []object
	for _, id := range slices.Sorted(maps.Keys(n.leases)) {
		leases = append(leases, object{"instance-id": id, "ip": n.leases[id].String()})
	}
	if withLeases && leases != nil {
		out["leases"] = leases
	}
	return out
}

func (s *Sim) getNetwork(r request) fakecloud.Reply {
	if n := s.network(r.ids[0]); n != nil {
		return fakecloud.OK(n.json(true))
	}
	return failure(http.StatusNotFound, "Private Network not found")
}

func (s *Sim) listNetworks(request) fakecloud.Reply {
	list := []object{}
	for _, n := range s.allNetworks() {
		list = append(list, n.json(s.options.LeasesInList))
	}
	return fakecloud.OK(object{"private-networks": list})
}
