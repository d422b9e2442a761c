package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var separator = regexp.MustCompile(`\s*[,\n]\s*`)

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
	d, doc, err := f.readProcess()
	if err != nil {
		return d, err
	}
	if d.Env, err = WithEnvFile(environ, d.EnvFile); err != nil {
		return d, err
	}
	d.Clusters, err = resolveClusters(d, f.line, doc)
	return d, err
}

func (f *Flags) readProcess() (d Daemon, doc document, err error) {
	if f.file != "" {
		if doc, err = readDocument(f.file); err != nil {
			return d, doc, err
		}
		if d.File, err = filepath.Abs(f.file); err != nil {
			return d, doc, err
		}
	}
	err = apply(processSettings(&d).settings, f.line, doc.shared)
	d.StateDir, d.HasFlags = d.OnHost(d.StateDir), len(f.line) > 0
	return d, doc, err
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

func variables(env []string) layer {
	found := layer{}
	for _, s := range flatten(allGroups()...) {
		name := variableOf(s.name)
		for _, entry := range env {
			if value, ok := strings.CutPrefix(entry, name+"="); ok && name != "" {
				found[s.name] = given{s.inVariable(value), name}
			}
		}
	}
	return found
}

// inVariable lists a variable's values. It cannot repeat as a flag can, so commas
// or line breaks separate them.
func (s setting) inVariable(value string) []string {
	if s.kind != kindRepeated {
		return []string{value}
	}
	return separator.Split(strings.TrimSpace(value), -1)
}
