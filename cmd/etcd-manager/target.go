package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/cmd/etcd-manager/internal/daemon"
	"etcd-manager/cmd/etcd-manager/internal/locate"
	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/text"
)

// globals are the flags by which every command finds its cluster, and what they led to.
// A command with the daemon's flags has its own of the same names instead.
type globals struct {
	flags text.Locator
	// target is empty until openStore has found it.
	target locate.Target
	store  store.Store
	stdin  stdinCopy
}

func (g *globals) bind(flags *pflag.FlagSet) {
	flags.StringVar(&g.flags.Store, "backup-store", "", "Directory or `URL` of the cluster's backup store; on a node, the daemon's by default")
	flags.StringVar(&g.flags.Cluster, "cluster-name", "", "The `name` of the cluster, on a node that has several")
	flags.StringVar(&g.flags.StateDir, "state-dir", "", "The daemon's state `directory`, if it is neither the default nor in the config file")
	flags.StringVar(&g.flags.Config, "config", "", "The daemon's config `file`, if it is not "+config.DefaultFile)
	flags.StringVar(&g.flags.EnvFile, "env-file", "", "A `file` of KEY=VALUE lines with the store's keys")
}

// openStore finds the cluster's store, once.
func (g *globals) openStore(cmd *cobra.Command) (store.Store, error) {
	if g.store != nil {
		return g.store, nil
	}
	// A script's unset variable must not send a command to whichever cluster this node has.
	for _, name := range []string{"backup-store", "cluster-name", "state-dir", "config"} {
		if f := cmd.Flag(name); f.Changed && strings.TrimSpace(f.Value.String()) == "" {
			return nil, usageError(fmt.Errorf("--%s is missing its value: give one, or leave the flag out", name))
		}
	}
	target, s, err := openTarget(cmd.Context(), g.flags)
	g.target, g.store = target, s
	g.warn(cmd.ErrOrStderr(), target.Warnings...)
	return s, err
}

func openTarget(ctx context.Context, flags text.Locator) (locate.Target, store.Store, error) {
	node, err := locate.Open(flags)
	if err != nil {
		return locate.Target{}, nil, usageError(err)
	}
	target, err := node.Target(ctx)
	if err != nil {
		return locate.Target{}, nil, usageError(err)
	}
	if err := config.Export(target.Env); err != nil {
		return target, nil, err
	}
	s, err := target.Cluster.OpenStore(target.Env)
	if err != nil {
		return target, nil, usageError(err)
	}
	here := config.Daemon{StateDir: cmp.Or(target.StateDir, os.DevNull), Containerized: strings.HasPrefix(target.Cluster.BackupStore, config.HostRoot+"/")}
	return target, s, daemon.CheckStore(here, target.Cluster, s)
}

func (g *globals) loadCluster(cmd *cobra.Command) (*operator.Cluster, error) {
	s, err := g.openStore(cmd)
	if err != nil {
		return nil, err
	}
	cluster, err := operator.Load(cmd.Context(), s)
	if err == nil {
		cluster.Name, cluster.By = g.target.Cluster.Name, operator.Asker(g.target.Env)
	}
	return cluster, err
}

// wakeManagers tells this node's daemon, if it has one, that the store has changed.
func (g *globals) wakeManagers(ctx context.Context) {
	if g.target.SocketDir == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, _ = daemon.WakeTopic.Ask(ctx, g.target.SocketDir, g.target.Cluster.Name) // Else their next poll finds it.
}

// loadToChange is loadCluster for a command that writes to the store.
func (g *globals) loadToChange(cmd *cobra.Command) (*operator.Cluster, error) {
	cluster, err := g.loadCluster(cmd)
	if err != nil {
		return nil, err
	}
	if g.target.Doubt != nil {
		return nil, usageError(g.target.Doubt)
	}
	return cluster, cluster.CheckOwner(cmd.Name() == string(model.CommandRestore))
}

// loadDaemon finds the settings for a command that takes the daemon's flags. Chosen is
// true if --cluster-name has picked one of the node's several clusters.
func (g *globals) loadDaemon(cmd *cobra.Command, flags *config.Flags, among func(*locate.Node) []string) (d config.Daemon, chosen bool, err error) {
	given, only := flags.Locator()
	node, err := locate.Open(given)
	if err != nil {
		return d, false, usageError(err)
	}
	g.target.Advice = node.Flags()
	d, err = node.Daemon(cmd.Context(), flags, among(node))
	return d, only && given.Cluster != "" && len(node.Clusters()) > 1, usageError(err)
}

// advise makes the commands in a text work when pasted.
func (g *globals) advise(s string) string { return g.target.Advice.Complete(s) }

// say prints a line that may hold outside text, or recommend a command.
func (g *globals) say(w io.Writer, line string) { fmt.Fprintln(w, text.Clean(g.advise(line))) }

func (g *globals) warn(w io.Writer, warnings ...string) {
	for _, warning := range warnings {
		g.say(w, "Warning: "+warning)
	}
}

// identityFile is the one that was given, or else the node's. Without the right to read
// that, a command can still do all that needs no key.
func (g *globals) identityFile(cmd *cobra.Command, given string) string {
	nodes := g.target.Cluster.BackupIdentityFile
	if given != "" || nodes == "" {
		return given
	}
	f, err := os.Open(nodes)
	if err != nil {
		g.warn(cmd.ErrOrStderr(), fmt.Sprintf("going on without the node's --backup-identity-file: %v", err))
		return ""
	}
	defer f.Close()
	return nodes
}
