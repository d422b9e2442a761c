package config

import (
	"fmt"
	"strings"
	"testing"

	"etcd-manager/test/golden"
)

// A tilde stands for a backtick.
const referenceHead = `# Flags

<!-- Generated: go test ./internal/config -update -->

These are the daemon's flags, which ~run~, ~doctor~ and ~pool~ take. ~etcd-manager COMMAND --help~ lists those of the other commands.

A flag takes one dash or two, and its value after ~=~ or a space. Durations are Go's (~90s~, ~1h30m~), plus ~d~ and ~y~. A flag of type
~list~ takes commas and may repeat. One of type ~repeats~ is given once for each value, and is never split; in its variable, commas or
line breaks separate the values. klog's flags, such as ~--vmodule~, are accepted on the command line. Everything is checked before
anything is attached or written; a mistake gives exit code 2.

## The config file

~--config FILE~ reads YAML whose keys are the flags' names. Keys at the top are shared, and ~clusters~ lists what differs.

~~~yaml
%s~~~

- The first of these wins: the command line, the cluster's key, the shared key, the variable, the default.
- A cluster's ~volume-tag~ adds to the shared ones. Every other key replaces the shared one.
- With several clusters on one provider, the first races for a volume and the others take the same slot.
- Clusters may not share a name, port, data directory, store or set of volume tags.
- The file holds at most %d clusters and 1 MiB. ~member_count~ and ~memberCount~ are read as ~member-count~.

## The environment file

~--env-file FILE~ holds ~KEY=VALUE~ lines and ~#~ comments, and overrides the environment. A leading ~export~ and quotes around the value
are dropped, and nothing is expanded. Quote a value that has a space before a ~#~. ~ETCD_*~ variables are passed to etcd, except those
that set its identity or membership.
`

func TestFlagReferenceIsCurrent(t *testing.T) {
	var b strings.Builder
	fmt.Fprintf(&b, strings.ReplaceAll(referenceHead, "~", "`"), read(t, sampleFile), maxClusters)
	code := strings.NewReplacer(namePlaceholder, "`"+namePlaceholder+"`", addressPlaceholder, "`"+addressPlaceholder+"`")
	for _, g := range allGroups() {
		fmt.Fprintf(&b, "\n## %s\n\n| Flag | Type | Default | Meaning |\n|---|---|---|---|\n", g.title)
		for _, s := range g.settings {
			fallback, usage := "", code.Replace(s.usage)
			if s.fallback != "" {
				fallback = "`" + s.fallback + "`"
			}
			if variable := variableOf(s.name); variable != "" {
				usage += ". Also `" + variable + "`"
			}
			fmt.Fprintf(&b, "| `--%s` | %s | %s | %s |\n", s.name, s.kind, fallback, usage)
		}
	}
	golden.Check(t, "../../docs/flags.md", b.String())
}
