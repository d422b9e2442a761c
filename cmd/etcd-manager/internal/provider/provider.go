// Package provider is the one place that maps settings to a volume provider.
package provider

import (
	"fmt"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/controller/member"
	"etcd-manager/internal/model"
	"etcd-manager/volumes"
	"etcd-manager/volumes/exoscale"
	"etcd-manager/volumes/external"
	"etcd-manager/volumes/local"
	"etcd-manager/volumes/scaleway"
)

// New makes a cluster's provider, or returns nil if it has none. It checks the
// credentials' form, and does no network I/O. Observe may be nil.
func New(c config.Cluster, observe model.CallObserver) (volumes.Provider, error) {
	switch c.Provider {
	case "":
		return nil, nil
	case config.Scaleway:
		return scaleway.New(scaleway.Options{MetadataURL: c.MetadataURL, PrivateNetwork: c.PrivateNetwork,
			DeviceDir: c.DeviceDir, NetworkCIDR: c.NetworkCIDR, UsePublicIP: c.UsePublicIP, Observe: observe})
	case config.Exoscale:
		return exoscale.New(exoscale.Options{MetadataURL: c.MetadataURL, PrivateNetwork: c.PrivateNetwork,
			DeviceDir: c.DeviceDir, NetworkCIDR: c.NetworkCIDR, UsePublicIP: c.UsePublicIP, Observe: observe})
	case config.External:
		return external.New(external.Options{Root: c.VolumeRoot, Address: c.Address, NetworkCIDR: c.NetworkCIDR})
	case config.Local:
		return local.New(local.Options{Root: c.VolumeRoot, Machine: c.MachineName, Address: c.OwnAddress()})
	}
	return nil, fmt.Errorf("there is no volume provider %q", c.Provider)
}

// ClaimOptions holds all of a claim's options that come from the settings.
func ClaimOptions(c config.Cluster, d config.Daemon) volumes.Options {
	o := volumes.Options{
		Cluster: c.Name, Tags: c.VolumeTags, NameTag: c.NameTag, SlotTag: c.SlotTag, FollowsTags: c.FollowsTags,
		StateDir: d.StateDir, MountRoot: c.MountRoot, Containerized: d.Containerized, FormatUnrecognised: c.FormatUnrecognised,
		Inspect: func(dir string) (model.Contents, error) { return member.Inspect(dir, c.Name) },
	}
	for _, other := range d.Clusters {
		if other.Follows == c.Name {
			o.PartnerTags = other.VolumeTags
			break
		}
	}
	return o
}
