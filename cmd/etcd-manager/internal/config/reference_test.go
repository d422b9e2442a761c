package config

import (
	"fmt"
	"strings"
	"testing"

	"etcd-manager/test/golden"
)

// A tilde stands for a backtick.
const referenceHead = `# Flags

<!-- Generated: go test ./cmd/etcd-manager/internal/config -update -->

These are the daemon's flags, which ~run~, ~doctor~ and ~pool~ take. ~etcd-manager COMMAND --help~ lists those of the other commands.

A flag takes one dash or two, and its value after ~=~ or a space. Durations are Go's (~90s~, ~1h30m~), plus ~d~ and ~y~. A flag of type
~list~ takes commas and may repeat. One of type ~repeats~ is given once for each value, and is never split; in its variable, commas or
line breaks separate the values. klog's flags, such as ~--vmodule~, are accepted on the command line. Everything is checked before
anything is attached or written; a mistake gives exit code 2.

## Variables

Every flag in the tables below has a variable: ~ETCD_MANAGER_~ and the flag's name in capitals, with ~_~ for ~-~. So ~--backup-recipient~ is
~ETCD_MANAGER_BACKUP_RECIPIENT~, and ~--cloud-api-url~ is ~ETCD_MANAGER_CLOUD_API_URL~. A flag wins over its variable. The daemon's log and ~doctor~ name each
such variable that is overruled or is no setting.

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
are dropped, and nothing is expanded. Quote a value that has a space before a ~#~. For ~ETCD_*~ variables, see
[etcd's settings](etcd-settings.md).

## How a command finds its cluster

Every command but ~copy-store~, which [names both stores](../guides/stores.md#copying-a-store-once), takes these five flags, and the variables of all but ~--config~. On a node with one cluster and the default state directory it needs none.

| Flag | Meaning |
|---|---|
| ~--cluster-name~ | The cluster. A node with several, running or stopped, requires it. A store that belongs to another cluster is then not changed |
| ~--state-dir~ | Where to ask the daemon, if that is neither the default nor in the config file |
| ~--config~ | The daemon's config file, if it is not ~/etc/etcd-manager/config.yaml~. It serves while no daemon runs, and on other machines |
| ~--env-file~ | Variables, such as the store's keys. They win over the daemon's and your own |
| ~--backup-store~ | The store itself. If a cluster of this node has it, that lends its name, and its keys unless you have your own |

- In the image, as under kubectl exec, a command finds the state directory of its container's own daemon. One that needs a single cluster takes that daemon's.
- A cluster counts as this node's while the config file lists it, or the state directory has its ~NAME.sock.lock~.
- The daemon that runs gives its store, identity file, recipients and etcd directory, also from a container. If none does, the config file gives them.
- The daemon's socket carries no secret. A command reads the keys from ~/proc~ and from the daemon's ~--env-file~, which usually takes ~sudo~.
- A command that is printed in backticks has the flags that it needs, and can be pasted.

## Commands that destroy

These take ~--dry-run~ and ~--yes~. If standard input is a terminal they say what would be lost, in revisions and time, and ask.

| Command | With no terminal and no ~--yes~ |
|---|---|
| ~recover~, ~reset~, ~pool scale~, ~pool evict~ | Reads the answer from standard input, and stops without a ~y~ |
| ~restore-backup~, ~restore-objects~, ~replace-member~, a ~configure-cluster~ that shrinks or downgrades | Goes ahead |
| ~export-backup~ over a file that exists | Refused |

If the last report shows a quorum, ~recover~, and a ~--lost~ that names a healthy voter, first watch the store. They go on once the report says
~down~, or has not changed for 15 s (35 s if no voter was missing), and are refused if the quorum reports again. ~--wait~ gives up after
~--timeout~ without progress, one hour by default; the request stays queued.

## In a container

With ~--containerized~, these paths are the host's, under ~/rootfs~: ~--state-dir~, ~--data-dir~, a directory ~--backup-store~, and ~--volume-root~.
A data directory, store or local provider's root that the pod itself mounts stays as it is. Data that is found at such a path in the container's
own filesystem is copied to the host at the start. Commands take the same path inside the container and on the host.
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
			fmt.Fprintf(&b, "| `--%s` | %s | %s | %s |\n", s.name, s.kind, fallback, usage)
		}
	}
	golden.Check(t, "../../../../docs/reference/flags.md", b.String())
}
