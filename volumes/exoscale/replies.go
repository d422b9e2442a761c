package exoscale

import (
	"fmt"
	"net"

	v2 "github.com/exoscale/egoscale/v2"
	"github.com/exoscale/egoscale/v2/oapi"

	"etcd-manager/volumes/internal/kit"
)

// v2's wrappers panic without fields that we never use, and that the API leaves out of
// what is being made or deleted. These read its generated types, and fill only what we use.

func lacks(field string) error { return fmt.Errorf("%w: it lacks %s", kit.ErrBadReply, field) }

func readInstance(id string, raw oapi.Instance) (*v2.Instance, error) {
	if value(raw.Id) != id {
		return nil, lacks("the instance's ID")
	}
	i := &v2.Instance{
		ID: raw.Id, Name: raw.Name, State: (*string)(raw.State),
		PublicIPAddress: parseIP(raw.PublicIp), IPv6Address: parseIP(raw.Ipv6Address),
	}
	if value(i.State) == "destroyed" {
		return i, nil
	}
	var networks []string
	for _, network := range value(raw.PrivateNetworks) {
		if value(network.Id) == "" {
			return nil, lacks("the ID of a private network")
		}
		networks = append(networks, *network.Id)
	}
	manager, err := readManager(raw.Manager)
	if err != nil {
		return nil, err
	}
	i.PrivateNetworkIDs, i.Manager = &networks, &manager
	return i, nil
}

// readManager gives the zero value for what nothing manages.
func readManager(raw *oapi.Manager) (v2.InstanceManager, error) {
	m := v2.InstanceManager{ID: value(value(raw).Id), Type: string(value(value(raw).Type))}
	if raw != nil && (m.ID == "" || m.Type == "") {
		return m, lacks("the manager's ID or type")
	}
	return m, nil
}

func readNetwork(id string, raw oapi.PrivateNetwork) (*v2.PrivateNetwork, error) {
	if value(raw.Id) != id {
		return nil, lacks("the network's ID")
	}
	n := &v2.PrivateNetwork{ID: raw.Id, Name: raw.Name, StartIP: parseIP(raw.StartIp)}
	for _, l := range value(raw.Leases) {
		n.Leases = append(n.Leases, &v2.PrivateNetworkLease{InstanceID: l.InstanceId, IPAddress: parseIP(l.Ip)})
	}
	return n, nil
}

func readPool(raw oapi.InstancePool) (*v2.InstancePool, error) {
	if raw.Size == nil {
		return nil, lacks("the pool's size")
	}
	var instances []string
	for _, instance := range value(raw.Instances) {
		if value(instance.Id) == "" {
			return nil, lacks("the ID of an instance")
		}
		instances = append(instances, *instance.Id)
	}
	manager, err := readManager(raw.Manager)
	if err != nil {
		return nil, err
	}
	return &v2.InstancePool{
		Name: raw.Name, State: (*string)(raw.State), Size: raw.Size,
		InstanceIDs: &instances, Manager: (*v2.InstancePoolManager)(&manager),
	}, nil
}

func parseIP(text *string) *net.IP {
	if text == nil {
		return nil
	}
	return new(net.ParseIP(*text))
}
