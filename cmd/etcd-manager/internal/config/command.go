package config

import (
	"slices"
	"strings"

	"etcd-manager/internal/text"
)

// StateDirOf reads only where the daemon of a config file keeps its state.
func StateDirOf(file string) (string, error) {
	d, _, err := (&Flags{file: file}).readProcess()
	return Reach(d.StateDir), err
}

// Peek reads a config file for a command, with the paths at which that finds things.
// The file may be incomplete, since the daemon may have flags too; cluster is the name
// for a cluster that has none. Its own env-file is named, and not read.
func Peek(file, cluster string, env []string) (Daemon, error) {
	d, doc, err := (&Flags{file: file}).readProcess()
	if err != nil {
		return d, err
	}
	d.Containerized, d.Env = d.Containerized && exists(HostRoot), env
	if _, named := doc.shared["cluster-name"]; !named && len(doc.clusters) == 0 && cluster != "" {
		doc.clusters = []entry{{keys: layer{"cluster-name": {[]string{cluster}, "--cluster-name"}}}}
	}
	for _, e := range doc.entries() {
		var c Cluster
		if err := c.read(d, nil, e, doc); err != nil {
			return d, err
		}
		d.Clusters = append(d.Clusters, c)
	}
	return d.Seen(Reach), nil
}

// Seen gives the settings with each path as another process sees it.
func (d Daemon) Seen(see func(path string) string) Daemon {
	paths := []*string{&d.StateDir, &d.File, &d.EnvFile}
	d.Clusters = slices.Clone(d.Clusters)
	for i := range d.Clusters {
		c := &d.Clusters[i]
		paths = append(paths, &c.SharedDir, &c.DataDir, &c.SeedsDir, &c.HostsFile, &c.PKIDir, &c.EtcdDir, &c.VolumeRoot, &c.DeviceDir, &c.BackupIdentityFile)
		if _, ok := StoreDir(c.BackupStore); ok {
			paths = append(paths, &c.BackupStore)
		}
	}
	for _, path := range paths {
		if *path != "" {
			*path = see(*path)
		}
	}
	d.Containerized = d.Containerized && exists(HostRoot)
	return d
}

// Locator is the flags by which a command on this node finds one of the daemon's
// clusters. It always names that, since another process may run a second one.
func (d Daemon) Locator(cluster string) text.Locator {
	l := text.Locator{Cluster: cluster, StateDir: d.StateDir}
	if d.Containerized {
		l.StateDir = strings.TrimPrefix(l.StateDir, HostRoot)
	}
	if l.StateDir == DefaultStateDir {
		l.StateDir = ""
	}
	return l
}
