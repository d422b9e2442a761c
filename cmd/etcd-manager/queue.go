package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"etcd-manager/internal/model"
	"etcd-manager/internal/request"
	"etcd-manager/internal/text"
)

// storeCommands are those that read or steer a cluster through its store.
func storeCommands(g *globals) []*cobra.Command {
	return []*cobra.Command{
		newGetCommand(g), newConfigureClusterCommand(g), newRecoverCommand(g), newResetCommand(g),
		newReplaceMemberCommand(g), newDefragCommand(g), newPauseCommand(g), newResumeCommand(g),
		newListCommandsCommand(g), newDeleteCommandCommand(g),
	}
}

func (g *globals) loadCluster(cmd *cobra.Command) (*request.Cluster, error) {
	s, err := g.openStore()
	if err != nil {
		return nil, err
	}
	return request.Load(cmd.Context(), s)
}

// queueFlags are the flags of the commands that queue a request.
type queueFlags struct {
	wait, yes bool
	lost      []string
}

func (f *queueFlags) bindWait(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.wait, "wait", false, "Follow the request to its end, and fail if it does")
}

func (f *queueFlags) bindLost(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&f.lost, "lost", nil, "A `member` that is gone for good, and need not agree (repeats)")
}

func (f *queueFlags) bindYes(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "Do not ask")
}

func (f *queueFlags) submit(cmd *cobra.Command, g *globals, c model.Command) error {
	cluster, err := g.loadCluster(cmd)
	if err != nil {
		return err
	}
	return f.submitTo(cmd, cluster, c)
}

// submitTo checks a request, asks if it gives data up, queues it and, with --wait, follows it.
func (f *queueFlags) submitTo(cmd *cobra.Command, cluster *request.Cluster, c model.Command) error {
	for _, name := range f.lost {
		c.Lost = append(c.Lost, model.Name(strings.TrimSpace(name)))
	}
	c.Lost = slices.Compact(slices.Sorted(slices.Values(c.Lost)))
	warnings, err := cluster.Check(c)
	if err != nil {
		return err
	}
	printWarnings(cmd.ErrOrStderr(), warnings...)
	if givesDataUp(c.Kind) {
		for _, line := range cluster.Losses(c) {
			fmt.Fprintln(cmd.ErrOrStderr(), text.Clean(line))
		}
		if err := confirm(cmd, fmt.Sprintf("Go ahead with %s?", c.Kind), f.yes); err != nil {
			return err
		}
	}
	c, added, err := cluster.Queue(cmd.Context(), c)
	if err != nil {
		return err
	}
	out, verb := cmd.OutOrStdout(), "Queued"
	if !added {
		verb = "Already queued"
	}
	fmt.Fprintf(out, "%s as %s: %s\n", verb, c.ID, describeRequest(c))
	if !f.wait {
		fmt.Fprintln(out, "`etcd-manager list-commands` shows its progress and result.")
		return nil
	}
	bar := newProgressBar(cmd.ErrOrStderr())
	message, err := request.Follow(cmd.Context(), cluster.Files, c, bar.show)
	if bar.clear(); err == nil {
		fmt.Fprintln(out, "Done:", text.Clean(message))
	}
	return err
}

// describeRequest writes a command much as it was typed.
func describeRequest(c model.Command) string {
	words := []string{string(c.Kind)}
	if c.Restore.Backup != "" {
		words = append(words, c.Restore.Backup)
	}
	if c.Restore.Revision != 0 {
		words = append(words, fmt.Sprint("--to-revision ", c.Restore.Revision))
	}
	if c.SurvivorOnly {
		words = append(words, "--survivor-only")
	}
	for _, name := range c.Members {
		words = append(words, string(name))
	}
	for _, name := range c.Lost {
		words = append(words, "--lost "+string(name))
	}
	return text.Clean(strings.Join(words, " "))
}

// queuePlain completes a command that takes no arguments.
func queuePlain(g *globals, kind model.CommandKind, cmd *cobra.Command) *cobra.Command {
	var flags queueFlags
	flags.bindWait(cmd)
	if givesDataUp(kind) {
		flags.bindLost(cmd)
		flags.bindYes(cmd)
	}
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return flags.submit(cmd, g, model.Command{Kind: kind}) }
	return cmd
}

func givesDataUp(kind model.CommandKind) bool {
	return kind == model.CommandRecover || kind == model.CommandReset
}
