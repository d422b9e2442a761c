package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/internal/config"
	"etcd-manager/internal/pool"
	"etcd-manager/internal/store"
	"etcd-manager/internal/text"
	"etcd-manager/volumes/exoscale"
)

func newPoolCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pool",
		Short: "Resize an Exoscale Instance Pool or SKS Nodepool without harming etcd",
		Long: `The pool commands take the daemons' own --config, or one cluster's flags. They
need the Exoscale API (EXOSCALE_API_KEY, EXOSCALE_API_SECRET, EXOSCALE_ZONE) and
the clusters' stores, but no route to the machines. They never delete a volume.`,
		Example: `  etcd-manager pool list --config config.yaml
  etcd-manager pool scale 5 --create-volumes --config config.yaml`,
	}
	cmd.AddCommand(newPoolListCommand(), newPoolScaleCommand(), newPoolEvictCommand())
	return cmd
}

func newPoolScaleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scale N",
		Short: "Bring the pool, and every etcd cluster on it, to N machines",
		Long: `To grow, scale adds instances, raises each cluster's member count and waits for
the voters. To shrink, it chooses the instances (standbys, then unhealthy ones,
leaders last), takes their members out of every cluster, and then evicts them.
It shows its plan and asks. After an interruption, run the same command again.`,
		Example: `  etcd-manager pool scale 5 --create-volumes --config config.yaml
  etcd-manager pool scale 3 --dry-run --config config.yaml`,
		Args: cobra.ExactArgs(1),
	}
	createVolumes := cmd.Flags().Bool("create-volumes", false, "Create the volumes that are missing, like the existing ones")
	change := bindPoolChange(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		size, err := strconv.Atoi(strings.TrimSpace(args[0]))
		if err != nil {
			return usageError(fmt.Errorf("%.40q is not a number of instances: write it like `pool scale 3`", args[0]))
		}
		return change.run(cmd, pool.Request{Size: size, CreateVolumes: *createVolumes})
	}
	return cmd
}

func newPoolEvictCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "evict INSTANCE",
		Short: "Delete one machine of the pool, by name or ID, or replace it",
		Long: `Evict takes the instance's members out of every cluster, unless a standby can
take them over, and then deletes it; the pool is one smaller. With --replace a
new instance takes over its volumes and members, and the pool keeps its size.
It shows its plan and asks. After an interruption, run the same command again.`,
		Example: "  etcd-manager pool evict pool-1a2b3-xkqzw --replace --config config.yaml",
		Args:    cobra.ExactArgs(1),
	}
	replace := cmd.Flags().Bool("replace", false, "Put a new machine in its place")
	change := bindPoolChange(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		instance := strings.TrimSpace(args[0])
		if instance == "" {
			return usageError(errors.New("the instance is blank: give a name or ID from `etcd-manager pool list`"))
		}
		return change.run(cmd, pool.Request{Instance: instance, Replace: *replace})
	}
	return cmd
}

// poolChange is what scale and evict share.
type poolChange struct {
	config      *config.Flags
	yes, dryRun bool
	timeout     time.Duration
}

func bindPoolChange(cmd *cobra.Command) *poolChange {
	c := &poolChange{}
	cmd.Flags().BoolVar(&c.yes, "yes", false, "Do not ask")
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "Show the plan, and change nothing")
	cmd.Flags().DurationVar(&c.timeout, "timeout", 30*time.Minute, "Stop waiting after this long")
	c.config = config.Bind(cmd.Flags())
	return c
}

func (c *poolChange) run(cmd *cobra.Command, request pool.Request) error {
	if err := request.Validate(); err != nil {
		return usageError(err)
	}
	if c.timeout <= 0 {
		return usageError(errors.New("--timeout must be more than zero, like 30m"))
	}
	manager, err := openPool(cmd, c.config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), c.timeout)
	defer cancel()
	plan, err := manager.Plan(ctx, request)
	if err != nil {
		return err
	}
	printPoolPlan(cmd.OutOrStdout(), plan)
	if c.dryRun {
		return nil
	}
	if err := confirm(cmd, "Go ahead?", c.yes || len(plan.Steps) == 0); err != nil {
		return err
	}
	ctx, cancel = context.WithTimeout(cmd.Context(), c.timeout) // The question took its own time.
	defer cancel()
	if err := manager.Run(ctx, plan); err != nil || len(plan.Steps) == 0 {
		return err
	}
	fmt.Fprintln(cmd.OutOrStdout(), "Done.")
	return nil
}

func printPoolPlan(w io.Writer, plan pool.Plan) {
	if len(plan.Steps) == 0 {
		fmt.Fprintln(w, "Nothing to do.")
	} else {
		fmt.Fprintf(w, "Plan for %s %s, now of size %d:\n", plan.Pool.Kind, text.Clean(plan.Pool.Name), plan.Pool.Size)
	}
	for i, step := range plan.Steps {
		fmt.Fprintf(w, "%3d. %s\n     why: %s\n", i+1, text.Clean(step.Action), text.Clean(step.Reason))
	}
	for _, note := range plan.Notes {
		fmt.Fprintln(w, "Note:", text.Clean(note))
	}
}

func openPool(cmd *cobra.Command, flags *config.Flags) (*pool.Manager, error) {
	flags.Fallback(config.DefaultFile)
	daemon, err := flags.Load()
	if err != nil {
		return nil, usageError(err)
	}
	var clusters []pool.Cluster
	for _, c := range daemon.Clusters {
		if c.Provider != config.Exoscale {
			return nil, usageError(fmt.Errorf("the pool commands need --volume-provider=exoscale, which cluster %s does not have", c.Name))
		}
		s, err := store.Open(c.BackupStore)
		if err != nil {
			return nil, usageError(err)
		}
		clusters = append(clusters, pool.Cluster{Name: c.Name, Tags: c.VolumeTags, NameTag: c.NameTag, SlotTag: c.SlotTag, FollowsTags: c.FollowsTags, Store: s})
	}
	cloud, err := exoscale.NewPools(cmd.Context(), exoscale.Options{MetadataURL: daemon.Clusters[0].MetadataURL, DeviceDir: daemon.Clusters[0].DeviceDir})
	if err != nil {
		return nil, usageError(err)
	}
	return pool.New(cloud, clusters, func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), text.Clean(line)) }), nil
}
