package config

import (
	"maps"
	"os"
	"slices"

	"github.com/spf13/pflag"

	"etcd-manager/internal/text"
)

// Flags are the daemon's flags. They are only checked by Load, so that a flag
// and a key of the file fail with the same words.
type Flags struct {
	file string
	line layer
}

// flagValue records one flag's arguments.
type flagValue struct {
	setting
	line layer
}

func (v flagValue) Type() string { return string(v.kind) }

func (v flagValue) String() string {
	if g, ok := v.line[v.name]; ok {
		return g.values[len(g.values)-1]
	}
	return v.fallback
}

func (v flagValue) Set(s string) error {
	values := []string{s}
	if v.kind.many() {
		values = append(v.line[v.name].values, s)
	}
	v.line[v.name] = given{values, "--" + v.name}
	return nil
}

// Bind adds the daemon's flags, and --config, to a set.
func Bind(set *pflag.FlagSet) *Flags {
	f := &Flags{line: layer{}}
	set.SortFlags = false
	set.StringVar(&f.file, "config", "", "YAML `file` with these flags' names as keys, and a list of clusters; flags win over it")
	for _, s := range flatten(allGroups()...) {
		if flag := set.VarPF(flagValue{s, f.line}, s.name, "", s.usage); s.kind == kindBool {
			flag.NoOptDefVal = "true"
		}
	}
	return f
}

// Locator is the flags that were given to say where the daemon is. Only is true if
// there are no others, so that the daemon's own settings are meant.
func (f *Flags) Locator() (l text.Locator, only bool) {
	only = true
	for name := range f.line {
		only = only && slices.Contains([]string{"cluster-name", "state-dir", "env-file", "v"}, name)
	}
	value := func(name string) string { return flagValue{setting{name: name}, f.line}.String() }
	return text.Locator{Cluster: value("cluster-name"), StateDir: value("state-dir"), Config: f.file, EnvFile: value("env-file"), Store: value("backup-store")}, only
}

// ForFile is the same flags with a config file, and with another --cluster-name or none.
func (f *Flags) ForFile(file, cluster string) *Flags {
	line := maps.Clone(f.line)
	delete(line, "cluster-name")
	if cluster != "" {
		line["cluster-name"] = given{[]string{cluster}, "--cluster-name"}
	}
	return &Flags{file: file, line: line}
}

// Fallback makes Load read file if it exists, and neither --config nor
// --cluster-name was given.
func (f *Flags) Fallback(file string) {
	if _, named := f.line["cluster-name"]; named || f.file != "" {
		return
	}
	if _, err := os.Stat(file); !os.IsNotExist(err) {
		f.file = file
	}
}
