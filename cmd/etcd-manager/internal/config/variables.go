package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

const variablePrefix = "ETCD_MANAGER_"

var separator = regexp.MustCompile(`\s*[,\n]\s*`)

// variableOf names the variable of a flag. A kOps cluster's spec can add variables
// to the pod, and no flags.
func variableOf(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func variables(env []string) layer {
	found := layer{}
	for _, s := range flatten(allGroups()...) {
		name := variableOf(s.name)
		for _, entry := range env {
			if value, ok := strings.CutPrefix(entry, name+"="); ok {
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

// idleVariables says which of our variables have no effect: those that name no setting,
// and those that another layer overrules. Neither is refused, since Kubernetes makes
// such names for a Service called etcd-manager. No value is quoted.
func idleVariables(env []string, layers ...layer) (notes []string) {
	known := variables(env)
	var names []string
	for _, s := range flatten(allGroups()...) {
		names = append(names, s.name)
	}
	for _, entry := range env {
		variable, _, _ := strings.Cut(entry, "=")
		rest, ours := strings.CutPrefix(variable, variablePrefix)
		if !ours {
			continue
		}
		name := strings.ToLower(strings.ReplaceAll(rest, "_", "-"))
		own, isSetting := known[name]
		overrules := func(l layer) bool { g, ok := l[name]; return ok && !slices.Equal(g.values, own.values) }
		switch i, near := slices.IndexFunc(layers, overrules), text.Nearest(name, names); {
		case isSetting && i >= 0:
			notes = append(notes, fmt.Sprintf("%s has no effect, since %s is given too", variable, layers[i][name].origin))
		case !isSetting && near != "":
			notes = append(notes, fmt.Sprintf("%.80s is no setting: did you mean %s?", text.Clean(variable), variableOf(near)))
		case !isSetting:
			notes = append(notes, fmt.Sprintf("%.80s is no setting", text.Clean(variable)))
		}
	}
	return notes
}

// WithVariables fills in what a command's flags leave out. A variable that names a
// store or a cluster must not be passed over for the one that this node has.
func WithVariables(l text.Locator, env model.Env) text.Locator {
	l.Store = cmp.Or(l.Store, env.Get(variableOf("backup-store")))
	l.Cluster = cmp.Or(l.Cluster, env.Get(variableOf("cluster-name")))
	l.StateDir = cmp.Or(l.StateDir, env.Get(variableOf("state-dir")))
	l.EnvFile = cmp.Or(l.EnvFile, env.Get(variableOf("env-file")))
	return l
}
