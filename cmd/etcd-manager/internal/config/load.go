package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/text"
)

// given is a setting as somebody wrote it.
type given struct {
	values []string
	origin string // Names the flag, key or variable in an error.
}

// layer is one source of settings, by name.
type layer map[string]given

// Load checks everything, and then exports the variables of --env-file.
func (f *Flags) Load() (Daemon, error) {
	d, err := f.load(os.Environ())
	if err != nil {
		return Daemon{}, err
	}
	return d, Export(d.Env)
}

func (f *Flags) load(environ []string) (Daemon, error) {
	d, doc, err := f.readProcess(environ)
	if err != nil {
		return d, err
	}
	env, err := WithEnvFile(environ, d.EnvFile)
	if err != nil {
		return d, err
	}
	// The file may set any of the process's settings but its own name.
	named := layer{"env-file": {[]string{d.EnvFile}, "--env-file"}}
	if err := d.read(named, f.line, doc.shared, variables(env)); err != nil {
		return d, err
	}
	d.Env, d.IdleVariables = env, idleVariables(env, f.line, doc.shared)
	d.Clusters, err = resolveClusters(d, f.line, doc)
	return d, err
}

func (f *Flags) readProcess(env []string) (d Daemon, doc document, err error) {
	if f.file != "" {
		if doc, err = readDocument(f.file); err != nil {
			return d, doc, err
		}
		if d.File, err = filepath.Abs(f.file); err != nil {
			return d, doc, err
		}
	}
	d.HasFlags = len(f.line) > 0
	err = d.read(f.line, doc.shared, variables(env))
	return d, doc, err
}

func (d *Daemon) read(layers ...layer) error {
	err := apply(processSettings(d).settings, layers...)
	d.StateDir = d.OnHost(d.StateDir)
	return err
}

func resolveClusters(d Daemon, line layer, doc document) ([]Cluster, error) {
	entries := doc.entries()
	clusters := make([]Cluster, len(entries))
	for i, e := range entries {
		c := &clusters[i]
		if err := c.read(d, line, e, doc); err != nil {
			return nil, err
		}
		if err := c.validate(); err != nil {
			if e.origin != "" {
				err = fmt.Errorf("%s: %w", e.origin, err)
			}
			return nil, err
		}
	}
	pairSlots(clusters)
	return clusters, checkCollisions(clusters, d.MetricsPort)
}

func (c *Cluster) read(d Daemon, line layer, e entry, doc document) error {
	if err := apply(flatten(clusterSettings(c)...), line, withSharedTags(e.keys, doc.shared), doc.shared, variables(d.Env)); err != nil {
		return err
	}
	c.complete(d)
	return c.place(d)
}

// withSharedTags makes a cluster's tags add to the shared ones. Replacing them
// would quietly widen the selection to the volumes of other clusters.
func withSharedTags(keys, shared layer) layer {
	const name = "volume-tag"
	if own, ok := keys[name]; ok {
		keys[name] = given{slices.Concat(shared[name].values, own.values), own.origin}
	}
	return keys
}

// apply sets each setting from the first layer that has it.
func apply(settings []setting, layers ...layer) error {
	for _, s := range settings {
		g := given{origin: "--" + s.name}
		if i := slices.IndexFunc(layers, func(l layer) bool { _, ok := l[s.name]; return ok }); i >= 0 {
			g = layers[i][s.name]
		}
		values := s.split(g.values)
		// Only for the hosts file does an empty value differ from none.
		if len(values) == 0 && s.fallback != "" && (s.name != "hosts-file" || g.values == nil) {
			values = []string{s.fallback}
		}
		if err := s.set(values); err != nil {
			return fmt.Errorf("%s: %w", g.origin, err)
		}
	}
	return nil
}

// split trims the values, and drops empty ones. An empty repeat is kept, to be
// refused: an unset shell variable must not drop a tag or turn encryption off.
func (s setting) split(raw []string) (values []string) {
	if s.kind == kindList {
		raw = strings.Split(strings.Join(raw, ","), ",")
	}
	for _, v := range raw {
		v = strings.TrimSpace(v)
		if v != "" || s.kind == kindRepeated {
			values = append(values, v)
		}
	}
	return values
}

// StateDirOf reads only where the daemon of a config file keeps its state.
func StateDirOf(file string) (string, error) {
	d, _, err := (&Flags{file: file}).readProcess(nil)
	return Reach(d.StateDir), err
}

// Peek reads a config file for a command, with the paths at which that finds things.
// The file may be incomplete, since the daemon may have flags too; cluster is the name
// for a cluster that has none. Its own env-file is named, and not read.
func Peek(file, cluster string, env []string) (Daemon, error) {
	d, doc, err := (&Flags{file: file}).readProcess(env)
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
		c.Copies.Stores = slices.Clone(c.Copies.Stores)
		for k, location := range c.Copies.Stores {
			if _, ok := StoreDir(location); ok {
				paths = append(paths, &c.Copies.Stores[k])
			}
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
