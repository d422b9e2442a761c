package config

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
)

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
		(subset(a.VolumeTags, b.VolumeTags) || subset(b.VolumeTags, a.VolumeTags)):
		return fmt.Errorf("%s would match the same volumes: give each a --volume-tag that the other lacks", both)
	}
	return nil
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

// storePath spells a store so that two names of one place compare equal. Every
// scheme but file is a name for S3 at the one endpoint of the environment.
func storePath(store string) string {
	if dir, ok := StoreDir(store); ok {
		return dir
	}
	_, rest, _ := strings.Cut(store, "://")
	return "s3:" + filepath.Clean("/"+rest)
}

func overlap(a, b string) bool { return within(a, b) || within(b, a) }

func within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

func subset(part, whole []string) bool {
	return !slices.ContainsFunc(part, func(s string) bool { return !slices.Contains(whole, s) })
}
