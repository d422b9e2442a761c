package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/cmd/etcd-manager/internal/daemon"
	"etcd-manager/cmd/etcd-manager/internal/doctor"
	"etcd-manager/cmd/etcd-manager/internal/locate"
	"etcd-manager/cmd/etcd-manager/internal/status"
	"etcd-manager/cmd/etcd-manager/internal/support"
	"etcd-manager/internal/events"
	"etcd-manager/internal/redact"
	"etcd-manager/internal/text"
)

const bundledEvents = 2000

func newSupportBundleCommand(g *globals) *cobra.Command {
	return narrates(&cobra.Command{
		Use:   "support-bundle [FILE]",
		Short: "Write one archive for whoever helps you, with no secret in it",
		Long: `Write a .tar.gz with the status, doctor's findings, settings, events, recent log
and the planner's last observation, for every cluster of this node. It holds no
key, token or value from etcd, but does name hosts, addresses, buckets and users.

A part that cannot be had is named in MISSING.txt. Only its owner may read FILE,
which must not exist. "-" is standard output.`,
		Example: `  sudo etcd-manager support-bundle
  ssh node-1 sudo etcd-manager support-bundle - > bundle.tar.gz`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			now := time.Now().UTC()
			folder := "etcd-manager-support-" + now.Format("20060102T150405Z")
			file := append(args, folder+".tar.gz")[0]
			if err := checkBinaryOutput(cmd, file, "a bundle"); err != nil {
				return err
			}
			clusters, err := g.bundledClusters(cmd.Context())
			if err != nil {
				return err
			}
			b := &support.Bundle{}
			write := func(w io.Writer) error {
				b.Text("version.txt", fmt.Sprintf("etcd-manager %s %s/%s\n", buildVersion(), runtime.GOOS, runtime.GOARCH))
				for _, flags := range clusters {
					if err := collect(cmd.Context(), b, flags); err != nil {
						return err
					}
				}
				return b.Write(w, folder, now)
			}
			if file == standardStream {
				err = write(cmd.OutOrStdout())
			} else if err = writePrivate(file, write); err == nil {
				g.say(cmd.OutOrStdout(), "Wrote "+file)
			}
			if err != nil {
				return err
			}
			for _, line := range b.Missing() {
				g.warn(cmd.ErrOrStderr(), "the bundle lacks "+line)
			}
			return printResult(cmd, bundleResult{file, b.Missing()})
		},
	})
}

// bundleResult is the JSON of support-bundle.
type bundleResult struct {
	File    string   `json:"file"`
	Missing []string `json:"missing,omitempty"`
}

// writePrivate makes a new file, and leaves none if that fails.
func writePrivate(file string, write func(io.Writer) error) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return usageError(fmt.Errorf("%s exists, and was left as it is: name a new file", file))
	} else if err != nil {
		return fmt.Errorf("%w: name a file elsewhere, or - for standard output", err)
	}
	if err := errors.Join(write(f), f.Close()); err != nil {
		return errors.Join(err, os.Remove(file))
	}
	return nil
}

// bundledClusters returns the flags that lead to each cluster.
func (g *globals) bundledClusters(ctx context.Context) (all []text.Locator, err error) {
	node, err := locate.Open(g.flags)
	if err != nil {
		return nil, usageError(err)
	}
	flags, names := node.Flags(), node.Clusters()
	if flags.Store != "" || len(names) == 0 || flags.Cluster != "" && !slices.Contains(names, flags.Cluster) {
		target, err := node.Target(ctx)
		flags.Cluster = target.Cluster.Name
		return []text.Locator{flags}, usageError(err)
	}
	for _, name := range names {
		if one := flags; flags.Cluster == "" || flags.Cluster == name {
			one.Cluster = name
			all = append(all, one)
		}
	}
	return all, nil
}

// collector adds one cluster's parts to a bundle.
type collector struct {
	*support.Bundle
	flags text.Locator
	node  *locate.Node
}

// collect fails only if it is interrupted, or cannot undo what it did to the environment.
func collect(ctx context.Context, b *support.Bundle, flags text.Locator) error {
	node, err := locate.Open(flags)
	if err != nil {
		return err
	}
	c, own := collector{b, flags, node}, os.Environ()
	b.Hide(redact.New(own))
	for _, part := range []func(context.Context){c.fromDaemon, c.fromStore, c.fromSettings} {
		part(ctx)
		// Each borrows the daemon's variables, which must not lead the next cluster astray.
		if err := errors.Join(ctx.Err(), config.Export(own)); err != nil {
			return err
		}
	}
	return nil
}

