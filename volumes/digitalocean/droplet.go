package digitalocean

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

type metadata struct {
	ID               int64 `json:"droplet_id"`
	Hostname, Region string
	Tags             []string
	// Interfaces are by type: public or private.
	Interfaces map[string][]struct{ IPv4, IPv6 network }
}

type network struct {
	Address string `json:"ip_address"`
	Type    string
}

type droplet struct {
	ID       int64
	Tags     []string
	Networks struct{ V4, V6 []network }
}

func (p *provider) readMetadata(ctx context.Context) (metadata, error) {
	return p.metadata.Get(ctx, "", func() (metadata, error) {
		m, err := kit.JSON[metadata](ctx, p.service, kit.Request{Operation: "metadata", Path: "/metadata/v1.json"})
		switch {
		case err != nil:
			return m, fmt.Errorf("reading DigitalOcean's metadata: %w; is this machine a Droplet?", err)
		case m.ID == 0 || m.Region == "":
			return m, errors.New("the metadata service names no Droplet: check --metadata-url")
		}
		return m, nil
	})
}

// Self identifies this Droplet.
func (p *provider) Self(ctx context.Context) (volumes.Machine, error) {
	return p.self.Get(ctx, "", func() (volumes.Machine, error) {
		m, err := p.readMetadata(ctx)
		if err != nil {
			return volumes.Machine{}, err
		}
		return volumes.Machine{ID: strconv.FormatInt(m.ID, 10), Name: m.Hostname, Zone: m.Region}, nil
	})
}

func (p *provider) readDroplet(ctx context.Context, id string) (droplet, error) {
	reply, err := kit.JSON[struct{ Droplet droplet }](ctx, p.api, kit.Request{Operation: "get_droplet", Path: "/droplets/" + url.PathEscape(id)})
	if err == nil && strconv.FormatInt(reply.Droplet.ID, 10) != id {
		err = badReply("get_droplet", "it is not Droplet "+id)
	}
	return reply.Droplet, err
}

// ownDroplet fails for another team's token, to which all of our volumes look deleted.
func (p *provider) ownDroplet(ctx context.Context) (droplet, error) {
	self, err := p.Self(ctx)
	if err != nil {
		return droplet{}, err
	}
	d, err := p.droplets.Get(ctx, "", func() (droplet, error) { return p.readDroplet(ctx, self.ID) })
	if kit.Refused(err).Status == http.StatusNotFound {
		err = fmt.Errorf("the token in %s cannot see this Droplet, %s: use a token of the team that owns it", tokenVariable, self.ID)
	}
	return d, err
}

// Address is the Droplet's private IPv4 address, unless the settings ask for another.
func (p *provider) Address(ctx context.Context, m volumes.Machine) (netip.Addr, error) {
	kind, fix := "private", "put it in a VPC, or change --network-cidr"
	if p.settings.UsePublicIP {
		kind, fix = "public", "drop --use-public-ip, or change --network-cidr"
	}
	return p.addresses.Get(ctx, m.ID, func() (netip.Addr, error) {
		networks, err := p.networks(ctx, m.ID)
		if err != nil {
			return netip.Addr{}, err
		}
		for _, n := range networks {
			if address, err := netip.ParseAddr(n.Address); err == nil && n.Type == kind && p.settings.NetworkCIDR.Allow(address) {
				return address, nil
			}
		}
		return netip.Addr{}, fmt.Errorf("%w: Droplet %s has no %s address%s; %s", volumes.ErrNoAddress, m.ID, kind, p.settings.NetworkCIDR.Within(), fix)
	})
}

// networks lists a Droplet's addresses, IPv4 first. Our own need no API.
func (p *provider) networks(ctx context.Context, id string) ([]network, error) {
	self, err := p.Self(ctx)
	if err != nil {
		return nil, err
	}
	if id != self.ID {
		d, err := p.readDroplet(ctx, id)
		return slices.Concat(d.Networks.V4, d.Networks.V6), err
	}
	m, err := p.readMetadata(ctx)
	var v4, v6 []network
	for kind, interfaces := range m.Interfaces {
		for _, i := range interfaces {
			v4, v6 = append(v4, network{i.IPv4.Address, kind}), append(v6, network{i.IPv6.Address, kind})
		}
	}
	return append(v4, v6...), err
}
