package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/text"
)

func newExportBackupCommand(g *globals) *cobra.Command {
	var point pointFlags
	cmd := &cobra.Command{
		Use:   "export-backup NAME|latest FILE",
		Short: "Write a backup as a plain etcd snapshot, which etcdutl restores",
		Long: `Write a backup, with the change log if asked, as a plain etcd snapshot: neither
compressed nor encrypted. FILE must not exist; "-" is standard output. Replaying
the log needs room for the database in TMPDIR.`,
		Example: "  etcd-manager export-backup latest snapshot.db --backup-store s3://backups/main",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			repo, resolved, err := point.resolve(cmd, g, args[:1])
			if err != nil {
				return err
			}
			export := func(out io.Writer) error {
				return inWorkspace(cmd, "exporting "+resolved.Point.Backup, func(w backup.Workspace) error {
					return repo.Export(cmd.Context(), resolved.Point, out, w)
				})
			}
			file, stdout := args[1], cmd.OutOrStdout()
			if file == "-" {
				if isTerminal(stdout) {
					return usageError(errors.New("a snapshot is binary: name a file, or redirect the output"))
				}
				return export(stdout)
			}
			if err := writeNewFile(file, export); err != nil {
				return err
			}
			fmt.Fprintf(stdout, "Wrote %s: %s.\n", text.Clean(file), describePoint(resolved))
			return nil
		},
	}
	point.bind(cmd)
	return cmd
}

// writeNewFile makes a private file that appears whole or not at all.
func writeNewFile(path string, fill func(io.Writer) error) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists: name a new file", path)
	}
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".tmp*")
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	if err = errors.Join(fill(f), f.Sync(), f.Close()); err == nil {
		err = fsutil.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}
