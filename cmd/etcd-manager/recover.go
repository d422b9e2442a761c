package main

import (
	"github.com/spf13/cobra"

	"etcd-manager/internal/model"
)

func newRecoverCommand(g *globals) *cobra.Command {
	return queuePlain(g, model.CommandRecover, &cobra.Command{
		Use:   "recover",
		Short: "After lost quorum, found a new cluster from the best survivor",
		Long: `Found a new generation from the surviving member whose log is furthest on. Writes
that reached only the missing members are lost, so bring those back if you can.

A majority of the members must agree; --lost takes a member out of that count.
Name only those that cannot run again unnoticed. One that does return later
moves its data aside and joins as a learner.`,
		Example: "  etcd-manager recover --backup-store s3://backups/main --lost vol-2 --lost vol-3 --wait",
	})
}

func newResetCommand(g *globals) *cobra.Command {
	return queuePlain(g, model.CommandReset, &cobra.Command{
		Use:   "reset",
		Short: "Give up every key, and found an empty cluster",
		Long: `Found a new, empty generation. A cluster that still serves is backed up first,
each member's data is moved aside, and backups are kept.`,
		Example: "  etcd-manager reset --backup-store s3://backups/events --wait",
	})
}
