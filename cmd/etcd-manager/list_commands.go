package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

const recentResults = 10

func newListCommandsCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list-commands",
		Short:   "List the last ten results, and the requests that are queued",
		Example: "  etcd-manager list-commands --backup-store s3://backups/main",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := g.loadCluster(cmd)
			if err != nil {
				return err
			}
			ended, warnings, err := cluster.Files.Finished(cmd.Context(), recentResults)
			if err != nil {
				return err
			}
			g.warn(cmd.ErrOrStderr(), append(cluster.Warnings, warnings...)...)
			all := append([]model.Command{}, ended...)
			for _, c := range cluster.Commands {
				if !slices.ContainsFunc(ended, func(e model.Command) bool { return e.ID == c.ID }) {
					all = append(all, c)
				}
			}
			if len(all)+len(warnings) == 0 {
				if err := g.noStore(cmd); err != nil {
					return err
				}
			}
			for _, c := range all {
				if c.Result != nil {
					c.Result.Message = g.advise(c.Result.Message)
				}
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), all)
			}
			return printCommands(cmd.OutOrStdout(), all, time.Now())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "Print a JSON array")
	return cmd
}

func printCommands(w io.Writer, commands []model.Command, now time.Time) error {
	if len(commands) == 0 {
		fmt.Fprintln(w, "No command is queued, and none has run.")
		return nil
	}
	table := text.Table(w)
	fmt.Fprintln(table, "ID\tAGE\tREQUEST\tSTATE")
	for _, c := range commands {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", c.ID, text.Age(now.Sub(c.Created)), describeRequest(c), text.Clean(commandState(c, now)))
	}
	return table.Flush()
}

func commandState(c model.Command, now time.Time) string {
	switch r := c.Result; {
	case r.Done():
		return fmt.Sprintf("%s: %s", r.State, r.Message)
	case r != nil:
		return fmt.Sprintf("%s, %d%%: %s", r.State, r.Percent, r.Message)
	case operator.Expired(c, now):
		return "expired"
	case c.Upstream:
		return "queued by kOps' etcd-manager-ctl"
	}
	return "queued"
}

func newDeleteCommandCommand(g *globals) *cobra.Command {
	return narrates(&cobra.Command{
		Use:   "delete-command ID|BACKUP",
		Short: "Withdraw a request, by its ID or by the backup that it would restore",
		Long: `Withdraw a queued request. A restore, recovery or reset on which the members
have already agreed is finished all the same.`,
		Example: "  etcd-manager delete-command 2026-12-25T09:37:32Z-000002 --backup-store s3://backups/main",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, err := g.loadToChange(cmd)
			if err != nil {
				return err
			}
			withdrawn, err := cluster.Withdraw(cmd.Context(), args[0])
			for _, c := range withdrawn {
				g.recordWithdrawn(cmd.Context(), cmd.ErrOrStderr(), c)
				fmt.Fprintf(cmd.OutOrStdout(), "Withdrew %s: %s\n", c.ID, describeRequest(c))
				if c.Result != nil {
					g.warn(cmd.ErrOrStderr(), "it had begun, and what it did stands: see `etcd-manager status`")
				}
			}
			if err == nil && len(withdrawn) == 0 {
				err = notQueued(args[0])
			}
			if err != nil {
				return err
			}
			return printResult(cmd, withdrawn)
		},
	})
}

func notQueued(name string) error {
	return fmt.Errorf("no queued command has the ID, or restores the backup, %.140q: `etcd-manager list-commands` shows what is queued and what has ended", name)
}
