package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/internal/request"
)

// backupCommands take, list, test, move and restore backups.
func backupCommands(g *globals) []*cobra.Command {
	return []*cobra.Command{
		newBackupCommand(g), newListBackupsCommand(g), newVerifyBackupCommand(g),
		newExportBackupCommand(g), newImportBackupCommand(g), newRestoreBackupCommand(g),
	}
}

func newBackupCommand(g *globals) *cobra.Command {
	return queuePlain(g, model.CommandBackup, &cobra.Command{
		Use:     "backup",
		Short:   "Ask the cluster for a snapshot now",
		Example: "  etcd-manager backup --backup-store s3://backups/main --wait",
	})
}

func (g *globals) openBackups(recipients []string, identityFile string) (*backup.Repository, error) {
	s, err := g.openStore()
	if err != nil {
		return nil, err
	}
	repo, err := backup.Open(s, recipients, identityFile)
	return repo, usageError(err)
}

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
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tAGE\tSIZE\tETCD\tREVISION\tRESTORES UP TO")
	for _, b := range backups {
		size, revision, reach := formatSize(b.Size), "-", "-"
		if b.Encrypted {
			size += ", encrypted"
		}
		if b.Revision != 0 {
			revision = fmt.Sprint(b.Revision)
		}
		if b.ToRevision > b.Revision {
			reach = fmt.Sprintf("%s, revision %d", b.To.UTC().Format(time.RFC3339), b.ToRevision)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", b.Name, formatAge(max(0, now.Sub(b.Time))), size, cmp.Or(b.EtcdVersion.String(), "-"), revision, reach)
	}
	return table.Flush()
}

// pointFlags name one state of the past.
type pointFlags struct {
	backup.Request
	identityFile string
}

func (p *pointFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Func("to-time", `Stop the change log at this `+"`time`"+`, like 2026-12-25T09:30:00Z or "10m ago"`, func(value string) (err error) {
		p.ToTime, err = backup.ParseTime(value, time.Now())
		return err
	})
	flags.Func("to-revision", "Stop the change log at this `revision`", func(value string) (err error) {
		if p.ToRevision, err = strconv.ParseInt(strings.TrimSpace(value), 10, 64); err != nil || p.ToRevision < 1 {
			return errors.New("write a revision, which is a whole number from 1")
		}
		return nil
	})
	flags.StringVar(&p.identityFile, "backup-identity-file", "", "The `file` of age private keys that decrypt backups")
}

// resolve pins the state that the flags and an optional name mean.
func (p *pointFlags) resolve(cmd *cobra.Command, g *globals, names []string) (*backup.Repository, backup.Resolved, error) {
	if p.ToRevision != 0 && !p.ToTime.IsZero() {
		return nil, backup.Resolved{}, usageError(errors.New("give --to-time or --to-revision, not both"))
	}
	if p.Name = backup.Latest; len(names) > 0 {
		p.Name = names[0]
	}
	repo, err := g.openBackups(nil, p.identityFile)
	if err != nil {
		return nil, backup.Resolved{}, err
	}
	resolved, err := repo.Resolve(cmd.Context(), p.Request)
	if err == nil && resolved.Warning != "" {
		printWarnings(cmd.ErrOrStderr(), resolved.Warning)
	}
	return repo, resolved, err
}

func describePoint(r backup.Resolved) string {
	text := fmt.Sprintf("the state of %s (%s ago)", r.Time.UTC().Format(time.RFC3339), formatAge(max(0, time.Since(r.Time))))
	if r.Revision != 0 {
		text += fmt.Sprint(", at revision ", r.Revision)
	}
	return text
}

// inWorkspace runs work in a private temporary directory, with a progress bar
// if there is a terminal to draw it on.
func inWorkspace(cmd *cobra.Command, doing string, work func(backup.Workspace) error) error {
	dir, err := os.MkdirTemp("", "etcd-manager-")
	if err != nil {
		return fmt.Errorf("%w: set TMPDIR to a directory with room for the database", err)
	}
	w, bar := backup.Workspace{Dir: dir, Env: os.Environ()}, newProgressBar(cmd.ErrOrStderr())
	defer bar.clear()
	if bar.columns > 0 {
		w.Progress = func(percent int) { bar.show(request.Progress{Percent: percent, Message: doing}) }
	}
	return errors.Join(work(w), os.RemoveAll(dir))
}
