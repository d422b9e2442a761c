package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
)

func newBackupCommand(g *globals) *cobra.Command {
	var (
		flags queueFlags
		keep  string
	)
	cmd := &cobra.Command{
		Use:   "backup",
		Short: "Ask the cluster for a snapshot now",
		Long: `Ask the cluster for a snapshot now. With --keep, retention leaves it alone until
release-backup, and its name stands for it wherever a backup is named.`,
		Example: `  etcd-manager backup --backup-store s3://backups/main --wait
  etcd-manager backup --keep before-upgrade --wait`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flag("keep").Changed {
				return flags.submit(cmd, g, model.Command{Kind: model.CommandBackup})
			}
			switch _, taken, err := g.findKept(cmd, keep); {
			case err != nil:
				return err
			case taken != "":
				return backup.LabelTaken(keep, taken)
			}
			return flags.submit(cmd, g, model.Command{Kind: model.CommandKeep, Keep: keep})
		},
	}
	cmd.Flags().StringVar(&keep, "keep", "", "Keep the snapshot under this `name` until it is released")
	flags.bindFor(cmd, model.CommandBackup)
	return cmd
}

func newReleaseBackupCommand(g *globals) *cobra.Command {
	var flags consent
	cmd := &cobra.Command{
		Use:   "release-backup NAME",
		Short: "Give a kept backup back to retention",
		Long: `Undo backup --keep NAME. The backup then expires as any other of its age, which
may be at the next pruning. A copy of the store keeps it until it is released there too.`,
		Example: "  etcd-manager release-backup before-upgrade --backup-store s3://backups/main",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			repo, name, err := g.findKept(cmd, args[0])
			if err != nil {
				return err
			}
			if _, err := g.loadToChange(cmd); err != nil {
				return err
			}
			if name == "" {
				return fmt.Errorf("no backup is kept as %s: `etcd-manager list-backups` shows those that are", args[0])
			}
			if flags.dryRun || flags.asks(cmd) {
				if err := flags.obtain(cmd, g, []string{fmt.Sprintf("Backup %s loses the name %s, and the next pruning may delete it.", name, args[0])}); err != nil {
					return err
				}
			}
			if flags.dryRun {
				fmt.Fprintln(cmd.OutOrStdout(), "Nothing was changed.")
			} else if err := repo.Release(cmd.Context(), args[0]); err != nil {
				return err
			} else {
				fmt.Fprintf(cmd.OutOrStdout(), "Released %s: backup %s now expires as any other.\n", args[0], name)
			}
			return printResult(cmd, struct {
				Released string `json:"released"`
				Backup   string `json:"backup"`
				DryRun   bool   `json:"dryRun,omitempty"`
			}{args[0], name, flags.dryRun})
		},
	}
	flags.bind(cmd)
	return narrates(cmd)
}

// findKept returns the backup that is kept under a label, or "".
func (g *globals) findKept(cmd *cobra.Command, label string) (repo *backup.Repository, name string, err error) {
	if err := model.CheckKeptName(label); err != nil {
		return nil, "", usageError(err)
	}
	if repo, err = g.openBackups(cmd, backup.Encryption{}); err == nil {
		name, err = repo.KeptAs(cmd.Context(), label)
	}
	return repo, name, err
}
