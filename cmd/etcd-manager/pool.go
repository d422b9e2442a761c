package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/cmd/etcd-manager/internal/locate"
	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/cmd/etcd-manager/internal/pool"
	"etcd-manager/internal/text"
	"etcd-manager/volumes/providers"
)

func newPoolCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pool",
		Short: "Resize an Exoscale Instance Pool or SKS Nodepool without harming etcd",
		Long: `The pool commands take the daemons' own --config, or one cluster's flags. They
need the Exoscale API (EXOSCALE_API_KEY, EXOSCALE_API_SECRET, EXOSCALE_ZONE) and
the clusters' stores, but no route to the machines. They never delete a volume.`,
		Example: `  etcd-manager pool list --config config.yaml
  etcd-manager pool scale 5 --create-volumes --config config.yaml`,
	}
	cmd.AddCommand(newPoolListCommand(g), newPoolScaleCommand(g), newPoolEvictCommand(g))
	return cmd
}

func newPoolScaleCommand(g *globals) *cobra.Command {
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
		return change.run(cmd, g, pool.Request{Size: size, CreateVolumes: *createVolumes})
	}
	return cmd
}

func newPoolEvictCommand(g *globals) *cobra.Command {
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
		return change.run(cmd, g, pool.Request{Instance: instance, Replace: *replace})
	}
	return cmd
}

// poolChange is what scale and evict share.
type poolChange struct {
	config *config.Flags
	consent
	timeout time.Duration
}

func bindPoolChange(cmd *cobra.Command) *poolChange {
	c := &poolChange{}
	c.bind(narrates(cmd))
	cmd.Flags().DurationVar(&c.timeout, "timeout", 30*time.Minute, "Stop waiting after this long")
	c.config = config.Bind(cmd.Flags())
	return c
}

func (c *poolChange) run(cmd *cobra.Command, g *globals, wish pool.Request) error {
	if err := wish.Validate(); err != nil {
		return usageError(err)
	}
	if c.timeout <= 0 {
		return usageError(errors.New("--timeout must be more than zero, like 30m"))
	}
	manager, clusters, err := g.openPool(cmd, c.config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), c.timeout)
	defer cancel()
	stakes, err := poolStakes(ctx, clusters)
	if err != nil {
		return err
	}
	plan, err := manager.Plan(ctx, wish)
	if err != nil {
		return err
	}
	if len(plan.Steps) > 0 && (wish.Instance != "" || wish.Size < plan.Pool.Size) && (c.dryRun || c.asks(cmd)) {
		plan.Notes = append(plan.Notes, stakes...)
	}
	g.printPoolPlan(cmd.OutOrStdout(), plan)
	result := poolResult{Pool: plan.Pool.Name, Steps: []plannedStep{}, Notes: plan.Notes, DryRun: c.dryRun}
	for _, step := range plan.Steps {
		result.Steps = append(result.Steps, plannedStep{step.Action, step.Reason})
	}
	if c.dryRun {
		return printResult(cmd, result)
	}
	if err := confirm(cmd, "Go ahead?", c.yes || len(plan.Steps) == 0); err != nil {
		return err
	}
	ctx, cancel = context.WithTimeout(cmd.Context(), c.timeout) // The question took its own time.
	defer cancel()
	if len(plan.Steps) > 0 {
		g.recordPoolChange(cmd, clusters)
	}
	if err := manager.Run(ctx, plan); err != nil {
		return err
	}
	if len(plan.Steps) > 0 {
		fmt.Fprintln(cmd.OutOrStdout(), "Done.")
	}
	return printResult(cmd, result)
}

// poolStakes says what each cluster holds, and refuses one that has another's store.
func poolStakes(ctx context.Context, clusters []pool.Cluster) (lines []string, err error) {
	for _, c := range clusters {
		cluster, err := operator.Load(ctx, c.Store)
		if err != nil {
			return nil, fmt.Errorf("cluster %s: %w", c.Name, err)
		}
		cluster.Name = c.Name
		if err := cluster.CheckOwner(false); err != nil {
			return nil, err
		}
		lines = append(lines, fmt.Sprintf("cluster %s loses no write%s; no volume is deleted", c.Name, cluster.UpToNow()))
	}
	return lines, nil
}

