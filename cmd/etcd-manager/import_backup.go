package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
)

func newImportBackupCommand(g *globals) *cobra.Command {
	var (
		recipients []string
		flags      queueFlags
	)
	cmd := &cobra.Command{
		Use:   "import-backup FILE",
		Short: "Store a plain etcd snapshot as a backup",
		Long: `Check a file and store it as a backup: what "etcdctl snapshot save" wrote, gzipped
or not, or a stopped member's member/snap/db. Nothing is restored until
restore-backup asks for it. TMPDIR needs room for the database.`,
		Example: "  etcd-manager import-backup snapshot.db --backup-store s3://backups/main",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			repo, err := g.openBackups(recipients, "")
			if err != nil {
				return err
			}
			cluster, err := g.loadCluster(cmd)
			if err != nil {
				return err
			}
			backups, err := repo.List(cmd.Context())
			if err != nil {
				return err
			}
			if n := len(backups); n > 0 && backups[n-1].Encrypted && len(recipients) == 0 {
				const question = "This store's backups are encrypted, and there is no --backup-recipient. Store this one in the clear?"
				if err := confirm(cmd, question, flags.yes); err != nil {
					return err
				}
			}
			var name string
			err = inWorkspace(cmd, "importing", func(w backup.Workspace) (err error) {
				name, err = repo.Import(cmd.Context(), args[0], cluster.Spec, w)
				return err
			})
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Imported as %s\n`etcd-manager restore-backup %[1]s` restores it.\n", name)
			}
			return err
		},
	}
	cmd.Flags().StringArrayVar(&recipients, "backup-recipient", nil, "An age public `key` to encrypt to (repeats)")
	flags.bindYes(cmd)
	return cmd
}
