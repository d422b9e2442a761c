package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/backup/restore"
	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/internal/fsutil"
)

// backupCommands take, list, test, move and restore backups, and read the past from them.
func backupCommands(g *globals) []*cobra.Command {
	return []*cobra.Command{
		newBackupCommand(g), newListBackupsCommand(g), newVerifyBackupCommand(g),
		newExportBackupCommand(g), newImportBackupCommand(g), newRestoreBackupCommand(g),
		newReleaseBackupCommand(g), newExportFilesCommand(g), newListDrillsCommand(g),
		newHistoryCommand(g), newShowCommand(g), newDiffCommand(g), newUsageCommand(g),
	}
}

func (g *globals) openBackups(cmd *cobra.Command, keys backup.Encryption) (*backup.Repository, error) {
	s, err := g.openStore(cmd)
	if err != nil {
		return nil, err
	}
	if keys.IdentityFile, err = g.stdin.file(cmd, "--backup-identity-file", keys.IdentityFile, fsutil.MaxKeyFile); err != nil {
		return nil, err
	}
	repo, err := backup.Open(s, keys)
	return repo, usageError(err)
}

// openToRead opens the backups with the identity file that was given, or else the node's.
func (g *globals) openToRead(cmd *cobra.Command, identityFile string) (*backup.Repository, error) {
	if _, err := g.openStore(cmd); err != nil {
		return nil, err
	}
	return g.openBackups(cmd, backup.Encryption{IdentityFile: g.identityFile(cmd, identityFile)})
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
