package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/backup"
	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// storeCommands are those that read or steer a cluster through its store.
func storeCommands(g *globals) []*cobra.Command {
	return append(upkeepCommands(g),
		newGetCommand(g), newConfigureClusterCommand(g), newRecoverCommand(g), newResetCommand(g),
		newReplaceMemberCommand(g), newDefragCommand(g), newPauseCommand(g), newResumeCommand(g),
		newRestoreObjectsCommand(g), newListCommandsCommand(g), newDeleteCommandCommand(g),
	)
}

// queueFlags are the flags of the commands that queue a request.
type queueFlags struct {
	consent
	wait    bool
	timeout time.Duration
	lost    []string
	lostAll bool
	// point is what a restore goes back to.
	point backup.Resolved
}

// bindFor adds the flags that a kind of request has.
func (f *queueFlags) bindFor(cmd *cobra.Command, kind model.CommandKind) {
	narrates(cmd)
	cmd.Flags().BoolVar(&f.wait, "wait", false, "Follow the request to its end, and fail if it does")
	cmd.Flags().DurationVar(&f.timeout, "timeout", time.Hour, "With --wait, stop waiting after this long without progress")
	if kind.Founds() {
		cmd.Flags().StringSliceVar(&f.lost, "lost", nil, "A `member` that is gone for good, and need not agree (repeats)")
	}
	if kind == model.CommandRestore {
		cmd.Flags().BoolVar(&f.lostAll, "lost-all", false, "Every old member is gone for good, and the new ones restore without them")
	}
	if destroys(kind) {
		f.bind(cmd)
	}
}

func (f *queueFlags) submit(cmd *cobra.Command, g *globals, c model.Command) error {
	cluster, err := g.loadToChange(cmd)
	if err != nil {
		return err
	}
	return f.submitTo(cmd, g, cluster, c)
}

// submitTo checks a request, asks if it gives data up, queues it and, with --wait, follows it.
func (f *queueFlags) submitTo(cmd *cobra.Command, g *globals, cluster *operator.Cluster, c model.Command) error {
	if err := f.checkTimeout(); err != nil {
		return err
	}
	for _, name := range f.lost {
		c.Lost = append(c.Lost, model.Name(strings.TrimSpace(name)))
	}
	c.Lost, c.LostAll = slices.Compact(slices.Sorted(slices.Values(c.Lost))), f.lostAll
	if err := f.check(cmd, g, cluster, c); err != nil {
		return err
	}
	out, verb := cmd.OutOrStdout(), "Queued"
	if f.dryRun {
		fmt.Fprintf(out, "Would queue: %s\nNothing was changed.\n", describeRequest(c))
		return printResult(cmd, requestResult{Command: c, DryRun: true})
	}
	c, added, err := cluster.Queue(cmd.Context(), c)
	if err != nil {
		return err
	}
	if added {
		g.recordQueued(cmd.Context(), cmd.ErrOrStderr(), c)
	} else {
		verb = "Already queued"
	}
	fmt.Fprintf(out, "%s as %s: %s\n", verb, c.ID, describeRequest(c))
	if !f.wait {
		g.say(out, "`etcd-manager list-commands` shows its progress and result.")
		return printResult(cmd, requestResult{Command: c})
	}
	message, err := f.follow(cmd, g, cluster, c)
	if err == nil {
		g.say(out, "Done: "+message)
	}
	return cmp.Or(err, g.printEnded(cmd, cluster.Files, c))
}

// follow shows a request's progress until it ends, and returns the message of its success.
func (f *queueFlags) follow(cmd *cobra.Command, g *globals, cluster *operator.Cluster, c model.Command) (string, error) {
	bar := newProgressBar(cmd.ErrOrStderr())
	defer bar.clear()
	return operator.Follow(cmd.Context(), cluster.Files, c, f.timeout, func(p operator.Progress) {
		p.Message = g.advise(p.Message)
		bar.show(p)
	})
}

func (f *queueFlags) checkTimeout() error {
	if f.timeout <= 0 {
		return usageError(errors.New("--timeout must be more than zero, like 30m"))
	}
	return nil
}

// check refuses a request that is wrong, or to which the operator does not agree.
func (f *queueFlags) check(cmd *cobra.Command, g *globals, cluster *operator.Cluster, c model.Command) error {
	if _, err := cluster.Check(c); err != nil { // A slip of the pen must not cost the wait.
		return err
	}
	err := cluster.AwaitSilence(cmd.Context(), c, func(limit time.Duration) {
		g.say(cmd.ErrOrStderr(), fmt.Sprintf("The last report shows a quorum. Watching for %s whether it still reports.", limit))
	})
	if err != nil {
		return err
	}
	// Recover and reset want an answer even from a script.
	showsLosses := c.Kind == model.CommandRecover || c.Kind == model.CommandReset || destroys(c.Kind) && (f.dryRun || f.asks(cmd))
	if showsLosses {
		if err := g.weigh(cmd, cluster); err != nil {
			return err
		}
	}
	warnings, err := cluster.Check(c)
	if err != nil {
		return err
	}
	g.warn(cmd.ErrOrStderr(), warnings...)
	if !showsLosses {
		return nil
	}
	return f.obtain(cmd, g, cluster.Losses(c, f.point))
}

func (g *globals) weigh(cmd *cobra.Command, cluster *operator.Cluster) error {
	repo, err := g.openBackups(cmd, backup.Encryption{})
	if err == nil {
		cluster.Weigh(cmd.Context(), repo)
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
	if until := c.Restore.Until; !until.IsZero() {
		words = append(words, "--to-time "+until.UTC().Format(time.RFC3339Nano))
	}
	if c.Objects.What != "" {
		words = append(words, c.Objects.What)
	}
	if c.Kind == model.CommandKeep {
		words = []string{string(model.CommandBackup), "--keep", c.Keep}
	}
	if c.LostAll {
		words = append(words, "--lost-all")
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
	flags.bindFor(cmd, kind)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return flags.submit(cmd, g, model.Command{Kind: kind}) }
	return cmd
}

func destroys(kind model.CommandKind) bool {
	return kind.Founds() || kind == model.CommandReplaceMember || kind == model.CommandRestoreObjects
}
