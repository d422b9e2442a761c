package gce

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"path"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

type instance struct {
	Disks             []attachment
	NetworkInterfaces []struct {
		Network, NetworkIP, IPv6Address string
		IPv6AccessConfigs               []struct{ ExternalIPv6 string }
	}
}

// attachment is a disk as an instance has it.
type attachment struct {
	Source     string `json:"source"`
	DeviceName string `json:"deviceName"`
	Mode       string `json:"mode"`
	Type       string `json:"type"`
	AutoDelete bool   `json:"autoDelete"`
}

// attachment is nil if the instance has no zonal disk of that name. A regional one may have it too.
func (i instance) attachment(diskName string) *attachment {
	for _, a := range i.Disks {
		if path.Base(a.Source) == diskName && strings.Contains(a.Source, "/zones/") {
			return &a
		}
	}
	return nil
}

// instance keeps a description only if it has what the caller waits for.
func (p *provider) instance(ctx context.Context, self identity, m volumes.Machine, settled func(instance) bool) (instance, error) {
	at := self.path(cmp.Or(m.Zone, self.Zone), "instances", path.Base(m.ID))
	i, err := p.instances.Get(ctx, at, func() (instance, error) {
		return call[instance](ctx, p, "instance", kit.Request{Operation: "get_instance", Path: stable + at})
	})
	if err == nil && !settled(i) {
		p.instances.Forget(at)
	}
	return i, err
}

// Address is the internal IPv4 address of the first interface, unless the settings choose another.
func (p *provider) Address(ctx context.Context, m volumes.Machine) (netip.Addr, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return netip.Addr{}, err
	}
	i, err := p.instance(ctx, self, m, func(i instance) bool { return p.pick(i).IsValid() })
	if err != nil {
		return netip.Addr{}, err
	}
	if address := p.pick(i); address.IsValid() {
		return address, nil
	}
	return netip.Addr{}, fmt.Errorf("%w: instance %s has none%s; check its interfaces, --private-network (a VPC network's name) and --network-cidr",
		volumes.ErrNoAddress, m.ID, p.settings.NetworkCIDR.Within())
}

func (p *provider) pick(i instance) netip.Addr {
	for _, nic := range i.NetworkInterfaces {
		if network := p.settings.PrivateNetwork; network != "" && path.Base(nic.Network) != path.Base(network) {
			continue
		}
		texts := []string{nic.NetworkIP, nic.IPv6Address}
		for _, config := range nic.IPv6AccessConfigs { // Unlike an external IPv4 address, this one is on the interface.
			texts = append(texts, config.ExternalIPv6)
		}
		for _, text := range texts {
			if address, err := netip.ParseAddr(text); err == nil && p.settings.NetworkCIDR.Allow(address) {
				return address
			}
		}
		if len(p.settings.NetworkCIDR) == 0 {
			break // Which network is used must not depend on which address came first.
		}
	}
	return netip.Addr{}
}
