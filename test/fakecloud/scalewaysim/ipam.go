package scalewaysim

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/test/fakecloud"
)

// nic is a server's place in a Private Network.
type nic struct {
	id, network string
	addresses   []netip.Addr
}

// SetAddresses gives the server a new NIC on a Private Network, in place of any
// that it had there. With no addresses, IPAM knows nothing of the NIC yet.
func (s *Sim) SetAddresses(serverID, network string, addresses ...netip.Addr) {
	n := nic{s.NewID(), network, slices.SortedFunc(slices.Values(addresses), func(a, b netip.Addr) int { return b.Compare(a) })}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nics[serverID] = append(slices.DeleteFunc(s.nics[serverID], func(old nic) bool { return old.network == network }), n)
}

// nicsOf puts a machine's private address on Network, unless SetAddresses has put
// others there. An IPv4 address comes with an IPv6 one, which is listed first.
func (s *Sim) nicsOf(srv fakecloud.Machine) []nic {
	s.mu.Lock()
	defer s.mu.Unlock()
	nics := slices.Clone(s.nics[srv.ID])
	if !srv.Private.IsValid() || slices.ContainsFunc(nics, func(n nic) bool { return n.network == Network }) {
		return nics
	}
	addresses := []netip.Addr{srv.Private}
	if b := srv.Private.AsSlice(); srv.Private.Is4() {
		addresses = []netip.Addr{netip.AddrFrom16([16]byte{0: 0xfd, 1: 0x5f, 12: b[0], 13: b[1], 14: b[2], 15: b[3]}), srv.Private}
	}
	return append([]nic{{idOf(srv.ID, srv.Private), Network, addresses}}, nics...)
}

// idOf is a UUID that stays the same for as long as its owner keeps the address.
func idOf(owner string, address netip.Addr) string {
	sum := sha256.Sum256([]byte(owner + address.String()))
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}

func (s *Sim) listIPs(r *http.Request, _ []byte) fakecloud.Reply {
	found := []object{}
	add := func(srv fakecloud.Machine, kind, resource, network string, address netip.Addr) {
		zonal := ""
		if network == "" {
			zonal = srv.Zone
		}
		if strings.HasPrefix(srv.Zone, r.PathValue("region")+"-") && wants(r, "project_id", Project) &&
			wants(r, "resource_type", kind) && wants(r, "resource_id", resource) && wants(r, "private_network_id", network) &&
			wants(r, "zonal", zonal) && wants(r, "is_ipv6", strconv.FormatBool(address.Is6())) {
			found = append(found, ipJSON(srv, kind, resource, network, address))
		}
	}
	for _, srv := range s.Machines() {
		if srv.Public.IsValid() {
			add(srv, "instance_server", srv.ID, "", srv.Public)
		}
		for _, n := range s.nicsOf(srv) {
			for _, address := range n.addresses {
				add(srv, "instance_private_nic", n.id, n.network, address)
			}
		}
	}
	return s.page(r, "ips", found)
}
