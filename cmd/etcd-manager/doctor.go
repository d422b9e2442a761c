package main

import (
	"cmp"
	"io"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/cmd/etcd-manager/internal/doctor"
	"etcd-manager/cmd/etcd-manager/internal/locate"
)

func newDoctorCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this node's set-up, and change nothing",
		Long: `Check permissions, certificates, cloud credentials, volume tags, the node's address,
ports, its member and data directory, etcd's alarms, peers, clocks, the store and
its keys, etcd's binaries and settings, disk space and sync latency. Each
failure names its fix. It takes the daemon's flags, and without them reads
` + config.DefaultFile + `. Run it as the daemon's user, with the daemon's
environment or --env-file.

Exit codes: 0 nothing failed, 1 a check failed, 2 wrong usage.`,
		Example: `  sudo etcd-manager doctor
  sudo etcd-manager doctor --config main.yaml --env-file credentials.env --json`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "Print a JSON array with an object for each check")
	flags := config.Bind(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, _, err := g.loadDaemon(cmd, flags, (*locate.Node).Meant)
		if err != nil {
			return err
		}
		findings := doctor.Examine(cmd.Context(), cfg)
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		for i, f := range findings {
			advice := g.target.Advice
			advice.Cluster = cmp.Or(f.Cluster, advice.Cluster)
			findings[i].Detail, findings[i].Fix = advice.Complete(f.Detail), advice.Complete(f.Fix)
		}
		if asJSON {
			err = printJSON(cmd.OutOrStdout(), findings)
		} else {
			_, err = io.WriteString(cmd.OutOrStdout(), doctor.Render(findings))
		}
		if err == nil && doctor.Count(findings, doctor.Fail) > 0 {
			return &codedError{code: exitError}
		}
		return err
	}
	return cmd
}
