package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/store/stores"
	"etcd-manager/volumes/providers"
)

const (
	defaultSeedsDir = "/etc/kubernetes/etcd-manager/seeds"
	defaultDisksDir = "/mnt/disks"
)

// complete fills in what follows from other settings.
func (c *Cluster) complete(d Daemon) {
	if c.Provider != "" {
		c.DataDir = ""
	}
	c.DeviceDir = d.OnHost(c.DeviceDir) // A container's own /dev has no links, and no later disks.
	if c.Provider.Has(providers.MountedDisks) {
		c.VolumeRoot = d.OnHost(cmp.Or(c.VolumeRoot, defaultDisksDir))
		if c.SeedsDir == "" && c.Static == nil {
			c.SeedsDir = d.OnHost(defaultSeedsDir)
		}
	}
	served := slices.Concat(c.ClientTemplates, c.PeerTemplates)
	if !slices.ContainsFunc(served, func(t URLTemplate) bool { return t.TLS }) {
		c.EtcdInsecure = true
	}
	if c.EtcdInsecure {
		for _, list := range [][]URLTemplate{c.ClientTemplates, c.PeerTemplates, c.QuarantineTemplates, c.MetricsTemplates} {
			for i := range list {
				list[i].TLS = false
			}
		}
	}
	if c.DNSSuffix == "" && !slices.ContainsFunc(served, func(t URLTemplate) bool { return strings.Contains(t.Host, namePlaceholder) }) {
		c.HostsFile = ""
	}
}

func (c *Cluster) validate() error {
	switch {
	case c.Name == "":
		return errors.New("--cluster-name is missing: name the etcd cluster, like etcd or etcd-events, or give --config")
	case c.BackupStore == "":
		return errors.New("--backup-store is missing: give this cluster a directory or URL of its own, like s3://bucket/" + c.Name)
	case c.InitialSpec.MemberCount == 0 && !c.InitialSpec.EtcdVersion.IsZero() && !c.Kubeadm():
		return errors.New("--etcd-version is half of a first spec: add --member-count")
	case c.Static != nil && c.InitialSpec.MemberCount != 0:
		return errors.New("--static-config already sets the spec: remove --member-count and --etcd-version")
	case mixesSchemes(c.ClientTemplates):
		return errors.New("--client-urls mixes http and https, which leaves etcd open: use one scheme")
	case mixesSchemes(c.PeerTemplates):
		return errors.New("--peer-urls mixes http and https, which leaves etcd open: use one scheme")
	}
	return cmp.Or(c.validateKubeadm(), c.validateIncludes(), c.validateVolumes())
}

func mixesSchemes(list []URLTemplate) bool {
	return slices.ContainsFunc(list, func(t URLTemplate) bool { return t.TLS != list[0].TLS })
}

func (c *Cluster) validateVolumes() error {
	switch {
	case c.Provider == "" && (len(c.VolumeTags)+len(c.FollowsTags) > 0 || c.NameTag != "" || c.SlotTag != ""):
		return errors.New("volume tags are given, but --volume-provider is missing: add it, or remove the tags")
	case c.Provider == "" && c.DataDir == "":
		return errors.New("the member has no place for its data: set --data-dir, or --volume-provider and --volume-tag")
	case c.Provider == "":
		return nil
	case len(c.VolumeTags) == 0:
		return errors.New("--volume-tag is missing, so any volume would match: give the tags of this cluster's volumes")
	case c.Provider.Has(providers.MountedDisks) && len(c.VolumeTags) > 1:
		return fmt.Errorf("the %s provider takes one --volume-tag: give the start of the volumes' folder names", c.Provider)
	case c.Provider.Has(providers.Folders) && c.VolumeRoot == "":
		return fmt.Errorf("--volume-root is missing: give the folder that holds the %s provider's volumes", c.Provider)
	case len(c.FollowsTags) > 0 && subset(c.FollowsTags, c.VolumeTags):
		return errors.New("--volume-follows-tag matches this cluster's own volumes: give the tags of the main cluster's")
	case c.UsePublicIP && c.PrivateNetwork != "":
		return errors.New("--use-public-ip and --private-network exclude each other: remove one")
	}
	return nil
}

