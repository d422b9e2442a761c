package hetzner

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

type server struct {
	Name     string
	Location location
	Private  []struct {
		IP      string
		Network int64
	} `json:"private_net"`
	Public struct{ IPv4, IPv6 struct{ IP string } } `json:"public_net"`
}

func (p *provider) server(ctx context.Context, id string) (server, error) {
	return p.servers.Get(ctx, id, func() (server, error) {
		type reply struct{ Server server }
		got, err := call(ctx, p.api, kit.Request{Operation: "get_server", Path: "/servers/" + url.PathEscape(id)}, func(r reply) bool { return r.Server.Location.Name != "" })
		return got.Server, err
	})
}

// Address is the one on the server's first private network, unless the settings choose another.
func (p *provider) Address(ctx context.Context, m volumes.Machine) (netip.Addr, error) {
	s, err := p.server(ctx, m.ID)
	if err != nil {
		return netip.Addr{}, err
	}
	kind, fix, candidates := "private", "attach it to a network with `hcloud server attach-to-network`, or check --private-network and --network-cidr", p.private(s)
	if p.settings.UsePublicIP {
		kind, fix, candidates = "public", "assign it a primary IP, or check --use-public-ip and --network-cidr", public(s)
	}
	for _, address := range candidates {
		if p.settings.NetworkCIDR.Allow(address) {
			return address, nil
		}
	}
	p.servers.Forget(m.ID) // A new server joins its network a moment after it starts.
	return netip.Addr{}, fmt.Errorf("%w: server %s has no %s address%s; %s", volumes.ErrNoAddress, m.ID, kind, p.settings.NetworkCIDR.Within(), fix)
}

func (p *provider) private(s server) (all []netip.Addr) {
	for _, n := range s.Private {
		if address, err := netip.ParseAddr(n.IP); err == nil && (p.settings.PrivateNetwork == "" || p.settings.PrivateNetwork == formatID(n.Network)) {
			all = append(all, address)
		}
	}
	return all
}

func public(s server) (all []netip.Addr) {
	if address, err := netip.ParseAddr(s.Public.IPv4.IP); err == nil {
		all = append(all, address)
	}
	// A server has a whole /64, and Hetzner's images set up its first address.
	if network, err := netip.ParsePrefix(s.Public.IPv6.IP); err == nil {
		all = append(all, network.Masked().Addr().Next())
	}
	return all
}
