// Package provider is the one place that maps settings to a volume provider.
package provider

import (
	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/controller/member"
	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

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
