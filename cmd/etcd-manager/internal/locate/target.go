package locate

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"etcd-manager/cmd/etcd-manager/internal/baremetal"
	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// Target is the cluster that a command is meant for.
type Target struct {
	// Cluster has the store, the keys and the etcd directory. Its Name is empty if
	// neither the node nor the operator gave one.
	Cluster config.Cluster
	// OnNode is true if it is one of this node's clusters.
	OnNode bool
	// Doubt is set if several clusters of this node have the store. Nothing may then be changed.
	Doubt error
	// StateDir has the daemon's notes of its mounts. It is empty if those are not this process's.
	StateDir string
	// SocketDir has the sockets of the cluster's daemon. It is empty if none runs here.
	SocketDir string
	// Env is the environment in which to open the store.
	Env      model.Env
	Advice   text.Locator
	Warnings []string
}

// Target finds the cluster. It never chooses among several, but a container's own daemon comes first.
func (n *Node) Target(ctx context.Context) (Target, error) {
	if n.flags.Config != "" && n.fileError != nil { // It may be another cluster's than the one that runs here.
		return Target{}, n.fileError
	}
	if n.flags.Store != "" {
		return n.byStore(ctx)
	}
	name := n.flags.Cluster
	if name == "" {
		switch names := n.Meant(); {
		case len(names) > 1:
			return Target{}, several(names)
		case len(names) == 1:
			name = names[0]
		case len(n.file.Clusters) == 0:
			return Target{}, n.nothingFound()
		}
	}
	s, err := n.source(ctx, name)
	if err != nil {
		return Target{}, err
	}
	t, err := n.target(s, true)
	t.Advice = n.Advice(ctx, name)
	return t, err
}

// byStore takes a store as it is given. If a cluster of this node has that store, it
// lends its name and keys; a node that cannot be asked is no obstacle.
func (n *Node) byStore(ctx context.Context) (Target, error) {
	env, err := config.WithEnvFile(os.Environ(), n.flags.EnvFile)
	if err != nil {
		return Target{}, err
	}
	var users []source
	var names []string
	for _, name := range n.Clusters() {
		if n.flags.Cluster != "" && name != n.flags.Cluster {
			continue
		}
		if s, err := n.source(ctx, name); err == nil && s.uses(n.flags.Store, env) {
			users, names = append(users, s), append(names, name)
		}
	}
	if slices.ContainsFunc(users, func(s source) bool { return !config.SameStore(s.cluster.BackupStore, users[0].cluster.BackupStore) }) {
		return Target{}, fmt.Errorf("%s has a folder for each cluster (%s): choose one with --cluster-name, or as --backup-store %s",
			n.flags.Store, strings.Join(names, ", "), users[0].cluster.BackupStore)
	}
	if len(users) == 0 {
		return n.alone(env)
	}
	t, err := n.target(users[0], false)
	if err != nil {
		return n.alone(env)
	}
	t.Advice = n.flags
	if len(users) > 1 {
		t.Cluster.Name, t.Doubt = "", fmt.Errorf("%w, since they were given the same store", several(names))
	}
	if t.Cluster.SharedDir != "" && n.flags.Cluster == "" && !config.SameStore(n.flags.Store, t.Cluster.BackupStore) {
		_, err = baremetal.Choose(t.Cluster.SharedDir, "") // A cluster that this node lacks may be meant.
		t.Advice.Cluster = t.Cluster.Name
	}
	return t, err
}

// uses reports whether a cluster has the store, by either of its names.
func (s source) uses(store string, env model.Env) bool {
	if dir, ok := config.StoreDir(store); ok {
		return slices.ContainsFunc([]string{s.cluster.BackupStore, s.cluster.GivenStore, s.cluster.SharedDir}, func(theirs string) bool {
			return theirs != "" && (config.SameStore(dir, theirs) || config.SameStore(config.Reach(dir), theirs))
		})
	}
	theirs, err := config.WithEnvFile(s.running.Env, s.envFile)
	endpoint := env.Get("S3_ENDPOINT") // The same URL at another endpoint is another store.
	return err == nil && config.SameStore(store, s.cluster.BackupStore) && (endpoint == "" || endpoint == cmp.Or(model.Env(theirs).Get("S3_ENDPOINT"), endpoint))
}

// alone is a store of which this node knows nothing.
func (n *Node) alone(env []string) (Target, error) {
	if n.flags.Config != "" { // It may hold the keys that several stores share.
		var err error
		if env, err = n.environment(source{envFile: n.file.EnvFile}, false); err != nil {
			return Target{}, err
		}
	}
	d, err := config.Peek(n.flags.Config, n.flags.Cluster, env)
	if err != nil {
		return Target{}, err
	}
	c, ok := find(d, n.flags.Cluster)
	if !ok && len(d.Clusters) == 1 {
		c = d.Clusters[0]
	}
	c.Name, c.BackupStore = n.flags.Cluster, n.flags.Store
	if dir, ok := config.StoreDir(c.BackupStore); ok {
		c.BackupStore, err = baremetal.Choose(config.Reach(dir), c.Name)
	}
	return Target{Cluster: c, Env: env, Advice: n.flags}, err
}

func (n *Node) target(s source, nodeLeads bool) (t Target, err error) {
	t.Cluster, t.OnNode = s.cluster, true
	if !s.running.Apart {
		t.StateDir = n.StateDir
	}
	if s.running.Clusters != nil {
		t.SocketDir = n.StateDir
	}
	if t.Env, err = n.environment(s, nodeLeads); err != nil {
		return t, err
	}
	if _, isDir := config.StoreDir(s.cluster.BackupStore); !isDir && s.running.EnvError != nil && nodeLeads && n.flags.EnvFile == "" {
		t.Warnings = []string{fmt.Sprintf("the daemon's variables cannot be read, so the store's keys may be missing: run this with sudo, or give --env-file: %v", s.running.EnvError)}
	}
	if s.running.Clusters == nil { // Variables may hold settings too, and only now are they known.
		d, err := config.Peek(n.file.File, n.flags.Cluster, t.Env)
		if err != nil {
			return t, err
		}
		t.Cluster, _ = find(d, s.cluster.Name)
	}
	return t, nil
}
