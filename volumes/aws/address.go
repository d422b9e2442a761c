package aws

import (
	"cmp"
	"context"
	"encoding/xml"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

type instance struct {
	ID         string `xml:"instanceId"`
	IPv6       string `xml:"ipv6Address"`
	IPv4       string `xml:"privateIpAddress"`
	Interfaces []nic  `xml:"networkInterfaceSet>item"`
}

type nic struct {
	Index int      `xml:"attachment>deviceIndex"`
	IPv6  []string `xml:"ipv6AddressesSet>item>ipv6Address"`
	IPv4  string   `xml:"privateIpAddress"`
}

// Address is the instance's IPv6 address if it has one, and else its private IPv4 one.
// kOps' etcd-manager chooses so, and its members run beside ours during an upgrade.
func (p *provider) Address(ctx context.Context, m volumes.Machine) (netip.Addr, error) {
	return p.addresses.Get(ctx, m.ID, func() (netip.Addr, error) {
		candidates, err := p.candidates(ctx, m.ID)
		if err != nil {
			return netip.Addr{}, err
		}
		for _, text := range candidates {
			if address, err := netip.ParseAddr(text); err == nil && p.opts.NetworkCIDR.Allow(address) {
				return address, nil
			}
		}
		return netip.Addr{}, fmt.Errorf("%w: instance %s has no private address%s; check that it runs, and --network-cidr", volumes.ErrNoAddress, m.ID, p.opts.NetworkCIDR.Within())
	})
}

// candidates are an instance's addresses, the best first.
func (p *provider) candidates(ctx context.Context, id string) ([]string, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	if id != self.machine.ID || len(p.opts.NetworkCIDR) > 0 {
		i, err := describeInstance(ctx, self.ec2, id)
		return i.addresses(), err
	}
	// A failure must not pass for having no IPv6 address, or the peers would look elsewhere.
	own, err := p.readMetadata(ctx, "ipv6")
	if err == nil && own == "" {
		own, err = p.readMetadata(ctx, "local-ipv4")
	}
	return strings.Fields(own), err
}

// addresses begin with the one that the instance itself reads from its metadata.
func (i instance) addresses() []string {
	nics := slices.SortedFunc(slices.Values(i.Interfaces), func(a, b nic) int { return cmp.Compare(a.Index, b.Index) })
	all := []string{i.IPv6}
	if len(nics) > 0 {
		all = append(all, nics[0].IPv6...)
	}
	all = append(all, i.IPv4)
	for _, n := range nics {
		all = append(append(all, n.IPv4), n.IPv6...)
	}
	return all
}

// describeInstance asks for one alone, since one unknown ID, or one zone's outage, fails a whole request.
func describeInstance(ctx context.Context, c *ec2, id string) (instance, error) {
	reply, err := call[struct {
		XMLName   xml.Name   `xml:"DescribeInstancesResponse"`
		Instances []instance `xml:"reservationSet>item>instancesSet>item"`
	}](ctx, c, "DescribeInstances", url.Values{"InstanceId.1": {id}})
	if err != nil {
		return instance{}, err
	}
	if at := slices.IndexFunc(reply.Instances, func(i instance) bool { return i.ID == id }); at >= 0 {
		return reply.Instances[at], nil
	}
	return instance{}, fmt.Errorf("EC2 DescribeInstances: %w: it lacks instance %.40q", kit.ErrBadReply, id)
}
