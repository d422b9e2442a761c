package main

import (
	"github.com/spf13/cobra"

	"etcd-manager/internal/model"
)

func newReplaceMemberCommand(g *globals) *cobra.Command {
	var flags queueFlags
	cmd := &cobra.Command{
		Use:   "replace-member NAME",
		Short: "Remove a member, and fill its place with a fresh copy",
		Long: `Remove a member from the cluster. Its data is moved aside, and it or a spare joins
as a learner. A request that would cost quorum is refused.`,
		Example: "  etcd-manager replace-member vol-2 --backup-store s3://backups/main --wait",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return flags.submit(cmd, g, model.Command{Kind: model.CommandReplaceMember, Members: []model.Name{model.Name(args[0])}})
		},
	}
	flags.bindFor(cmd, model.CommandReplaceMember)
	return cmd
}

func newDefragCommand(g *globals) *cobra.Command {
	return queuePlain(g, model.CommandDefrag, &cobra.Command{
		Use:     "defrag",
		Short:   "Defragment each member in turn, the leader last",
		Example: "  etcd-manager defrag --backup-store s3://backups/main --wait",
	})
}

// upkeepCommands are those for a full database and for planned work on a node.
func upkeepCommands(g *globals) []*cobra.Command {
	return []*cobra.Command{newCompactCommand(g), newMoveLeaderCommand(g), newCanStopCommand(g)}
}

func newCompactCommand(g *globals) *cobra.Command {
	return queuePlain(g, model.CommandCompact, &cobra.Command{
		Use:   "compact",
		Short: "Drop old versions of keys from etcd, once the store has them",
		Long: `Drop etcd's history, as far as the change log in the store has it. No live key is
deleted, and every point can still be restored. Watches that lag behind list again.
The managers do this themselves as the database nears its quota, and defragment
afterwards where that is worth it.`,
		Example: "  etcd-manager compact --wait",
	})
}

func newMoveLeaderCommand(g *globals) *cobra.Command {
	var flags queueFlags
	cmd := &cobra.Command{
		Use:   "move-leader [NAME]",
		Short: "Hand leadership to another member",
		Long:  `Make the voter NAME the leader. Without NAME, any other healthy voter takes over.`,
		Example: `  etcd-manager move-leader --wait
  etcd-manager move-leader vol-2 --backup-store s3://backups/main --wait`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c := model.Command{Kind: model.CommandMoveLeader}
			for _, name := range args {
				c.Members = append(c.Members, model.Name(name))
			}
			return flags.submit(cmd, g, c)
		},
	}
	flags.bindFor(cmd, model.CommandMoveLeader)
	return cmd
}

func newPauseCommand(g *globals) *cobra.Command {
	return narrates(&cobra.Command{
		Use:   "pause",
		Short: "Hold the managers' automatic steps",
		Long: `Hold automatic replacement, resizing, upgrades and upkeep until resume. etcd is
still supervised and backed up, and queued commands still run.`,
		Example: "  etcd-manager pause --backup-store s3://backups/main",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return setPaused(cmd, g, true) },
	})
}

func newResumeCommand(g *globals) *cobra.Command {
	return narrates(&cobra.Command{
		Use:     "resume",
		Short:   "Release the automatic steps that pause held",
		Example: "  etcd-manager resume --backup-store s3://backups/main",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return setPaused(cmd, g, false) },
	})
}

func setPaused(cmd *cobra.Command, g *globals, paused bool) error {
	cluster, err := g.loadToChange(cmd)
	if err != nil {
		return err
	}
	if !cluster.Paused {
		if err := cluster.RequireCluster(); err != nil {
			return err
		}
	}
	message := "The cluster is not paused."
	switch {
	case paused && cluster.Paused:
		message = "The cluster is already paused."
	case paused:
		message = "Paused. The managers notice within 5 seconds; `etcd-manager resume` releases them."
	case cluster.Paused:
		message = "Resumed. The managers notice within 5 seconds."
	}
	if paused != cluster.Paused {
		if err := cluster.Files.SetPaused(cmd.Context(), paused); err != nil {
			return err
		}
		g.record(cmd.Context(), cmd.ErrOrStderr(), cmd.Name())
	}
	g.say(cmd.OutOrStdout(), message)
	return printResult(cmd, pauseResult{Paused: paused, Changed: paused != cluster.Paused})
}
