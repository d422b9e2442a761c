package exoscale

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	v2 "github.com/exoscale/egoscale/v2"

	"etcd-manager/volumes"
)

// Address is the instance's lease in its managed private network.
func (p *provider) Address(ctx context.Context, m volumes.Machine) (netip.Addr, error) {
	c, err := p.connect(ctx)
	if err != nil {
		return netip.Addr{}, err
	}
	instance, err := p.instance(ctx, c, m.ID)
	if err != nil {
		return netip.Addr{}, err
	}
	address, err := p.addressOf(ctx, c, instance)
	if err != nil {
		// The operator may be mending it right now.
		p.instances.Forget(m.ID)
		for _, id := range value(instance.PrivateNetworkIDs) {
			p.networks.Forget(id)
		}
		return netip.Addr{}, fmt.Errorf("instance %s: %w", m.ID, err)
	}
	return address, nil
}

func (p *provider) addressOf(ctx context.Context, c *client, instance *v2.Instance) (netip.Addr, error) {
	if p.options.UsePublicIP {
		return publicAddress(instance, p.options.NetworkCIDR)
	}
	ids := value(instance.PrivateNetworkIDs)
	if slices.Contains(ids, p.options.PrivateNetwork) {
		ids = []string{p.options.PrivateNetwork}
	}
	networks := make([]*v2.PrivateNetwork, len(ids))
	for i, id := range ids {
		var err error
		if networks[i], err = p.networks.Get(ctx, id, func() (*v2.PrivateNetwork, error) { return c.getNetwork(ctx, id) }); err != nil {
			return netip.Addr{}, err
		}
		for _, l := range networks[i].Leases {
			if value(l.InstanceID) == value(instance.ID) && l.IPAddress == nil {
				return netip.Addr{}, fmt.Errorf("reading private network %.40q: %w", id, lacks("the address of the instance's lease"))
			}
		}
	}
	return privateAddress(value(instance.ID), networks, p.options)
}

// noAddress is for what the API has answered, never for a failure to ask it.
func noAddress(format string, args ...any) error {
	return fmt.Errorf("%w: %s", volumes.ErrNoAddress, fmt.Sprintf(format, args...))
}

func publicAddress(instance *v2.Instance, cidrs volumes.Networks) (netip.Addr, error) {
	for _, ip := range []*net.IP{instance.PublicIPAddress, instance.IPv6Address} {
		if a := toAddr(ip); cidrs.Allow(a) {
			return a, nil
		}
	}
	return netip.Addr{}, noAddress("it has no public address%s: drop --use-public-ip, and attach it to a managed private network", cidrs.Within())
}

// privateAddress never picks by position, since the order of networks is not
// promised, nor by which lease came first.
func privateAddress(instance string, all []*v2.PrivateNetwork, o volumes.Settings) (netip.Addr, error) {
	if len(all) == 0 {
		return netip.Addr{}, noAddress("it is in no private network: attach it to a managed one, or pass --use-public-ip")
	}
	named := keep(all, func(n *v2.PrivateNetwork) bool {
		return o.PrivateNetwork == "" || o.PrivateNetwork == value(n.ID) || o.PrivateNetwork == value(n.Name)
	})
	if len(named) == 0 {
		return netip.Addr{}, noAddress("it is not in the private network %q, but in %s: attach it, or correct --private-network", o.PrivateNetwork, describe(all))
	}
	managed := keep(named, func(n *v2.PrivateNetwork) bool { return toAddr(n.StartIP).IsValid() })
	if len(managed) == 0 {
		return netip.Addr{}, noAddress("private network %s is unmanaged, so Exoscale knows no addresses in it: give it a start IP, an end IP and a netmask", describe(named))
	}
	chosen := keep(managed, func(n *v2.PrivateNetwork) bool {
		return len(o.NetworkCIDR) == 0 || o.NetworkCIDR.Allow(lease(n, instance))
	})
	switch {
	case len(chosen) == 0:
		return netip.Addr{}, noAddress("it has no lease%s in %s: correct --network-cidr, or attach it to that network", o.NetworkCIDR.Within(), describe(managed))
	case len(chosen) > 1:
		return netip.Addr{}, noAddress("it is in several private networks, %s: choose one with --private-network or --network-cidr", describe(chosen))
	}
	address := lease(chosen[0], instance)
	if !address.IsValid() {
		return netip.Addr{}, noAddress("it has no lease yet in private network %s: if that lasts, check that the network's range has a free address", describe(chosen))
	}
	return address, nil
}

func lease(n *v2.PrivateNetwork, instance string) netip.Addr {
	for _, l := range n.Leases {
		if value(l.InstanceID) == instance {
			return toAddr(l.IPAddress)
		}
	}
	return netip.Addr{}
}

func toAddr(ip *net.IP) netip.Addr {
	a, _ := netip.AddrFromSlice(value(ip))
	return a.Unmap()
}

func keep(networks []*v2.PrivateNetwork, wanted func(*v2.PrivateNetwork) bool) []*v2.PrivateNetwork {
	return slices.DeleteFunc(slices.Clone(networks), func(n *v2.PrivateNetwork) bool { return !wanted(n) })
}

func describe(networks []*v2.PrivateNetwork) string {
	parts := make([]string, len(networks))
	for i, n := range networks {
		parts[i] = fmt.Sprintf("%.60q (%.40s)", cmp.Or(value(n.Name), "unnamed"), value(n.ID))
	}
	slices.Sort(parts)
	return strings.Join(parts, " and ")
}
