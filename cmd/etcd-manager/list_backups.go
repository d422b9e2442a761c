package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

func newListBackupsCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list-backups",
		Short: "List the backups, and how far the change log reaches from each",
		Long: `List the backups, oldest first. With the change log, a backup restores any moment
from the time in its name to the time under RESTORES UP TO. A backup that is
marked as a fork is of a history that the cluster left behind, as when all its
disks were put back to an earlier state.`,
		Example: "  etcd-manager list-backups --backup-store s3://backups/main",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			repo, err := g.openBackups(cmd, backup.Encryption{})
			if err != nil {
				return err
			}
			backups, damaged, err := repo.ListWithDamaged(cmd.Context())
			if err == nil && len(backups)+len(damaged) == 0 {
				err = g.noStore(cmd)
			}
			if err != nil {
				return err
			}
			for _, name := range damaged {
				g.warn(cmd.ErrOrStderr(), "backup "+name+" is damaged, and cannot be restored")
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), append([]backup.Info{}, backups...))
			}
			if len(backups) == 0 && len(damaged) > 0 {
				return errors.New("no backup can be restored: `etcd-manager verify-backup --all` gives the causes")
			}
			return g.printBackups(cmd.OutOrStdout(), backups, time.Now())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "Print a JSON array")
	return cmd
}

func (g *globals) printBackups(w io.Writer, backups []backup.Info, now time.Time) error {
	if len(backups) == 0 {
		fmt.Fprintln(w, "The store holds no backup yet.")
		return nil
	}
	table := text.Table(w)
	fmt.Fprintln(table, "NAME\tAGE\tSIZE\tETCD\tREVISION\tRESTORES UP TO")
	var forks []model.Fork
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
		if b.Fork != nil && !b.Fork.Unproven {
			if !slices.Contains(forks, *b.Fork) {
				forks = append(forks, *b.Fork)
			}
			reach += fmt.Sprintf(" (fork %d)", slices.Index(forks, *b.Fork)+1)
		}
		if b.Kept != "" {
			reach += " (kept as " + b.Kept + ")"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", b.Name, text.Age(now.Sub(b.Time)), size, cmp.Or(b.EtcdVersion.String(), "-"), revision, reach)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for i, f := range forks {
		fmt.Fprintln(w)
		g.say(w, fmt.Sprintf("Fork %d: the cluster went back in time, and left behind a history that ends at revision %d, of %s.", i+1, f.Revision, f.Time.UTC().Format(time.RFC3339)))
		g.say(w, fmt.Sprintf("latest is not of that history. `etcd-manager restore-backup %s --to-revision %d` puts it in place of the live one.", f.Backup, f.Revision))
	}
	return nil
}
