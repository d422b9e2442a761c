// Package locate finds what a command is meant for: a cluster, its store and the keys
// to that. It asks the daemon that runs on this node, and else reads its config file.
package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/socket"
	"etcd-manager/internal/text"
)

// Node is this machine, as far as the flags of a command lead to it.
type Node struct {
	StateDir string

	flags text.Locator // With absolute paths.
	// file is the config file, and is zero if there is none. FileError is why the
	// default one cannot be used: a half-edited file must not hide a running daemon.
	file      config.Daemon
	fileError error
	// ran names the clusters that have used StateDir, unless that gave ranError.
	ran      []string
	ranError error
	// own is zero if a config file was asked for.
	own container
}

// Open reads the config file and the state directory, and asks no daemon yet.
func Open(flags text.Locator) (n *Node, err error) {
	flags = config.WithVariables(flags, os.Environ())
	for _, path := range []*string{&flags.StateDir, &flags.Config, &flags.EnvFile} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return nil, err
		}
	}
	if dir, ok := config.StoreDir(flags.Store); ok && !strings.Contains(flags.Store, ":///") {
		flags.Store = dir
	}
	n = &Node{flags: flags}
	fileDir, file := config.DefaultStateDir, cmp.Or(flags.Config, config.DefaultFile)
	switch dir, err := config.StateDirOf(file); {
	case err == nil:
		fileDir = dir
		n.file, n.fileError = config.Peek(file, flags.Cluster, nil)
	case flags.Config != "":
		return nil, err
	case !errors.Is(err, fs.ErrNotExist):
		n.fileError = err
	}
	if flags.Config == "" {
		n.own = ownContainer()
	}
	n.StateDir = config.Reach(cmp.Or(flags.StateDir, fileDir))
	if flags.StateDir == "" && n.own.stateDir != "" && !sameFile(n.own.stateDir, n.StateDir) {
		n.StateDir = n.own.stateDir
	}
	if flags.Config == "" && n.StateDir != config.Reach(fileDir) { // The default file is another daemon's.
		n.file, n.fileError = config.Daemon{}, nil
	}
	n.ran, n.ranError = socket.Clusters(n.StateDir)
	return n, nil
}

// Clusters names all that a command might mean. A file that was asked for narrows them.
func (n *Node) Clusters() (names []string) {
	for _, c := range n.file.Clusters {
		if c.Name != "" {
			names = append(names, c.Name)
		}
	}
	if n.flags.Config == "" || len(names) == 0 {
		names = append(names, n.ran...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Flags are those that were given, with absolute paths.
func (n *Node) Flags() text.Locator { return n.flags }

// Advice is the flags that lead a further command to one of the node's clusters.
func (n *Node) Advice(ctx context.Context, cluster string) text.Locator {
	l := n.flags
	if len(n.ran) > 1 || !slices.Equal(n.Clusters(), []string{cluster}) {
		l.Cluster = cluster
	}
	if l.Config != "" {
		if running, err := askDaemon(ctx, n.StateDir, cluster); err == nil && (n.fileError != nil || n.fileOverrules(running)) {
			l.Config, l.StateDir, l.Cluster = "", n.StateDir, cluster
		}
	}
	return l
}

// fileOverrules reports whether --config describes another cluster than the one of that
// name which runs here.
func (n *Node) fileOverrules(running runningDaemon) bool {
	c, ok := find(n.file, running.Clusters[0].Name)
	if !ok || c.BackupStore == "" || !n.isOtherFile(running) {
		return false
	}
	// Other variables may lead the same URL to another endpoint.
	return !config.SameStore(c.BackupStore, running.Clusters[0].BackupStore) || n.file.EnvFile != "" && !sameFile(n.file.EnvFile, running.EnvFile)
}

// isOtherFile reports whether --config names a file from which the daemon did not start.
func (n *Node) isOtherFile(running runningDaemon) bool {
	return n.flags.Config != "" && !sameFile(n.flags.Config, running.File)
}

func find(d config.Daemon, name string) (config.Cluster, bool) {
	i := slices.IndexFunc(d.Clusters, func(c config.Cluster) bool { return c.Name == name })
	if i < 0 {
		return config.Cluster{}, false
	}
	return d.Clusters[i], true
}

// source is where one cluster's settings came from.
type source struct {
	cluster config.Cluster
	// running is zero, and envFile may be set, if they came from the config file.
	running runningDaemon
	envFile string
}

// source asks the daemon of a cluster, and else takes the config file's word.
func (n *Node) source(ctx context.Context, name string) (source, error) {
	running, askError := askDaemon(ctx, n.StateDir, name)
	if askError == nil && !n.fileOverrules(running) {
		return source{cluster: running.Clusters[0], running: running}, nil
	}
	c, ok := find(n.file, name)
	switch {
	case ok && c.BackupStore != "":
		return source{cluster: c, envFile: n.file.EnvFile}, nil
	case errors.Is(askError, fs.ErrPermission):
		return source{}, fmt.Errorf("%w: run this as the daemon's user, usually with sudo", askError)
	case n.fileError != nil:
		return source{}, n.fileError
	case slices.Contains(n.ran, name):
		return source{}, fmt.Errorf("the daemon of cluster %s does not say where its store is: start it with this release, or give its --config or --backup-store: %w", name, askError)
	case len(n.Clusters()) > 0:
		return source{}, fmt.Errorf("--cluster-name: there is no cluster %q here: choose from %q, or give its --backup-store", name, n.Clusters())
	}
	return source{}, n.nothingFound()
}

func (n *Node) nothingFound() error {
	switch {
	case n.fileError != nil:
		return n.fileError
	case n.ranError != nil:
		return fmt.Errorf("%w: run this as the daemon's user, usually with sudo, or give --backup-store", n.ranError)
	}
	return fmt.Errorf("--backup-store is missing, and no daemon runs with the state directory %s: give the cluster's store, or its daemon's --config or --state-dir", n.StateDir)
}

func several(names []string) error {
	return fmt.Errorf("this node has several clusters: choose one with --cluster-name %s", strings.Join(names, " or --cluster-name "))
}
