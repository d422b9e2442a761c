package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/backup/history"
	"etcd-manager/cmd/etcd-manager/internal/browse"
	"etcd-manager/internal/model"
)

func newRestoreBackupCommand(g *globals) *cobra.Command {
	var (
		point pointFlags
		flags queueFlags
	)
	cmd := &cobra.Command{
		Use:   "restore-backup [NAME|latest]",
		Short: "Take the cluster back to a backup, a time or a revision",
		Long: `Check a backup, queue its restore and return. A NAME alone is that snapshot;
"latest" is the newest one with its change log. With --to-time or --to-revision
the name may be left out.

It works on a running cluster, which is backed up first and serves until the
restored data is ready, and on blank disks. No daemon needs a restart. At a
terminal it says what would be lost, and asks. --dry-run also counts the objects
that were created, changed and deleted since, as diff --stat does.`,
		Example: `  etcd-manager restore-backup latest --backup-store s3://backups/main --wait
  etcd-manager restore-backup --to-time "10m ago" --backup-store s3://backups/main`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && point.ToTime.IsZero() && point.ToRevision == 0 {
				return usageError(errors.New("say what to restore: a name from list-backups, latest, --to-time or --to-revision"))
			}
			cluster, err := g.loadToChange(cmd)
			if err != nil {
				return err
			}
			_, resolved, err := point.resolve(cmd, g, args)
			if err != nil {
				return err
			}
			if err := cluster.CheckBackup(resolved.Point.Backup, resolved.EtcdVersion); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "This is %s.\n", describePoint(resolved))
			if flags.dryRun {
				if err := showLosses(cmd, g, point.identityFile, resolved); err != nil {
					// The managers may have a key that this machine lacks, so the request is still checked.
					g.warn(cmd.ErrOrStderr(), fmt.Sprintf("which objects would be lost cannot be told: %v", err))
				}
			}
			flags.point = resolved
			return flags.submitTo(cmd, g, cluster, model.Command{Kind: model.CommandRestore, Restore: resolved.Point})
		},
	}
	point.bind(cmd)
	flags.bindFor(cmd, model.CommandRestore)
	return cmd
}

// showLosses sums up what has happened since a point, as far as the store has it.
func showLosses(cmd *cobra.Command, g *globals, identityFile string, resolved backup.Resolved) error {
	if !resolved.Point.Until.IsZero() {
		return fmt.Errorf("the change log cannot be read: %w", backup.ErrNoIdentity)
	}
	flags := readFlags{whatFlags: whatFlags{identityFile: identityFile}}
	return flags.read(cmd, g, nil, func(b *browse.Browser, out io.Writer) error {
		from := history.Point{Backup: resolved.Point.Backup, Revision: resolved.Revision, Time: resolved.Time}
		stat, err := b.Stat(cmd.Context(), from, b.Timeline.Newest())
		if err != nil {
			return err
		}
		fmt.Fprintln(out, "It undoes these changes, heartbeats aside, and any that the store does not have yet:")
		return cmp.Or(stat.Write(out), b.Timeline.Whole())
	})
}
