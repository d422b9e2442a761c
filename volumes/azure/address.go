package azure

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

type networkInterface struct {
	Properties struct {
		Primary          bool
		IPConfigurations []ipConfiguration
	}
}

type ipConfiguration struct {
	Properties struct {
		Primary          bool
		PrivateIPAddress string
	}
}

// Address is the machine's primary private IPv4 address, unless the settings ask for another.
func (p *provider) Address(ctx context.Context, m volumes.Machine) (netip.Addr, error) {
	return p.addresses.Get(ctx, m.ID, func() (netip.Addr, error) {
		texts, err := p.candidates(ctx, m)
		if err != nil {
			return netip.Addr{}, err
		}
		var allowed []netip.Addr
		for _, text := range texts {
			if address, err := netip.ParseAddr(text); err == nil && p.settings.NetworkCIDR.Allow(address) {
				allowed = append(allowed, address)
			}
		}
		if len(allowed) > 0 {
			return allowed[max(0, slices.IndexFunc(allowed, netip.Addr.Is4))], nil
		}
		return netip.Addr{}, fmt.Errorf("%w: machine %s has no private address%s; give it one, or change --network-cidr", volumes.ErrNoAddress, m.ID, p.settings.NetworkCIDR.Within())
	})
}

// candidates lists a machine's private addresses, the primary ones first.
func (p *provider) candidates(ctx context.Context, m volumes.Machine) (texts []string, err error) {
	self, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	if m.ID == self.machine.ID {
		meta, err := p.readMetadata(ctx)
		for _, nic := range meta.Network.Interface {
			for _, ip := range slices.Concat(nic.IPv4.IPAddress, nic.IPv6.IPAddress) {
				texts = append(texts, ip.PrivateIPAddress)
			}
		}
		return texts, err
	}
	configurations, err := self.ipConfigurations(ctx, m.ID)
	for _, c := range configurations {
		texts = append(texts, c.Properties.PrivateIPAddress)
	}
	return texts, err
}

func (id *identity) ipConfigurations(ctx context.Context, machine string) (all []ipConfiguration, err error) {
	nics, err := id.interfaces(ctx, machine)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(nics, func(a, b networkInterface) int { return model.TrueFirst(a.Properties.Primary, b.Properties.Primary) })
	for _, nic := range nics {
		own := nic.Properties.IPConfigurations
		slices.SortStableFunc(own, func(a, b ipConfiguration) int { return model.TrueFirst(a.Properties.Primary, b.Properties.Primary) })
		all = append(all, own...)
	}
	return all, nil
}

func (id *identity) interfaces(ctx context.Context, machine string) (nics []networkInterface, err error) {
	ref, err := parseMachineID(machine)
	if err != nil {
		return nil, err
	}
	if ref.set != "" {
		return list[networkInterface](ctx, id.api, get("list_interfaces", id.machinePath(ref)+"/networkInterfaces", networkAPI))
	}
	r, err := id.readRecord(ctx, ref)
	if err != nil {
		return nil, err
	}
	for _, named := range r.Properties.NetworkProfile.NetworkInterfaces {
		// As a link, since the ID is outside text.
		nic, err := kit.JSON[networkInterface](ctx, id.api, kit.Request{Operation: "get_interface", Link: named.ID + "?api-version=" + networkAPI})
		if err != nil {
			return nil, err
		}
		nics = append(nics, nic)
	}
	return nics, nil
}
