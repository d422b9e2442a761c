package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/cmd/etcd-manager/internal/operator"
)

// noStore fails if the opened store is known to hold nothing of any cluster, so that a mistyped
// path does not pass for a cluster without backups. A command asks once it has found nothing.
func (g *globals) noStore(cmd *cobra.Command) error {
	cluster, err := operator.Load(cmd.Context(), g.store)
	if err != nil || cluster.RequireCluster() == nil || cluster.Owner != "" || len(cluster.Commands)+len(cluster.Warnings) > 0 {
		return nil //nolint:nilerr // Files that cannot be read are not absent.
	}
	repo, err := g.openBackups(cmd, backup.Encryption{})
	if err != nil {
		return err
	}
	if backups, err := repo.List(cmd.Context()); err != nil || len(backups) > 0 {
		return err
	}
	return fmt.Errorf("%s is not a backup store: it holds no backup, and no sign of a cluster. Check --backup-store, which names one cluster's own folder", g.store)
}

// orNoStore replaces a refusal by its deeper cause, if that is a path with no store.
func (g *globals) orNoStore(cmd *cobra.Command, err error) error {
	if backup.IsRefusal(err) {
		if cause := g.noStore(cmd); cause != nil {
			return cause
		}
	}
	return err
}