func (c collector) name(file string) string {
	return path.Join(cmp.Or(c.flags.Cluster, "cluster"), file)
}

func (c collector) addStatus(name string, answers []status.Answer, err error) {
	if err != nil {
		c.Miss(c.name(name+".json"), err.Error())
		return
	}
	support.AddJSON(c.Bundle, c.name(name+".json"), answers)
	c.Text(c.name(name+".txt"), status.Render(answers, time.Now()))
}

func (c collector) fromDaemon(ctx context.Context) {
	if c.flags.Cluster == "" {
		c.Miss(c.name("status.json, log.txt, observation.json"), "only a node of the cluster has them")
		return
	}
	answers, err := statusOptions{globals: &globals{flags: c.flags}}.askNode(ctx)
	c.addStatus("status", answers, err)
	insight, err := daemon.InsightTopic.Ask(ctx, c.node.StateDir, c.flags.Cluster)
	if err != nil {
		c.Miss(c.name("log.txt, observation.json"), fmt.Sprintf("the daemon does not answer; journalctl or the pod has its log, which is not redacted: %v", err))
		return
	}
	c.Text(c.name("log.txt"), fmt.Sprintf("The latest lines of etcd-manager %s\n%s\n", insight.Version, strings.Join(insight.Log, "\n")))
	if insight.Decision == nil {
		c.Miss(c.name("observation.json"), "this node has no running member")
		return
	}
	insight.Decision.Observation.Nonce = ""
	support.AddJSON(c.Bundle, c.name("observation.json"), insight.Decision)
}

func (c collector) fromStore(ctx context.Context) {
	target, s, storeErr := openTarget(ctx, c.flags)
	c.Hide(redact.New(target.Env))
	var answers []status.Answer
	if err := storeErr; err == nil {
		answers, err = statusOptions{globals: &globals{flags: c.flags}}.askStore(ctx, s)
		c.addStatus("stored-status", answers, err)
	} else {
		c.addStatus("stored-status", nil, err)
	}
	found, warnings, err := gatherEvents(ctx, c.flags, target, s, storeErr, events.Query{Limit: bundledEvents})
	if err != nil {
		c.Miss(c.name("events.json"), err.Error())
		return
	}
	for _, warning := range warnings {
		c.Miss("some of "+c.name("events.json"), warning)
	}
	var table strings.Builder
	_ = printEvents(&table, found, target.Advice.Complete) // A Builder cannot fail.
	c.Text(c.name("events.txt"), table.String())
	support.AddJSON(c.Bundle, c.name("events.json"), found)
}

func (c collector) fromSettings(ctx context.Context) {
	d, err := c.settings(ctx)
	if err != nil {
		c.Miss(c.name("settings.json, doctor.json"), err.Error())
		return
	}
	c.Hide(d.Redactor())
	support.AddJSON(c.Bundle, c.name("settings.json"), d)
	c.Text(c.name("variables.txt"), support.Variables(d.Env))
	findings := doctor.Examine(ctx, d)
	support.AddJSON(c.Bundle, c.name("doctor.json"), findings)
	c.Text(c.name("doctor.txt"), doctor.Render(findings))
}

// settings finds them as doctor does.
func (c collector) settings(ctx context.Context) (config.Daemon, error) {
	if !slices.Contains(c.node.Clusters(), c.flags.Cluster) {
		return config.Daemon{}, errors.New("only a node of the cluster has them")
	}
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags := config.Bind(set)
	for name, value := range map[string]string{"cluster-name": c.flags.Cluster, "state-dir": c.flags.StateDir, "config": c.flags.Config, "env-file": c.flags.EnvFile} {
		if value != "" {
			if err := set.Set(name, value); err != nil {
				return config.Daemon{}, err
			}
		}
	}
	d, err := c.node.Daemon(ctx, flags, c.node.Clusters())
	if err != nil {
		err = fmt.Errorf("neither a running daemon nor a config file gives the settings: %w", err)
	}
	return d, err
}
