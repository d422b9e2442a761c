// Package config turns flags, a YAML file and the environment into the checked
// settings of a daemon. It writes nothing.
package config

import (
	"cmp"
	"net/netip"
	"time"

	"etcd-manager/internal/hook"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	"etcd-manager/volumes"
	"etcd-manager/volumes/providers"
)

// Where things are unless the operator says otherwise.
const (
	DefaultFile     = "/etc/etcd-manager/config.yaml"
	DefaultStateDir = "/var/lib/etcd-manager"
	// HostRoot is where a container sees the host's root directory.
	HostRoot = "/rootfs"
)

// Daemon is everything that one process runs.
type Daemon struct {
	Clusters    []Cluster
	MetricsPort int
	// StateDir is already under HostRoot if Containerized.
	StateDir      string
	Containerized bool
	// Env is the process's environment plus --env-file, each name once. It holds
	// secrets, so it is never encoded.
	Env []string `json:"-"`
	// File and EnvFile are --config and --env-file, and HasFlags is true if the command
	// line has any setting.
	File, EnvFile string
	HasFlags      bool
	// IdleVariables says of each ETCD_MANAGER_ variable that has no effect why that is.
	IdleVariables []string

	JSONLogs  bool
	Verbosity int
}

// Only returns the settings with one cluster.
func (d Daemon) Only(c Cluster) Daemon {
	d.Clusters = []Cluster{c}
	return d
}

// Cluster is this node's part in one etcd cluster. Its paths are absolute.
type Cluster struct {
	Name string
	// BackupStore is the store that is used. GivenStore is --backup-store as it was
	// written, which differs in a container and with --static-config.
	BackupStore, GivenStore string
	// SharedDir is the directory in which BackupStore is this cluster's folder, if any.
	SharedDir string
	// Moves are the container's paths for which the host's are used.
	Moves       []Move
	DataDir     string     // Empty with a provider.
	Address     netip.Addr // Invalid if not given.
	EtcdAddress netip.Addr
	Port        uint16   // The managers'.
	Join        []string // Each is host:port.
	SeedsDir    string
	DNSSuffix   string // Empty, or with a leading dot.
	// HostsFile is empty with real DNS, and when no names are in use.
	HostsFile string
	PKIDir    string
	EtcdDir   string
	Insecure  bool
	// EtcdInsecure is also set when every client and peer URL is plain HTTP.
	EtcdInsecure bool

	Provider    providers.Name
	VolumeTags  []string
	NameTag     string
	SlotTag     string
	FollowsTags []string
	// Follows names the cluster of this process whose slot this one takes.
	Follows            string
	VolumeRoot         string // The external provider's is already under HostRoot if containerized.
	MountRoot          string // Empty means kOps' rule.
	DeviceDir          string // Already under HostRoot if containerized.
	MachineName        string // The local provider's.
	FormatUnrecognised bool
	UsePublicIP        bool
	PrivateNetwork     string
	MetadataURL        string
	CloudAPIURL        string
	NetworkCIDR        []netip.Prefix

	PollInterval       time.Duration
	BackupInterval     time.Duration
	ChangeLogInterval  time.Duration // Zero turns the log off.
	ChangeLogRetention time.Duration
	HourlyRetention    time.Duration
	DailyRetention     time.Duration
	VerifyInterval     time.Duration // Zero turns drills off.
	CertDuration       time.Duration
	CertMinTimeLeft    time.Duration // Zero means half of CertDuration.
	ReplaceAfter       time.Duration
	SetAsideRetention  time.Duration

	Copies             Copies
	BackupRecipients   []string
	BackupIdentityFile string
	BackupUnencrypted  bool
	BackupIncludes     []string // As the host has them.
	AutoRecover        bool

	// The hooks are secrets, so they are never encoded.
	HeartbeatURL, NotifyURL hook.URL `json:"-"`

	InitialSpec model.Spec // Zero if absent.
	Static      *Static

	// KubeadmMember is empty unless DataDir and PKIDir are kubeadm's.
	KubeadmMember         model.Name
	ListenClientTemplates []URLTemplate
	CertHosts, EtcdEnv    []string

	PeerTemplates, ClientTemplates, QuarantineTemplates, MetricsTemplates []URLTemplate
}

// OwnAddress is the node's address where no provider supplies one.
func (c Cluster) OwnAddress() netip.Addr { return cmp.Or(c.Address, loopback()) }

// OpenStore opens the cluster's store, with keys from env or the metadata service.
func (c Cluster) OpenStore(env model.Env) (store.Store, error) {
	return stores.Open(c.BackupStore, c.storeEnv(env))
}

// ProviderSettings are what a cluster's volume provider is made from.
func (d Daemon) ProviderSettings(c Cluster) volumes.Settings {
	return volumes.Settings{
		Env: d.Env, MetadataURL: c.MetadataURL, APIURL: c.CloudAPIURL, Cluster: c.Name, Tags: c.VolumeTags, NameTag: c.NameTag,
		PrivateNetwork: c.PrivateNetwork, NetworkCIDR: c.NetworkCIDR, UsePublicIP: c.UsePublicIP,
		DeviceDir: c.DeviceDir, Root: c.VolumeRoot, Machine: c.MachineName, Address: c.Address,
	}
}

// Static is --static-config: a spec and a member list that replace the store's.
type Static struct {
	Spec  model.Spec
	Nodes []StaticNode
}

// StaticNode is one member of a static configuration.
type StaticNode struct {
	ID    string
	Hosts []string // Names or addresses.
}
