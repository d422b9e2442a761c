// Package providers is the one table of volume providers. The settings, doctor,
// the help and the flags' reference all read it, so a new cloud needs only a row.
package providers

import (
	"context"

	"etcd-manager/internal/model"
	"etcd-manager/internal/openstackauth"
	"etcd-manager/volumes"
	"etcd-manager/volumes/aws"
	"etcd-manager/volumes/azure"
	"etcd-manager/volumes/digitalocean"
	"etcd-manager/volumes/exoscale"
	"etcd-manager/volumes/external"
	"etcd-manager/volumes/gce"
	"etcd-manager/volumes/hetzner"
	"etcd-manager/volumes/linode"
	"etcd-manager/volumes/local"
	"etcd-manager/volumes/openstack"
	"etcd-manager/volumes/scaleway"
)

// Name is a value of --volume-provider. Empty means none: --data-dir is used.
type Name string

// Storage is what a provider's volumes are.
type Storage int

// The kinds of storage. The zero value is that of no provider.
const (
	// CloudDisks are block devices, which the daemon attaches, formats and mounts.
	CloudDisks Storage = iota + 1
	// MountedDisks are placed and mounted by something else, under --volume-root on
	// the host. There is no race for them, and those of other machines cannot be seen.
	MountedDisks
	// Folders are kept in --volume-root, and shared by the daemons that see it.
	Folders
)

// Kind is a row of the table.
type Kind struct {
	Name    Name
	Storage Storage
	// New checks the form of the settings, and does no network I/O.
	New func(volumes.Settings) (volumes.Provider, error)
	// NewPools is nil unless the pool commands work on this cloud.
	NewPools  func(context.Context, volumes.Settings) (volumes.Pools, error)
	Variables model.Variables
	// BareNameTagSelects means that a name tag with no value selects the whole cluster's volumes.
	BareNameTagSelects bool
	// AccessFix is what doctor advises when the volumes cannot be listed.
	AccessFix string
}

// All returns the table, in the order in which the help names the providers.
func All() []Kind {
	const readableRoot = "make --volume-root a folder that this user can read"
	return []Kind{
		{
			Name: "aws", Storage: CloudDisks, New: aws.New,
			Variables: model.Variables{Prefixes: []string{"AWS_"}, Keys: []string{"AWS_ACCESS_KEY_ID", "AWS_PROFILE"}},
			AccessFix: "give this instance an IAM role (or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY) that allows ec2:DescribeVolumes, ec2:DescribeInstances and ec2:AttachVolume, and let it reach the EC2 API",
		},
		{
			Name: "azure", Storage: CloudDisks, New: azure.New,
			Variables: model.Variables{Prefixes: []string{"AZURE_", "IDENTITY_ENDPOINT", "IDENTITY_HEADER"}, Keys: []string{"AZURE_CLIENT_ID"}},
			AccessFix: "give this machine a managed identity with the role Contributor on its resource group, and let it reach the API",
		},
		{
			Name: "do", Storage: CloudDisks, New: digitalocean.New, BareNameTagSelects: true,
			Variables: model.Variables{Prefixes: []string{"DIGITALOCEAN_"}, Keys: []string{"DIGITALOCEAN_ACCESS_TOKEN"}},
			AccessFix: "set DIGITALOCEAN_ACCESS_TOKEN (or --env-file) to a token that may read volumes, Droplets and tags and attach volumes, and let this machine reach the API",
		},
		{
			Name: "exoscale", Storage: CloudDisks, New: exoscale.New, NewPools: exoscale.NewPools,
			Variables: model.Variables{Prefixes: []string{"EXOSCALE_"}, Keys: []string{"EXOSCALE_API_KEY"}},
			AccessFix: "set EXOSCALE_API_KEY and EXOSCALE_API_SECRET (or --env-file) to a key whose role may read instances and networks and attach block storage, and let this machine reach the API",
		},
		{
			Name: "gce", Storage: CloudDisks, New: gce.New,
			Variables: model.Variables{Prefixes: []string{"GOOGLE_", "GCE_METADATA_", "CLOUDSDK_"}, Keys: []string{"GOOGLE_APPLICATION_CREDENTIALS"}},
			AccessFix: "give this instance the access scope cloud-platform and a service account with compute.disks.list and compute.instances.get, and let it reach the API",
		},
		{
			Name: "hetzner", Storage: CloudDisks, New: hetzner.New,
			Variables: model.Variables{Prefixes: []string{"HCLOUD_"}, Keys: []string{"HCLOUD_TOKEN"}},
			AccessFix: "set HCLOUD_TOKEN (or --env-file) to a Read & Write token of this server's project, and let this machine reach the API",
		},
		{
			Name: "linode", Storage: CloudDisks, New: linode.New,
			Variables: model.Variables{Prefixes: []string{"LINODE_"}, Keys: []string{"LINODE_TOKEN"}},
			AccessFix: "set LINODE_TOKEN (or --env-file) to a token with the scopes volumes:read_write and linodes:read_write, and let this machine reach the API",
		},
		{
			Name: "openstack", Storage: CloudDisks, New: openstack.New, Variables: openstackauth.Variables(),
			AccessFix: "put credentials with the role member in this server's project in cloud.config or the OS_ variables, and let this machine reach Keystone, Nova and Cinder",
		},
		{
			Name: "scaleway", Storage: CloudDisks, New: scaleway.New,
			Variables: model.Variables{Prefixes: []string{"SCW_"}, Keys: []string{"SCW_SECRET_KEY", "SCW_PROFILE"}},
			AccessFix: "set SCW_ACCESS_KEY and SCW_SECRET_KEY (or --env-file) to a key with InstancesFullAccess, BlockStorageFullAccess and IPAMReadOnly, and let this machine reach the API",
		},
		{Name: "external", Storage: MountedDisks, New: external.New, AccessFix: readableRoot},
		{Name: "local", Storage: Folders, New: local.New, AccessFix: readableRoot},
	}
}

// Names lists the providers of which keep is true, or all if it is nil.
func Names(keep func(Kind) bool) (names []string) {
	for _, k := range All() {
		if keep == nil || keep(k) {
			names = append(names, string(k.Name))
		}
	}
	return names
}

// Kind returns the provider's row, or the zero Kind if there is none.
func (n Name) Kind() Kind {
	for _, k := range All() {
		if k.Name == n {
			return k
		}
	}
	return Kind{}
}

// Has reports whether the provider's volumes are of this kind.
func (n Name) Has(s Storage) bool { return n.Kind().Storage == s }
