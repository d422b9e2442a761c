package main

import (
	"cmp"
	"errors"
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
		all     bool
	)
	cmd := &cobra.Command{
		Use:   "verify-backup [NAME|latest]",
		Short: "Restore a backup into a throw-away etcd on this machine",
		Long: `Restore a backup, the latest by default, into a throw-away etcd and count its keys.
The cluster is not touched. It runs the backup's etcd version if --etcd-dir has
it, and else the built-in one. TMPDIR needs room for the database twice.

With --all it restores nothing, and reads every snapshot, log segment and set of
included files to its end instead. What is damaged is marked so in the store, and
is then neither listed nor restored. Without the key of an encrypted file it checks
what it can, and says so.`,
		Example: `  etcd-manager verify-backup --backup-store s3://backups/main
  etcd-manager verify-backup --all`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if all && (len(args) > 0 || point.ToRevision != 0 || !point.ToTime.IsZero()) {
				return usageError(errors.New("--all checks every backup: leave out the name, --to-time and --to-revision"))
			} else if all {
				return g.verifyAll(cmd, point.identityFile, asJSON)
			}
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
			fmt.Fprintf(cmd.OutOrStdout(), "Backup %s restores in etcd %s: %s, %s, at revision %d.\n",
				resolved.Point.Backup, v.EtcdVersion, describeKeys(v.Keys), text.Size(v.Size), v.Revision)
			if objects := describeObjects(v.Objects); objects != "" {
				fmt.Fprintf(cmd.OutOrStdout(), "Kubernetes: %s.\n", objects)
			}
			for _, object := range v.Objects.Examples {
				fmt.Fprintln(cmd.OutOrStdout(), "Cannot be decoded:", text.Clean(object))
			}
			return nil
		},
	}
	point.bind(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "Check every stored file, and mark the damaged ones")
	cmd.Flags().StringVar(&etcdDir, "etcd-dir", "", "The `directory` that holds etcd-vX.Y.Z/etcd; the daemon's by default, else /opt")
	cmd.Flags().BoolVar(&asJSON, "json", false, "Print JSON")
	return cmd
}