// pairSlots lets the first cluster of each provider choose a volume, and the others take
// that volume's partners. External volumes are placed by someone else, so none is chosen.
func pairSlots(clusters []Cluster) {
	for i := range clusters {
		c := &clusters[i]
		first := slices.IndexFunc(clusters, func(o Cluster) bool { return o.Provider == c.Provider })
		if c.Provider == "" || c.Provider.Has(providers.MountedDisks) || first == i {
			continue
		}
		leader := clusters[first]
		if len(c.FollowsTags) == 0 {
			c.FollowsTags = leader.VolumeTags
		}
		if subset(c.FollowsTags, leader.VolumeTags) {
			c.Follows = leader.Name
		}
	}
}

// checkCollisions refuses clusters that would share a name, a store, a directory,
// volumes or a port.
func checkCollisions(clusters []Cluster, metricsPort int) error {
	var taken []listener
	if metricsPort != 0 {
		taken = append(taken, listener{flag: "--etcd-manager-metrics-port", port: uint16(metricsPort)})
	}
	for i, c := range clusters {
		for _, earlier := range clusters[:i] {
			if err := collision(earlier, c); err != nil {
				return err
			}
		}
		for _, l := range c.listeners() {
			if j := slices.IndexFunc(taken, l.collides); j >= 0 {
				return fmt.Errorf("%s and %s both use port %d: give each a port of its own", taken[j].flag, l.flag, l.port)
			}
			taken = append(taken, l)
		}
	}
	return nil
}

func collision(a, b Cluster) error {
	both := fmt.Sprintf("clusters %s and %s", a.Name, b.Name)
	switch {
	case a.Name == b.Name:
		return fmt.Errorf("two clusters have the --cluster-name %s: name each in its own entry of the config file", a.Name)
	case overlap(storePath(a.BackupStore), storePath(b.BackupStore)):
		return fmt.Errorf("%s share a --backup-store, or one lies inside the other: give each a folder of its own", both)
	case a.DataDir != "" && b.DataDir != "" && overlap(a.DataDir, b.DataDir):
		return fmt.Errorf("%s share a --data-dir, or one lies inside the other: give each a directory of its own", both)
	case a.Provider != "" && a.Provider == b.Provider && a.VolumeRoot == b.VolumeRoot &&
		(subset(a.selectingTags(), b.selectingTags()) || subset(b.selectingTags(), a.selectingTags())):
		return fmt.Errorf("%s would match the same volumes: give each a --volume-tag that the other lacks", both)
	}
	return nil
}

// selectingTags are those by which a cluster tells its volumes from another's.
func (c Cluster) selectingTags() []string {
	if c.Provider.Kind().BareNameTagSelects && c.NameTag != "" && !strings.ContainsAny(c.NameTag, ":=") {
		return append(slices.Clone(c.VolumeTags), c.NameTag)
	}
	return c.VolumeTags
}

// listener is a port that a flag asks for. An invalid address is not known yet.
type listener struct {
	flag    string
	address netip.Addr
	port    uint16
}

func (l listener) collides(o listener) bool {
	wide := func(a netip.Addr) bool { return !a.IsValid() || a.IsUnspecified() }
	return l.port == o.port && (l.address == o.address || wide(l.address) || wide(o.address))
}

func (c *Cluster) listeners() []listener {
	list := []listener{{"--grpc-port of " + c.Name, c.Address, c.Port}}
	add := func(flag string, address netip.Addr, port uint16) {
		if l := (listener{flag + " of " + c.Name, address, port}); !slices.Contains(list, l) {
			list = append(list, l)
		}
	}
	for _, t := range c.ClientTemplates {
		add("--client-urls", c.clientAddress(t), t.Port)
	}
	for _, t := range c.PeerTemplates {
		add("--peer-urls", c.EtcdAddress, t.Port)
	}
	for _, t := range c.MetricsTemplates {
		add("--listen-metrics-urls", c.metricsAddress(t, c.Address), t.Port)
	}
	return list
}

// storePath spells a store so that two names of one place compare equal. The schemes
// of one kind are names for the one endpoint of the environment.
func storePath(store string) string {
	if dir, ok := StoreDir(store); ok {
		return dir
	}
	scheme, rest, _ := strings.Cut(store, "://")
	return stores.KindOf(scheme) + ":" + filepath.Clean("/"+rest)
}

func overlap(a, b string) bool { return within(a, b) || within(b, a) }

func within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

func subset(part, whole []string) bool {
	return !slices.ContainsFunc(part, func(s string) bool { return !slices.Contains(whole, s) })
}
