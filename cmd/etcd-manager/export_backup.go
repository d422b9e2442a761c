package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/backup/restore"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/text"
)

func newExportBackupCommand(g *globals) *cobra.Command {
	var (
		point pointFlags
		flags consent
	)
	cmd := &cobra.Command{
		Use:   "export-backup NAME|latest FILE",
		Short: "Write a backup as a plain etcd snapshot, which etcdutl restores",
		Long: `Write a backup, with the change log if asked, as a plain etcd snapshot: neither
compressed nor encrypted. "-" is standard output. A FILE that exists is replaced
only with --yes, or if you agree at a terminal. Replaying the log needs room for
the database in TMPDIR.`,
		Example: "  etcd-manager export-backup latest snapshot.db --backup-store s3://backups/main",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, stdout := args[1], cmd.OutOrStdout()
			if !flags.dryRun {
				if err := checkBinaryOutput(cmd, file, "a snapshot"); err != nil {
					return err
				}
			}
			repo, resolved, err := point.resolve(cmd, g, args[:1])
			if err != nil {
				return err
			}
			export := func(out io.Writer) error {
				return inWorkspace(cmd, "exporting "+resolved.Point.Backup, func(w restore.Workspace) error {
					return restore.Export(cmd.Context(), repo, resolved.Point, out, w)
				})
			}
			if file != standardStream {
				if err := agreeToReplace(cmd, g, flags, file); err != nil {
					return err
				}
			}
			if flags.dryRun {
				fmt.Fprintf(stdout, "Would write %s: %s.\nNothing was changed.\n", text.Clean(file), describePoint(resolved))
				return printResult(cmd, exported(file, resolved, true))
			}
			if file == standardStream {
				return export(stdout)
			}
			if err := writeWhole(file, export); err != nil {
				return err
			}
			fmt.Fprintf(stdout, "Wrote %s: %s.\n", text.Clean(file), describePoint(resolved))
			return printResult(cmd, exported(file, resolved, false))
		},
	}
	point.bind(cmd)
	flags.bind(cmd)
	return narrates(cmd)
}

func agreeToReplace(cmd *cobra.Command, g *globals, flags consent, path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s exists, and is not a plain file: name a new file", path)
	case !flags.yes && !flags.dryRun && !flags.asks(cmd):
		return fmt.Errorf("%s exists: name a new file, or add --yes to replace it", path)
	}
	return flags.obtain(cmd, g, []string{fmt.Sprintf("%s exists, and its content is lost: %s, written at %s (%s ago).",
		path, text.Size(info.Size()), info.ModTime().UTC().Format(time.RFC3339), text.Age(time.Since(info.ModTime())))})
}

// writeWhole makes a private file that appears whole or not at all.
func writeWhole(path string, fill func(io.Writer) error) error {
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
