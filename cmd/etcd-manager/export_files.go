package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"etcd-manager/backup/included"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

type exportedFiles struct {
	Backup string   `json:"backup"`
	Files  []string `json:"files"`
	DryRun bool     `json:"dryRun,omitempty"`
}

func newExportFilesCommand(g *globals) *cobra.Command {
	var (
		identityFile string
		flags        consent
	)
	cmd := &cobra.Command{
		Use:   "export-files [NAME|latest] DIR",
		Short: "Write out the files that --backup-include keeps with a backup",
		Long: `Write the files of a backup, the latest by default, below DIR: each under its
whole path and with its mode, so "/" puts them back in place. Nothing is written
outside DIR. A file that exists and differs is replaced only with --yes, or if
you agree at a terminal. --dry-run lists them.`,
		Example: "  etcd-manager export-files latest ./files --backup-store s3://backups/main --backup-identity-file backup.key",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, dir := model.LatestBackup, args[len(args)-1]
			if len(args) == 2 {
				name = args[0]
			}
			if strings.TrimSpace(dir) == "" || dir == "-" || len(args) == 1 && dir == model.LatestBackup {
				return usageError(errors.New("name the folder to write to, like ./files"))
			}
			repo, err := g.openToRead(cmd, identityFile)
			if err != nil {
				return err
			}
			files, err := repo.FilesOf(cmd.Context(), name)
			if err != nil {
				return g.orNoStore(cmd, err)
			}
			g.warn(cmd.ErrOrStderr(), files.Warnings...)
			replace, err := agreeToConflicts(cmd, g, flags, dir, files.List)
			if err != nil {
				return err
			}
			summary := "Would write %s of backup %s.\nNothing was changed.\n"
			if !flags.dryRun {
				if err := included.Export(dir, files.List, replace); err != nil {
					return err
				}
				summary = "Wrote %s of backup %s.\n"
			}
			result := exportedFiles{Backup: files.Backup, DryRun: flags.dryRun}
			for _, f := range files.List {
				if !f.Mode.IsDir() {
					result.Files = append(result.Files, filepath.Join(dir, f.Path))
					fmt.Fprintln(cmd.OutOrStdout(), f.Mode, text.Clean(filepath.Join(dir, f.Path)))
				}
			}
			fmt.Fprintf(cmd.OutOrStdout(), summary, text.Count(len(result.Files), "file"), files.Backup)
			return printResult(cmd, result)
		},
	}
	bindIdentityFile(cmd, &identityFile)
	flags.bind(cmd)
	return narrates(cmd)
}

// agreeToConflicts returns the files that may be replaced.
func agreeToConflicts(cmd *cobra.Command, g *globals, flags consent, dir string, files []included.File) ([]string, error) {
	conflicts, err := included.Conflicts(dir, files)
	switch {
	case err != nil || len(conflicts) == 0:
		return nil, err
	case !flags.yes && !flags.dryRun && !flags.asks(cmd):
		return nil, fmt.Errorf("%s would be replaced, the first being %s, so nothing was written: name an empty folder, or add --yes", text.Count(len(conflicts), "file"), conflicts[0])
	}
	var losses []string
	for _, path := range conflicts {
		losses = append(losses, path+" exists and differs, and is replaced.")
	}
	return conflicts, flags.obtain(cmd, g, losses)
}
