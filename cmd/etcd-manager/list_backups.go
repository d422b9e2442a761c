package main

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/internal/text"
)

func newListBackupsCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list-backups",
		Short: "List the backups, and how far the change log reaches from each",
		Long: `List the backups, oldest first. With the change log, a backup restores any moment
from the time in its name to the time under RESTORES UP TO.`,
		Example: "  etcd-manager list-backups --backup-store s3://backups/main",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			repo, err := g.openBackups(nil, "")
			if err != nil {
				return err
			}
			backups, err := repo.List(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), append([]backup.Info{}, backups...))
			}
			return printBackups(cmd.OutOrStdout(), backups, time.Now())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "Print a JSON array")
	return cmd
}

func printBackups(w io.Writer, backups []backup.Info, now time.Time) error {
	if len(backups) == 0 {
		fmt.Fprintln(w, "The store holds no backup.")
		return nil
	}
	table := text.Table(w)
	fmt.Fprintln(table, "NAME\tAGE\tSIZE\tETCD\tREVISION\tRESTORES UP TO")
	for _, b := range backups {
		size, revision, reach := text.Size(b.Size), "-", "-"
		if b.Encrypted {
			size += ", encrypted"
		}
		if b.Revision != 0 {
			revision = fmt.Sprint(b.Revision)
		}
		if b.ToRevision > b.Revision {
			reach = fmt.Sprintf("%s, revision %d", b.To.UTC().Format(time.RFC3339), b.ToRevision)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", b.Name, text.Age(now.Sub(b.Time)), size, cmp.Or(b.EtcdVersion.String(), "-"), revision, reach)
	}
	return table.Flush()
}
