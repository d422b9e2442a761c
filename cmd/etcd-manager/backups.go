package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/backup/restore"
	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/internal/model"
)

// backupCommands take, list, test, move and restore backups, and read the past from them.
func backupCommands(g *globals) []*cobra.Command {
	return []*cobra.Command{
		newBackupCommand(g), newListBackupsCommand(g), newVerifyBackupCommand(g),
		newExportBackupCommand(g), newImportBackupCommand(g), newRestoreBackupCommand(g),
		newHistoryCommand(g), newShowCommand(g), newDiffCommand(g), newUsageCommand(g),
	}
}

func newBackupCommand(g *globals) *cobra.Command {
	return queuePlain(g, model.CommandBackup, &cobra.Command{
		Use:     "backup",
		Short:   "Ask the cluster for a snapshot now",
		Example: "  etcd-manager backup --backup-store s3://backups/main --wait",
	})
}

func (g *globals) openBackups(cmd *cobra.Command, keys backup.Encryption) (*backup.Repository, error) {
	s, err := g.openStore(cmd)
	if err != nil {
		return nil, err
	}
	repo, err := backup.Open(s, keys)
	return repo, usageError(err)
}

// inWorkspace runs work in a private temporary directory, with a progress bar
// if there is a terminal to draw it on.
func inWorkspace(cmd *cobra.Command, doing string, work func(restore.Workspace) error) error {
	dir, err := os.MkdirTemp("", "etcd-manager-")
	if err != nil {
		return fmt.Errorf("%w: set TMPDIR to a directory with room for the database", err)
	}
	w, bar := restore.Workspace{Dir: dir, Env: os.Environ()}, newProgressBar(cmd.ErrOrStderr())
	defer bar.clear()
	if bar.columns > 0 {
		w.Progress = func(percent int) { bar.show(operator.Progress{Percent: percent, Message: doing}) }
	}
	return errors.Join(work(w), os.RemoveAll(dir))
}
