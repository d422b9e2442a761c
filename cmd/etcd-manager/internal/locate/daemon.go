package locate

import (
	"context"
	"slices"

	"etcd-manager/cmd/etcd-manager/internal/config"
)

// Daemon finds all the settings of the named clusters of this node, for a command that takes the
// daemon's flags, and exports their environment. The config file comes first, since it
// may be about to be put to use, unless the daemon that runs has flags besides.
func (n *Node) Daemon(ctx context.Context, flags *config.Flags, names []string) (config.Daemon, error) {
	given, only := flags.Locator()
	if !only {
		flags.Fallback(config.DefaultFile)
		return flags.Load()
	}
	if given.Cluster != "" {
		names = []string{given.Cluster}
	}
	var running []runningDaemon
	for _, name := range names {
		if r, err := askDaemon(ctx, n.StateDir, name); err == nil && !n.fileOverrules(r) {
			running = append(running, r)
		}
	}
	if len(running) > 0 {
		env, err := n.environment(source{running: running[0]}, false)
		if err != nil {
			return config.Daemon{}, err
		}
		if err := config.Export(env); err != nil {
			return config.Daemon{}, err
		}
		if len(running) == len(names) && !n.isOtherFile(running[0]) && (running[0].HasFlags || n.file.File == "" && n.fileError == nil) {
			return join(running, env), nil
		}
	}
	return n.load(flags, names)
}

func join(running []runningDaemon, env []string) config.Daemon {
	d := running[0].Daemon
	d.Env, d.Clusters = env, nil
	for _, r := range running {
		d.Clusters = append(d.Clusters, r.Clusters...)
	}
	return d
}

// load takes --cluster-name to choose among the file's clusters, if it is one of them.
func (n *Node) load(flags *config.Flags, names []string) (config.Daemon, error) {
	_, listed := find(n.file, n.flags.Cluster)
	switch {
	case n.flags.Cluster != "" && listed && len(n.file.Clusters) > 1:
		d, err := flags.ForFile(n.file.File, "").Load()
		d.Clusters = slices.DeleteFunc(d.Clusters, func(c config.Cluster) bool { return c.Name != n.flags.Cluster })
		return d, err
	case listed:
		return flags.ForFile(n.file.File, n.flags.Cluster).Load()
	case n.flags.Config == "" && n.flags.Cluster == "" && n.file.File == "" && n.fileError == nil && len(names) > 1:
		return config.Daemon{}, several(names)
	}
	flags.Fallback(config.DefaultFile)
	return flags.Load()
}
