package scalewaysim

import (
	"cmp"
	"net/netip"
	"slices"
)

// Server describes an Instance.
type Server struct {
	Name string
	Zone string // Zone by default.
	// Private, if valid, gives it a NIC on Network with this address. An IPv4 one
	// comes with an IPv6 one, which is listed first.
	Private netip.Addr
	Public  netip.Addr
}

// Volume describes a Block volume.
type Volume struct {
	Name          string
	Zone, Project string // Zone and Project by default.
	Tags          []string
	Size          int64  // 10 GB by default.
	Snapshot      string // The ID of the one from which it was made, if any.
}

type server struct {
	Server
	id   string
	nics []*nic
}

type nic struct {
	id, network string
	ips         []ip
}

type ip struct {
	id      string
	address netip.Addr
}

// phase is the status of a volume's reference, or one of the two with none.
type phase string

const (
	free      phase = ""
	releasing phase = "releasing"
	attaching phase = "attaching"
	attached  phase = "attached"
	detaching phase = "detaching"
)

type volume struct {
	Volume
	id, holder string
	phase      phase
}

// AddServer starts a server, and returns its ID.
func (s *Sim) AddServer(spec Server) string {
	s.mu.Lock()
	spec.Zone = cmp.Or(spec.Zone, Zone)
	id := s.newID()
	s.servers[id] = &server{Server: spec, id: id}
	s.mu.Unlock()
	if spec.Private.Is4() {
		b := spec.Private.As4()
		s.SetAddresses(id, Network, spec.Private, netip.AddrFrom16([16]byte{0: 0xfd, 1: 0x5f, 12: b[0], 13: b[1], 14: b[2], 15: b[3]}))
	} else if spec.Private.IsValid() {
		s.SetAddresses(id, Network, spec.Private)
	}
	return id
}

// SetAddresses gives the server a new NIC on a Private Network, in place of any
// that it had there. With no addresses, IPAM knows nothing of the NIC yet.
func (s *Sim) SetAddresses(serverID, network string, addresses ...netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := &nic{id: s.newID(), network: network}
	for _, address := range addresses {
		n.ips = append(n.ips, ip{s.newID(), address})
	}
	slices.SortFunc(n.ips, func(a, b ip) int { return b.address.Compare(a.address) })
	srv := find(s.servers, serverID)
	srv.nics = append(slices.DeleteFunc(srv.nics, func(old *nic) bool { return old.network == network }), n)
}

// DeleteServer deletes a server. Its volumes are free after ReleaseDelay, but for
// those that HoldDetaching holds.
func (s *Sim) DeleteServer(serverID string) {
	s.change(func() (hooks []func()) {
		find(s.servers, serverID)
		delete(s.servers, serverID)
		for _, v := range s.volumes {
			if v.holder != serverID || v.phase == detaching {
				continue
			}
			hooks = append(hooks, s.unplug(v, free, "")...)
			if s.knobs.ReleaseDelay > 0 {
				v.phase = releasing
				s.later(s.knobs.ReleaseDelay, func() []func() {
					if v.phase == releasing {
						v.phase = free
					}
					return nil
				})
			}
		}
		return hooks
	})
}

func (s *Sim) unplug(v *volume, next phase, holder string) (hooks []func()) {
	if v.phase == attached {
		hooks = bind(s.onDetach, v.holder, v.id)
	}
	v.phase, v.holder = next, holder
	return hooks
}

// AddVolume makes a free volume, and returns its ID.
func (s *Sim) AddVolume(spec Volume) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	spec.Zone, spec.Project, spec.Size = cmp.Or(spec.Zone, Zone), cmp.Or(spec.Project, Project), cmp.Or(spec.Size, 10e9)
	spec.Tags = append([]string{}, spec.Tags...)
	id := s.newID()
	s.volumes[id] = &volume{Volume: spec, id: id}
	return id
}

// DeleteVolume deletes a volume, even one that is attached.
func (s *Sim) DeleteVolume(volumeID string) {
	s.change(func() []func() {
		v := find(s.volumes, volumeID)
		delete(s.volumes, volumeID)
		return s.unplug(v, free, "")
	})
}

// Resize changes the size that the API reports. The device is the test's to grow.
func (s *Sim) Resize(volumeID string, size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	find(s.volumes, volumeID).Size = size
}

// Attach moves a volume to a server at once, as an operator might.
func (s *Sim) Attach(serverID, volumeID string) {
	s.change(func() []func() {
		hooks := s.unplug(find(s.volumes, volumeID), attached, find(s.servers, serverID).id)
		return append(hooks, bind(s.onAttach, serverID, volumeID)...)
	})
}

// Detach frees a volume at once, whatever state it is in.
func (s *Sim) Detach(volumeID string) {
	s.change(func() []func() { return s.unplug(find(s.volumes, volumeID), free, "") })
}

// HoldDetaching takes an attached volume off its server, and leaves it detaching
// until Detach is called.
func (s *Sim) HoldDetaching(volumeID string) {
	s.change(func() []func() {
		v := find(s.volumes, volumeID)
		return s.unplug(v, detaching, v.holder)
	})
}

// Holder is the ID of the server that has a reference to the volume, or empty.
func (s *Sim) Holder(volumeID string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return find(s.volumes, volumeID).holder
}

// VolumesOf lists the IDs of the volumes attached, or attaching, to a server.
func (s *Sim) VolumesOf(serverID string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.volumesOf(serverID)
}

func (s *Sim) volumesOf(serverID string) (ids []string) {
	for _, v := range s.volumes {
		if v.holder == serverID && v.phase != detaching {
			ids = append(ids, v.id)
		}
	}
	slices.Sort(ids)
	return ids
}
