// Package external is the volume provider for disks that something else mounts,
// at <root>/<name>/mnt. It sees this machine only: peers come from elsewhere.
package external

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

const machineID = "this-machine"

// provider finds volumes by the start of their names.
type provider struct{ opts volumes.Settings }

// New reads and writes nothing. Without an address, the provider finds one on the
// network interfaces.
func New(o volumes.Settings) (volumes.Provider, error) { return &provider{opts: o}, nil }

// Self identifies this machine.
func (p *provider) Self(context.Context) (volumes.Machine, error) {
	name, _ := os.Hostname() // The name is optional.
	return volumes.Machine{ID: machineID, Name: name}, nil
}

// List returns the volumes whose names start with the one tag.
func (p *provider) List(_ context.Context, tags []string) ([]volumes.Volume, error) {
	if len(tags) != 1 || tags[0] == "" {
		return nil, fmt.Errorf("the external provider takes exactly one --volume-tag, the start of a folder's name in %s", p.opts.Root)
	}
	entries, errs := os.ReadDir(p.opts.Root)
	var all []volumes.Volume
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), tags[0]) || e.Type().IsRegular() {
			continue
		}
		v := volume(e.Name())
		if _, err := p.Device(v); err == nil {
			all = append(all, v)
		} else if !errors.Is(err, volumes.ErrNoDevice) {
			errs = errors.Join(errs, err)
		}
	}
	return all, errs
}

// volume gives a folder every start of its name as a tag.
func volume(name string) volumes.Volume {
	v := volumes.Volume{ID: name, Name: name, Member: model.Name(name), MountName: name, State: volumes.Attached, Holder: machineID}
	for i := range len(name) {
		v.Tags = append(v.Tags, name[:i+1])
	}
	return v
}

// VolumeID is the member's name, which is also its folder's.
func (p *provider) VolumeID(member model.Name) string { return string(member) }

// Read never reports a deletion: a volume that is not here may be elsewhere.
func (p *provider) Read(_ context.Context, id string) (volumes.Volume, error) {
	if err := model.Name(id).Validate(); err != nil {
		return volumes.Volume{}, err
	}
	v := volume(id)
	if _, err := p.Device(v); err != nil {
		return volumes.Volume{}, fmt.Errorf("the external provider sees only this machine's volumes: %w", err)
	}
	return v, nil
}

// Attach has nothing to do for a volume that is here, and fails for any other.
func (p *provider) Attach(_ context.Context, v volumes.Volume) error {
	_, err := p.Device(v)
	return err
}

// Device is the volume's folder.
func (p *provider) Device(v volumes.Volume) (volumes.Device, error) {
	dir := filepath.Join(p.opts.Root, v.ID, "mnt")
	switch info, err := os.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir():
		return volumes.Device{}, fmt.Errorf("%w: there is no folder %s", volumes.ErrNoDevice, dir)
	case err != nil:
		return volumes.Device{}, err
	}
	return volumes.Device{Path: dir, Folder: true}, nil
}

// Address knows this machine only.
func (p *provider) Address(_ context.Context, m volumes.Machine) (netip.Addr, error) {
	if m.ID != machineID {
		return netip.Addr{}, fmt.Errorf("the external provider does not know machine %q", m.ID)
	}
	if p.opts.Address.IsValid() {
		return p.opts.Address, nil
	}
	found, err := interfaceAddresses()
	if err != nil {
		return netip.Addr{}, fmt.Errorf("reading the network interfaces: %w", err)
	}
	return pick(found, p.opts.NetworkCIDR)
}

type interfaceAddress struct {
	name    string
	address netip.Addr
}

func interfaceAddresses() ([]interfaceAddress, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var found []interfaceAddress
	for _, i := range interfaces {
		// An interface may vanish meanwhile, as those of pods do.
		addresses, _ := i.Addrs()
		for _, a := range addresses {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil && i.Flags&net.FlagUp != 0 {
				found = append(found, interfaceAddress{i.Name, prefix.Addr()})
			}
		}
	}
	return found, nil
}

// pick takes the first suitable IPv4 address, or else the first IPv6 one.
func pick(found []interfaceAddress, networks volumes.Networks) (netip.Addr, error) {
	var v6 netip.Addr
	for _, f := range found {
		suitable := f.address.IsGlobalUnicast() && !forContainers(f.name)
		if len(networks) > 0 {
			suitable = networks.Allow(f.address)
		}
		if suitable && f.address.Is4() {
			return f.address, nil
		}
		if suitable && !v6.IsValid() {
			v6 = f.address
		}
	}
	if !v6.IsValid() {
		return v6, fmt.Errorf("%w on this machine's interfaces: set --address, or a --network-cidr that holds one", volumes.ErrNoAddress)
	}
	return v6, nil
}

func forContainers(name string) bool {
	return slices.ContainsFunc([]string{"docker", "cni", "cilium", "cali", "flannel", "kube-", "lxc", "nodelocaldns", "tunl", "virbr", "br-"},
		func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
