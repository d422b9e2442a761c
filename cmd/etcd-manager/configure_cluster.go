package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/controller/plan"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// specFlags fills in the fields of a change as their flags are parsed.
type specFlags struct{ operator.SpecChange }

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

func newConfigureClusterCommand(g *globals) *cobra.Command {
	var (
		change specFlags
		flags  consent
	)
	cmd := &cobra.Command{
		Use:   "configure-cluster",
		Short: "Change the member count or the etcd version",
		Long: `Change the spec. The field that is not given keeps its value. The cluster follows
within seconds, one member at a time. A version that the members cannot reach
safely, going by their last report, is refused. At a terminal it asks before the
cluster shrinks, or goes to an older etcd. --dry-run prints the steps.`,
		Example: `  etcd-manager configure-cluster --backup-store s3://backups/main --member-count 5
  etcd-manager configure-cluster --backup-store s3://backups/main --etcd-version 3.7.5 --dry-run`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := change.Validate(); err != nil {
				return usageError(err)
			}
			cluster, err := g.loadToChange(cmd)
			if err != nil {
				return err
			}
			planned, err := cluster.PlanSpec(change.SpecChange, plan.Preview)
			if err != nil {
				return err
			}
			g.warn(cmd.ErrOrStderr(), planned.Warnings...)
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
				fmt.Fprintf(out, "The spec is now %s.\n", describeSpec(planned.Spec))
			}
			return nil
		},
	}
	cmd.Flags().Func("member-count", "The `number` of voters, from 1 to 9; usually 3 or 5", change.setCount)
	cmd.Flags().Func("etcd-version", "An etcd `release`, or "+builtInVersion+" for the one inside the daemons", change.setVersion)
	flags.bind(cmd)
	return cmd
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