func (g *globals) printPoolPlan(w io.Writer, plan pool.Plan) {
	if len(plan.Steps) == 0 {
		fmt.Fprintln(w, "Nothing to do.")
	} else {
		fmt.Fprintf(w, "Plan for %s %s, now of size %d:\n", plan.Pool.Kind, text.Clean(plan.Pool.Name), plan.Pool.Size)
	}
	for i, step := range plan.Steps {
		fmt.Fprintf(w, "%3d. %s\n     why: %s\n", i+1, text.Clean(step.Action), text.Clean(step.Reason))
	}
	for _, note := range plan.Notes {
		g.say(w, "Note: "+note)
	}
}

func (g *globals) openPool(cmd *cobra.Command, flags *config.Flags) (*pool.Manager, []pool.Cluster, error) {
	daemon, chosen, err := g.loadDaemon(cmd, flags, (*locate.Node).Clusters)
	if err != nil {
		return nil, nil, err
	}
	if chosen {
		return nil, nil, usageError(errors.New("the pool commands act on every cluster of the machines: leave --cluster-name out"))
	}
	able := providers.Names(func(k providers.Kind) bool { return k.NewPools != nil })
	var clusters []pool.Cluster
	for _, c := range daemon.Clusters {
		if !slices.Contains(able, string(c.Provider)) {
			return nil, nil, usageError(fmt.Errorf("the pool commands need --volume-provider=%s, which cluster %s does not have", strings.Join(able, " or "), c.Name))
		}
		s, err := c.OpenStore(daemon.Env)
		if err != nil {
			return nil, nil, usageError(err)
		}
		clusters = append(clusters, pool.Cluster{Name: c.Name, Tags: c.VolumeTags, NameTag: c.NameTag, SlotTag: c.SlotTag, FollowsTags: c.FollowsTags, Store: s})
	}
	first := daemon.Clusters[0]
	cloud, err := first.Provider.Kind().NewPools(cmd.Context(), daemon.ProviderSettings(first))
	if err != nil {
		return nil, nil, usageError(err)
	}
	return pool.New(cloud, clusters, func(line string) { g.say(cmd.ErrOrStderr(), line) }), clusters, nil
}

func newPoolListCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "Show each pool, and each instance's volumes, members and health",
		Example: "  etcd-manager pool list --config config.yaml",
		Args:    cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "Print JSON")
	flags := config.Bind(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		manager, _, err := g.openPool(cmd, flags)
		if err != nil {
			return err
		}
		listing, err := manager.List(cmd.Context())
		if err != nil {
			return err
		}
		for i, warning := range listing.Warnings {
			listing.Warnings[i] = g.advise(warning)
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), listing)
		}
		g.warn(cmd.ErrOrStderr(), listing.Warnings...)
		return printPools(cmd.OutOrStdout(), listing)
	}
	return cmd
}

func printPools(out io.Writer, l pool.Listing) error {
	w := text.Table(out)
	gap := ""
	section := func(title string, instances []pool.InstanceEntry) {
		fmt.Fprintf(w, "%s%s\nINSTANCE\tSTATE\tCLUSTER\tVOLUME\tMEMBER\tROLE\tHEALTH\n", gap, text.Clean(title))
		gap = "\n"
		for _, i := range instances {
			printPoolInstance(w, i)
		}
	}
	for _, p := range l.Pools {
		section(fmt.Sprintf("%s %s: size %d, %s", p.Kind, p.Name, p.Size, p.State), p.Instances)
	}
	if len(l.Standalone) > 0 {
		section("In no pool:", l.Standalone)
	}
	if len(l.Unplaced) > 0 {
		section("On no instance:", []pool.InstanceEntry{{Members: l.Unplaced}})
	}
	return w.Flush()
}

func printPoolInstance(w io.Writer, i pool.InstanceEntry) {
	instance := text.Clean(cmp.Or(i.Name, i.ID, "-")) + "\t" + text.Clean(cmp.Or(i.State, "-"))
	if len(i.Members) == 0 {
		fmt.Fprintf(w, "%s\t-\t-\t-\tstandby\t-\n", instance)
	}
	for _, m := range i.Members {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", instance, m.Cluster, text.Clean(cmp.Or(m.VolumeName, m.Volume, "-")),
			text.Clean(string(m.Name)), text.Clean(cmp.Or(string(m.Role), "-")), text.Clean(cmp.Or(m.Problem, "healthy")))
	}
}
