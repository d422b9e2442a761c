package main

import (
	"github.com/spf13/cobra"

	"etcd-manager/internal/model"
)

func newRecoverCommand(g *globals) *cobra.Command {
	var flags queueFlags
	request := model.Command{Kind: model.CommandRecover}
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "After lost quorum, start again from the best survivor and the store",
		Long: `Start the cluster again from the surviving member whose log is furthest on, and
replay onto it the further writes that the store holds. Writes that reached only
the missing members are lost, so bring those back if you can. If the survivor and
the store have forked, or the store's writes cannot be read, it fails: choose
--survivor-only or restore-backup.

It is refused while a quorum still reports. A majority of the members must agree;
--lost takes a member out of that count. Name only those that cannot run again
unnoticed. One that does return later moves its data aside and joins as a learner.`,
		Example: "  etcd-manager recover --backup-store s3://backups/main --lost vol-2 --lost vol-3 --wait",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return flags.submit(cmd, g, request) },
	}
	cmd.Flags().BoolVar(&request.SurvivorOnly, "survivor-only", false, "Give up the writes that only the store holds")
	flags.bindFor(cmd, request.Kind)
	return cmd
}

func newResetCommand(g *globals) *cobra.Command {
	return queuePlain(g, model.CommandReset, &cobra.Command{
		Use:   "reset",
		Short: "Give up every key, and start an empty cluster",
		Long: `Start a new, empty cluster. A cluster that still serves is backed up first,
each member's data is moved aside, and backups are kept.`,
		Example: "  etcd-manager reset --backup-store s3://backups/events --wait",
	})
}
