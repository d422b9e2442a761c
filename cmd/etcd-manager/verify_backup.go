package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

func newVerifyBackupCommand(g *globals) *cobra.Command {
	var (
		point   pointFlags
		etcdDir string
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:   "verify-backup [NAME|latest]",
		Short: "Restore a backup into a throw-away etcd on this machine",
		Long: `Restore a backup, the latest by default, into a throw-away etcd and count its keys.
The cluster is not touched. It runs the backup's etcd version if --etcd-dir has
it, and else the built-in one. TMPDIR needs room for the database twice.`,
		Example: "  etcd-manager verify-backup --backup-store s3://backups/main",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			repo, resolved, err := point.resolve(cmd, g, args)
			if err != nil {
				return err
			}
			binary, found := model.Resolve(etcd.NewFinder(cmp.Or(etcdDir, g.target.Cluster.EtcdDir)).Binaries(cmd.Context()), resolved.EtcdVersion)
			if !found {
				binary = etcd.BuiltIn()
			}
			var v restore.Verified
			err = inWorkspace(cmd, "restoring "+resolved.Point.Backup, func(w restore.Workspace) (err error) {
				w.Binary = binary
				v, err = restore.Verify(cmd.Context(), repo, resolved.Point, w)
				return err
			})
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), struct {
					Backup string `json:"backup"`
					restore.Verified
				}{resolved.Point.Backup, v})
			}
			keys := text.Count(int(v.Keys), "key")
			if v.Keys < 0 {
				keys = "keys that etcd's authentication hides"
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Backup %s restores in etcd %s: %s, %s, at revision %d.\n",
				resolved.Point.Backup, v.EtcdVersion, keys, text.Size(v.Size), v.Revision)
			return nil
		},
	}
	point.bind(cmd)
	cmd.Flags().StringVar(&etcdDir, "etcd-dir", "", "The `directory` that holds etcd-vX.Y.Z/etcd; the daemon's by default, else /opt")
	cmd.Flags().BoolVar(&asJSON, "json", false, "Print JSON")
	return cmd
}
