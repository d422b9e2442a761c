package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/backup/restore"
)

func newImportBackupCommand(g *globals) *cobra.Command {
	var (
		keys  backup.Encryption
		flags consent
	)
	cmd := &cobra.Command{
		Use:   "import-backup FILE",
		Short: "Store a plain etcd snapshot as a backup",
		Long: `Check a file and store it as a backup: what "etcdctl snapshot save" wrote, plain or
as a zip, gzip, bzip2 or age file, or a stopped member's member/snap/db. Nothing is
restored until restore-backup asks for it. TMPDIR needs room for the database. It
is encrypted as the store's other backups are. "-" is standard input, for which
TMPDIR needs room too.`,
		Example: "  etcd-manager import-backup snapshot.db --backup-store s3://backups/main",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, err := g.loadToChange(cmd)
			if err != nil {
				return err
			}
			node := g.target.Cluster
			if len(keys.Recipients) == 0 && !keys.Off {
				keys.Recipients, keys.Off = node.BackupRecipients, node.BackupUnencrypted
			}
			keys.IdentityFile = cmp.Or(keys.IdentityFile, node.BackupIdentityFile)
			repo, err := g.openBackups(cmd, keys)
			if err != nil {
				return err
			}
			file, err := g.stdin.file(cmd, "FILE", args[0], maxSnapshot)
			if err != nil {
				return err
			}
			if _, err := os.Stat(file); err != nil {
				return err
			}
			if flags.dryRun {
				g.say(cmd.OutOrStdout(), fmt.Sprintf("Would import %s into %s. Nothing was changed.", args[0], g.store))
				return printResult(cmd, fileResult{File: args[0], DryRun: true})
			}
			var name string
			err = inWorkspace(cmd, "importing", func(w restore.Workspace) (err error) {
				name, err = restore.Import(cmd.Context(), repo, file, cluster.Spec, w)
				return err
			})
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Imported as", name)
			g.say(cmd.OutOrStdout(), "`etcd-manager restore-backup "+name+"` restores it.")
			return printResult(cmd, fileResult{File: args[0], Backup: name})
		},
	}
	cmd.Flags().StringArrayVar(&keys.Recipients, "backup-recipient", nil, "An age public `key` to encrypt to (repeats)")
	cmd.Flags().StringVar(&keys.IdentityFile, "backup-identity-file", "", "A `file` of age private keys, which decrypt FILE and name the keys to encrypt to")
	cmd.Flags().BoolVar(&keys.Off, "backup-unencrypted", false, "Store it in the clear, although the store's backups are encrypted")
	flags.bind(cmd)
	return narrates(cmd)
}
