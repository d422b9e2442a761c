package linode

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// ip has no address if it is a range.
type ip struct {
	Address string
	// NAT is set for a public address that is only mapped to one in a VPC, so that nothing can listen on it.
	NAT struct{ Address string } `json:"vpc_nat_1_1"`
}

type ips struct {
	IPv4 *struct{ Private, VPC, Public []ip }
	IPv6 struct {
		SLAAC ip
		VPC   []struct {
			Addresses []struct {
				Address string `json:"slaac_address"`
			} `json:"ipv6_addresses"`
		}
	}
}

// Address is the one that kOps' etcd-manager chooses: the private one, or else that in a VPC.
func (p *provider) Address(ctx context.Context, m volumes.Machine) (netip.Addr, error) {
	if !isID(m.ID) {
		return netip.Addr{}, fmt.Errorf("%.40q is not the ID of a Linode instance", m.ID)
	}
	return p.addresses.Get(ctx, m.ID, func() (netip.Addr, error) { return p.lookUp(ctx, m.ID) })
}

func (p *provider) lookUp(ctx context.Context, id string) (netip.Addr, error) {
	all, err := kit.JSON[ips](ctx, p.api, kit.Request{Operation: "get_addresses", Path: "/linode/instances/" + id + "/ips"})
	if err == nil && all.IPv4 == nil {
		err = fmt.Errorf("%w: it lists no addresses", kit.ErrBadReply)
	}
	if err != nil {
		return netip.Addr{}, err
	}
	within := p.opts.NetworkCIDR.Within()
	if p.opts.UsePublicIP {
		public := append(all.IPv4.Public, all.IPv6.SLAAC)
		address := p.first(public)
		if slices.ContainsFunc(public, func(a ip) bool { return a.Address == address.String() && a.NAT.Address != "" }) {
			return netip.Addr{}, fmt.Errorf("%w: instance %s cannot listen on %s, which its VPC translates; drop --use-public-ip", volumes.ErrNoAddress, id, address)
		} else if address.IsValid() {
			return address, nil
		}
		return netip.Addr{}, fmt.Errorf("%w: instance %s has no public IP%s; give it one, or drop --use-public-ip", volumes.ErrNoAddress, id, within)
	}
	if address := p.first(slices.Concat(all.IPv4.Private, all.IPv4.VPC)); address.IsValid() {
		return address, nil
	}
	own, err := p.instance(ctx, id)
	if err != nil {
		return netip.Addr{}, err
	}
	var others []ip
	for _, text := range own.IPv4 {
		if address, err := netip.ParseAddr(text); err == nil && address.IsPrivate() {
			others = append(others, ip{Address: text})
		}
	}
	for _, network := range all.IPv6.VPC {
		for _, address := range network.Addresses {
			others = append(others, ip{Address: address.Address})
		}
	}
	if address := p.first(others); address.IsValid() {
		return address, nil
	}
	return netip.Addr{}, fmt.Errorf("%w: instance %s has no private or VPC address%s; give it one, or set --use-public-ip (under kOps, ETCD_MANAGER_USE_PUBLIC_IP=true)", volumes.ErrNoAddress, id, within)
}

func (p *provider) first(all []ip) netip.Addr {
	for _, ip := range all {
		if address, err := netip.ParseAddr(ip.Address); err == nil && p.opts.NetworkCIDR.Allow(address) {
			return address
		}
	}
	return netip.Addr{}
}

func (p *provider) instance(ctx context.Context, id string) (instance, error) {
	found, err := kit.JSON[instance](ctx, p.api, kit.Request{Operation: "get_instance", Path: "/linode/instances/" + id})
	if err == nil && format(found.ID) != id {
		err = fmt.Errorf("%w: it is not about instance %s", kit.ErrBadReply, id)
	}
	return found, err
}
