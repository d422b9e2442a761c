package scaleway

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	ipam "github.com/scaleway/scaleway-sdk-go/api/ipam/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

// Address is the server's private address, or its public one if so configured.
func (p *provider) Address(ctx context.Context, m volumes.Machine) (netip.Addr, error) {
	return p.addresses.Get(ctx, m.ID, func() (netip.Addr, error) { return p.lookUp(ctx, m) })
}

func (p *provider) lookUp(ctx context.Context, m volumes.Machine) (netip.Addr, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return netip.Addr{}, err
	}
	request := &instance.GetServerRequest{Zone: scw.Zone(cmp.Or(m.Zone, self.machine.Zone)), ServerID: m.ID}
	reply, err := call(ctx, p, "get_server", p.instance.GetServer, request, func(r *instance.GetServerResponse) bool { return r.Server != nil })
	if err != nil {
		return netip.Addr{}, err
	}
	if p.opts.UsePublicIP {
		return p.publicAddress(reply.Server)
	}
	return p.privateAddress(ctx, self, reply.Server)
}

func (p *provider) publicAddress(server *instance.Server) (netip.Addr, error) {
	var ips []net.IP
	for _, ip := range server.PublicIPs {
		if ip != nil {
			ips = append(ips, ip.Address)
		}
	}
	if address := p.pick(ips); address.IsValid() {
		return address, nil
	}
	return netip.Addr{}, fmt.Errorf("%w: server %s has no public IP%s; attach one, or drop --use-public-ip", volumes.ErrNoAddress, server.ID, p.opts.NetworkCIDR.Within())
}

func (p *provider) privateAddress(ctx context.Context, self *identity, server *instance.Server) (netip.Addr, error) {
	own := server.ID == self.machine.ID
	nics := p.orderNICs(server, own)
	if len(nics) == 0 {
		network := "a Private Network"
		if p.opts.PrivateNetwork != "" {
			network = "Private Network " + p.opts.PrivateNetwork
		}
		return netip.Addr{}, fmt.Errorf("%w: server %s is not on %s; attach it with `scw instance private-nic create`, or set --use-public-ip (under kOps, ETCD_MANAGER_USE_PUBLIC_IP=true)", volumes.ErrNoAddress, server.ID, network)
	}
	for _, nic := range nics {
		ips, err := p.nicIPs(ctx, self, nic.ID)
		if err != nil {
			return netip.Addr{}, err
		}
		address := p.pick(ips)
		if address.IsValid() && own && nic.State == instance.PrivateNICStateSyncing {
			return netip.Addr{}, fmt.Errorf("%w: private NIC %s is still being set up", volumes.ErrNoAddress, nic.ID)
		}
		if address.IsValid() {
			return address, nil
		}
		if len(p.opts.NetworkCIDR) == 0 {
			break // Which network is used must not depend on which address came first.
		}
	}
	return netip.Addr{}, fmt.Errorf("%w: IPAM has no private IP%s for server %s yet; check its Private Network, --private-network and --network-cidr", volumes.ErrNoAddress, p.opts.NetworkCIDR.Within(), server.ID)
}

// orderNICs puts networks that this server is on first, and then goes by ID. The
// API's own order changes from call to call.
func (p *provider) orderNICs(server *instance.Server, own bool) []*instance.PrivateNIC {
	nics := slices.DeleteFunc(server.PrivateNics, func(nic *instance.PrivateNIC) bool {
		return nic == nil || p.opts.PrivateNetwork != "" && nic.PrivateNetworkID != p.opts.PrivateNetwork
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	if own {
		p.networks = nil
		for _, nic := range nics {
			p.networks = append(p.networks, nic.PrivateNetworkID)
		}
	}
	slices.SortFunc(nics, func(a, b *instance.PrivateNIC) int {
		shared := model.TrueFirst(slices.Contains(p.networks, a.PrivateNetworkID), slices.Contains(p.networks, b.PrivateNetworkID))
		return cmp.Or(shared, cmp.Compare(a.PrivateNetworkID, b.PrivateNetworkID))
	})
	return nics
}

// nicIPs asks by NIC: the server itself owns only public addresses.
func (p *provider) nicIPs(ctx context.Context, self *identity, nic string) ([]net.IP, error) {
	listed, err := allPages(func(number int32) ([]*ipam.IP, uint64, error) {
		reply, err := call(ctx, p, "list_ips", p.ipam.ListIPs, &ipam.ListIPsRequest{
			Region: self.region, ProjectID: &self.project, ResourceType: ipam.ResourceTypeInstancePrivateNic, ResourceID: &nic,
			Page: &number, PageSize: new(uint32(pageSize)),
		}, func(r *ipam.ListIPsResponse) bool { return r.IPs != nil })
		if err != nil {
			return nil, 0, err
		}
		return reply.IPs, reply.TotalCount, nil
	})
	var ips []net.IP
	for _, ip := range listed {
		if ip != nil && ip.Resource != nil && ip.Resource.ID == nic && (ip.Source == nil || ip.Source.Zonal == nil) {
			ips = append(ips, ip.Address.IP)
		}
	}
	return ips, err
}

// pick takes the lowest address within --network-cidr, IPv4 before IPv6.
func (p *provider) pick(ips []net.IP) (best netip.Addr) {
	for _, ip := range ips {
		address, _ := netip.AddrFromSlice(ip)
		address = address.Unmap()
		if p.opts.NetworkCIDR.Allow(address) && (!best.IsValid() || address.Less(best)) {
			best = address
		}
	}
	return best
}
