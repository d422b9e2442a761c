package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/locate"
	"etcd-manager/cmd/etcd-manager/internal/status"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/internal/wait"
)

const canStopInterval = 500 * time.Millisecond

type canStopOptions struct {
	statusOptions
	wait    bool
	timeout time.Duration
}

func newCanStopCommand(g *globals) *cobra.Command {
	o := canStopOptions{statusOptions: statusOptions{globals: g}}
	cmd := &cobra.Command{
		Use:   "can-stop [NAME]",
		Short: "Say whether a node can stop without costing a quorum",
		Long: `Exit with 0 only if every cluster of a node keeps its quorum without it. NAME is a
member, or its machine's name, ID or address; the default is this node. A cluster
that is degraded or being repaired passes, if enough of its other voters serve.

On a node it asks the daemon. With --backup-store it judges that one cluster, by
its next report. It reserves nothing, so stop one node at a time.

Exit codes: 0 yes, 3 no or not known, 1 no answer, 2 wrong usage.`,
		Example: `  sudo etcd-manager can-stop --wait && sudo reboot
  etcd-manager can-stop vol-2 --backup-store s3://backups/main`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := strings.TrimSpace(strings.Join(args, ""))
			switch {
			case len(args) > 0 && name == "": // A script's unset variable must not mean this node.
				return usageError(errors.New("NAME is empty: give a member's or a machine's, or leave it out for this node"))
			case name == "" && g.flags.Store != "":
				return usageError(errors.New("with --backup-store, name the member or the machine that is to stop"))
			case o.timeout <= 0:
				return usageError(errors.New("--timeout must be more than zero, like 30m"))
			}
			return o.run(cmd, name)
		},
	}
	cmd.Flags().BoolVar(&o.wait, "wait", false, "Wait until the answer is yes")
	cmd.Flags().DurationVar(&o.timeout, "timeout", time.Hour, "With --wait, give up after this long")
	cmd.Flags().BoolVar(&o.asJSON, "json", false, "Print a JSON array with an object for each cluster")
	return cmd
}

func (o canStopOptions) run(cmd *cobra.Command, name string) error {
	read, err := o.reader(cmd)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(o.timeout)
	for said := ""; ; {
		leaves, err := o.judge(cmd, read, name)
		yes := err == nil && !slices.ContainsFunc(leaves, func(l status.Leave) bool { return !l.CanStop })
		_, misused := errors.AsType[*codedError](err)
		if yes || misused || !o.wait || time.Now().After(deadline) {
			return o.answer(cmd.OutOrStdout(), leaves, yes, err)
		}
		if why := renderLeaves(leaves, err); why != said {
			fmt.Fprint(cmd.ErrOrStderr(), "Waiting. ", why)
			said = why
		}
		if err := wait.For(cmd.Context(), canStopInterval); err != nil {
			return fmt.Errorf("stopped waiting: %w", err)
		}
	}
}

// judge says yes only on an account of every cluster that was given after it asked.
func (o canStopOptions) judge(cmd *cobra.Command, read statusReader, name string) ([]status.Leave, error) {
	asked := time.Now()
	answers, err := read(cmd.Context())
	if err == nil && o.flags.Store == "" {
		answers, err = o.addMissing(answers)
	}
	if err != nil {
		return nil, err
	}
	leaves, err := status.CanStop(answers, name)
	if err != nil || o.flags.Store == "" || !leaves[0].CanStop {
		return leaves, usageError(err)
	}
	interval := model.ReportInterval
	if answers[0].Resting {
		s, err := o.openStore(cmd)
		if err != nil {
			return nil, err
		}
		if controlfile.New(s).AskForReports(cmd.Context(), answers[0].Status) != nil {
			interval = model.RestingReportInterval // A key that may only read has to wait.
		}
	}
	o.say(cmd.ErrOrStderr(), fmt.Sprintf("Watching for a new report; one comes every %s.", interval))
	answers, err = nextReport(cmd.Context(), read, answers[0], interval)
	// A report tells of a few seconds before it was stored. The one after it is new enough by any clock.
	if err == nil && !answers[0].Time.After(asked) {
		answers, err = nextReport(cmd.Context(), read, answers[0], interval)
	}
	if err != nil {
		return nil, err
	}
	return status.CanStop(answers, name)
}

// addMissing counts as down the clusters that this node is set up for, and does not run.
func (o canStopOptions) addMissing(answers []status.Answer) ([]status.Answer, error) {
	node, err := locate.Open(o.flags)
	if err != nil || o.flags.Cluster != "" {
		return answers, err
	}
	for _, cluster := range node.Clusters() {
		if !slices.ContainsFunc(answers, func(a status.Answer) bool { return a.Cluster == cluster }) {
			summary := "its manager on this node is not running: ask another node, or leave the cluster out with --cluster-name"
			answers = append(answers, status.Answer{Status: model.Status{Cluster: cluster}.AsDown(model.FlawManagerDown, summary)})
		}
	}
	return answers, nil
}

// nextReport waits for the stored report to be renewed, since another node may have stopped after the last.
func nextReport(ctx context.Context, read statusReader, last status.Answer, interval time.Duration) ([]status.Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, interval+model.RenewalLimit-model.ReportInterval)
	defer cancel()
	for wait.For(ctx, canStopInterval) == nil {
		if answers, err := read(ctx); err != nil && ctx.Err() == nil || err == nil && !answers[0].Time.Equal(last.Time) {
			return answers, err
		}
	}
	return nil, fmt.Errorf("no new report came, so the cluster may be down: run `etcd-manager status` on a node (%w)", ctx.Err())
}

func (o canStopOptions) answer(w io.Writer, leaves []status.Leave, yes bool, err error) error {
	switch {
	case err != nil:
	case o.asJSON:
		err = printJSON(w, leaves)
	default:
		_, err = io.WriteString(w, renderLeaves(leaves, nil))
	}
	if err == nil && !yes {
		return &codedError{code: exitDegraded}
	}
	return err
}

func renderLeaves(leaves []status.Leave, err error) (lines string) {
	if err != nil {
		return text.Clean(err.Error()) + "\n"
	}
	for _, l := range leaves {
		word := "NO"
		if l.CanStop {
			word = "yes"
		}
		lines += text.Clean(fmt.Sprintf("%s: %s: %s", l.Cluster, word, l.Reason)) + "\n"
	}
	return lines
}
