package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/controller/plan"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// specFlags fills in the fields of a change as their flags are parsed.
type specFlags struct {
	operator.SpecChange
	quota int64
}

func (f *specFlags) setCount(value string) error {
	count, err := strconv.Atoi(strings.TrimSpace(value))
	if err != nil {
		return fmt.Errorf("write a whole number from 1 to %d", model.MaxMembers)
	}
	f.MemberCount = &count
	return nil
}

func (f *specFlags) setVersion(value string) error {
	// Blank is refused, since a script's unset variable must not set off an upgrade.
	if strings.TrimSpace(value) == "" {
		return fmt.Errorf("write a release like 3.6.18, or %s", builtInVersion)
	}
	if value == builtInVersion {
		value = ""
	}
	version, err := model.ParseVersion(value)
	f.EtcdVersion = &version
	return err
}

func (f *specFlags) setQuota(value string) error {
	bytes, err := humanize.ParseBytes(strings.TrimSpace(value))
	// The library would read 1,5GiB as 15.
	if err != nil || strings.Contains(value, ",") || bytes > model.MaxQuota {
		return errors.New("write a size from 16MiB to 1TiB, like 8GiB or 1.5GiB")
	}
	f.quota = int64(bytes)
	return model.ValidateQuota(f.quota)
}

func (f *specFlags) changesSpec() bool { return f.SpecChange != operator.SpecChange{} }

func newConfigureClusterCommand(g *globals) *cobra.Command {
	var (
		change specFlags
		flags  consent
	)
	cmd := &cobra.Command{
		Use:   "configure-cluster",
		Short: "Change the member count, the etcd version or the quota",
		Long: `Change the spec or the quota. What is not given keeps its value. The cluster follows
within seconds, one member at a time. Going by the members' last report, it refuses
a version that they cannot reach safely, and a quota below the live data or beyond
what the volumes hold. At a terminal it asks before the cluster shrinks, or goes to
an older etcd. --dry-run prints the steps.`,
		Example: `  etcd-manager configure-cluster --backup-store s3://backups/main --member-count 5
  etcd-manager configure-cluster --backup-store s3://backups/main --etcd-version 3.7.5 --dry-run
  etcd-manager configure-cluster --quota 8GiB`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !change.changesSpec() && change.quota == 0 {
				return usageError(errors.New("there is nothing to change: give --member-count, --etcd-version or --quota"))
			}
			if err := change.Validate(); err != nil && change.changesSpec() {
				return usageError(err)
			}
			return g.configure(cmd, change, flags)
		},
	}
	cmd.Flags().Func("quota", "The `size` of database at which etcd refuses writes, like 8GiB", change.setQuota)
	cmd.Flags().Func("member-count", "The `number` of voters, from 1 to 9; usually 3 or 5", change.setCount)
	cmd.Flags().Func("etcd-version", "An etcd `release`, or "+builtInVersion+" for the one inside the daemons", change.setVersion)
	flags.bind(cmd)
	return narrates(cmd)
}

// configure checks the quota first and writes it last, so that a refusal of either part changes nothing.
func (g *globals) configure(cmd *cobra.Command, change specFlags, flags consent) error {
	cluster, err := g.loadToChange(cmd)
	if err != nil {
		return err
	}
	var planned operator.QuotaPlan
	if change.quota > 0 {
		if planned, err = cluster.PlanQuota(change.quota); err != nil {
			return err
		}
	}
	result := configureResult{Spec: cluster.Spec, Quota: cmp.Or(change.quota, cluster.Quota), DryRun: flags.dryRun}
	if change.changesSpec() {
		err = g.configureSpec(cmd, cluster, change.SpecChange, flags, &result)
	} else {
		err = cluster.RequireCluster()
	}
	if err != nil {
		return err
	}
	if change.quota == 0 {
		return printResult(cmd, result)
	}
	g.warn(cmd.ErrOrStderr(), planned.Warnings...)
	out, size, restarts := cmd.OutOrStdout(), text.Size(change.quota), model.JoinNames(planned.Restarts)
	switch {
	case flags.dryRun:
		fmt.Fprintf(out, "The quota would be %s. Nothing was changed.\n", size)
	case change.quota == cluster.Quota:
		fmt.Fprintf(out, "The quota is already %s.\n", size)
	default:
		if err := cluster.Files.SetQuota(cmd.Context(), change.quota); err != nil {
			return err
		}
		g.record(cmd.Context(), cmd.ErrOrStderr(), "configure-cluster: a quota of "+size)
		fmt.Fprintf(out, "The quota is now %s.\n", size)
	}
	if restarts != "" {
		g.say(out, "It takes a restart of "+restarts+", one at a time; `etcd-manager status` shows how far that is.")
	}
	return printResult(cmd, result)
}

func (g *globals) configureSpec(cmd *cobra.Command, cluster *operator.Cluster, change operator.SpecChange, flags consent, result *configureResult) error {
	planned, err := cluster.PlanSpec(change, plan.Preview)
	if err != nil {
		return err
	}
	g.warn(cmd.ErrOrStderr(), planned.Warnings...)
	result.Spec = planned.Spec
	for _, step := range planned.Steps {
		result.Steps = append(result.Steps, plannedStep{string(step.Step), g.advise(step.Reason)})
	}
	out := cmd.OutOrStdout()
	if builtIn := etcd.BuiltIn().Actual; (flags.dryRun || flags.asks(cmd)) && len(cluster.SpecLosses(planned.Spec, builtIn)) > 0 {
		if err := g.weigh(cmd, cluster); err != nil {
			return err
		}
		if err := flags.obtain(cmd, g, cluster.SpecLosses(planned.Spec, builtIn)); err != nil {
			return err
		}
	}
	switch {
	case flags.dryRun:
		g.printSpecPlan(out, planned)
	case planned.Spec == cluster.Spec:
		fmt.Fprintf(out, "The spec is already %s.\n", describeSpec(planned.Spec))
	default:
		if err := cluster.Files.SetSpec(cmd.Context(), planned.Spec); err != nil {
			return err
		}
		g.record(cmd.Context(), cmd.ErrOrStderr(), "configure-cluster: "+describeSpec(planned.Spec))
		fmt.Fprintf(out, "The spec is now %s.\n", describeSpec(planned.Spec))
	}
	return nil
}

// builtInVersion is how people name the zero version.
const builtInVersion = "built-in"

func describeSpec(spec model.Spec) string {
	version := "etcd " + spec.EtcdVersion.String()
	if spec.EtcdVersion.IsZero() {
		version = "the built-in etcd"
	}
	return text.Count(spec.MemberCount, "member") + " on " + version
}

func (g *globals) printSpecPlan(w io.Writer, planned operator.SpecPlan) {
	fmt.Fprintf(w, "The spec would be %s. Nothing was changed.\n", describeSpec(planned.Spec))
	if planned.Previewed && len(planned.Steps) == 0 {
		fmt.Fprintln(w, "No step would follow.")
	}
	for i, step := range planned.Steps {
		fmt.Fprintf(w, "%2d. %s: %s\n", i+1, step.Step, text.Clean(g.advise(step.Reason)))
	}
}
