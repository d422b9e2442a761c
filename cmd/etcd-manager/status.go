package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/locate"
	"etcd-manager/cmd/etcd-manager/internal/status"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/socket"
	"etcd-manager/internal/store"
	"etcd-manager/internal/text"
	"etcd-manager/internal/wait"
)

const (
	watchInterval   = 2 * time.Second
	storeAnswerTime = 15 * time.Second
)

type statusOptions struct {
	*globals
	watch, asJSON bool
}

// statusReader fetches the answers once.
type statusReader func(context.Context) ([]status.Answer, error)

func newStatusCommand(g *globals) *cobra.Command {
	o := statusOptions{globals: g}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what each cluster is doing, and why",
		Long: `Show each cluster's verdict, members, present step, backups and recent steps.

On a node it asks the daemon, needs no flags, and works without quorum.
Elsewhere --backup-store reads the cluster's last report, and says how old
that is. The commands that it recommends have the flags that they need.
A report more than two minutes old is never called healthy.

Exit codes: 0 healthy, 3 degraded, 4 down, 1 no answer, 2 wrong usage.`,
		Example: `  sudo etcd-manager status
  etcd-manager status --backup-store s3://backups/main --watch`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			read, err := o.reader(cmd)
			if err != nil {
				return err
			}
			if o.watch {
				return o.follow(cmd, read)
			}
			answers, err := read(cmd.Context())
			if err != nil {
				return err
			}
			if err := o.print(cmd.OutOrStdout(), answers); err != nil {
				return err
			}
			return verdictError(status.Worst(answers))
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&o.watch, "watch", "w", false, "Show it again every two seconds, until Ctrl-C")
	flags.BoolVar(&o.asJSON, "json", false, "Print a JSON array with an object for each cluster")
	return cmd
}

func verdictError(v model.Verdict) error {
	switch v {
	case model.Healthy:
		return nil
	case model.Degraded:
		return &codedError{code: exitDegraded}
	}
	return &codedError{code: exitDown}
}

func (o statusOptions) reader(cmd *cobra.Command) (statusReader, error) {
	if o.flags.Store == "" && !cmd.Flag("backup-store").Changed {
		_, err := locate.Open(o.flags)
		return o.askNode, usageError(err)
	}
	s, err := o.openStore(cmd)
	return func(ctx context.Context) ([]status.Answer, error) { return o.askStore(ctx, s) }, err
}

// askNode looks the node over each time, since a cluster may start while it is watched.
func (o statusOptions) askNode(ctx context.Context) ([]status.Answer, error) {
	node, err := locate.Open(o.flags)
	if err != nil {
		return nil, err
	}
	statuses, err := socket.Statuses(ctx, node.StateDir)
	switch {
	case errors.Is(err, socket.ErrNoDaemon):
		return nil, fmt.Errorf("%w: start it, give its --state-dir, or read the last report with --backup-store", err)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w: run this as the daemon's user, usually with sudo", err)
	case err != nil:
		return nil, err
	}
	return o.choose(statuses, status.FromNode, func(cluster string) text.Locator { return node.Advice(ctx, cluster) })
}

func (o statusOptions) askStore(ctx context.Context, s store.Store) ([]status.Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, storeAnswerTime)
	defer cancel()
	last, err := controlfile.New(s).Status(ctx)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("no manager has reported to %s: check --backup-store, or run `etcd-manager status` on a node", s)
	} else if err != nil {
		return nil, err
	}
	return o.choose([]model.Status{last}, status.FromStore, func(string) text.Locator { return o.target.Advice })
}

func (o statusOptions) choose(statuses []model.Status, source status.Source, advice func(cluster string) text.Locator) (answers []status.Answer, err error) {
	var names []string
	for _, s := range statuses {
		names = append(names, s.Cluster)
		if o.flags.Cluster == "" || o.flags.Cluster == s.Cluster {
			answers = append(answers, status.NewAnswer(s, source, time.Now()).Locate(advice(s.Cluster)))
		}
	}
	if o.flags.Cluster != "" && !slices.Contains(names, o.flags.Cluster) {
		return nil, usageError(fmt.Errorf("--cluster-name: there is no cluster %q here: choose from %q", o.flags.Cluster, names))
	}
	return answers, nil
}

func (o statusOptions) print(w io.Writer, answers []status.Answer) error {
	if o.asJSON {
		return printJSON(w, answers)
	}
	_, err := io.WriteString(w, status.Render(answers, time.Now()))
	return err
}

// follow goes on through failures, since a restart is just what people watch.
func (o statusOptions) follow(cmd *cobra.Command, read statusReader) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	between := "\n"
	if isTerminal(out) {
		between = "\x1b[H\x1b[2J" // Clears the screen.
	}
	for {
		answers, err := read(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if !o.asJSON {
			fmt.Fprintf(out, "%s%s\n\n", between, time.Now().UTC().Format(time.RFC3339))
		}
		if err != nil {
			o.report(cmd.ErrOrStderr(), err)
		} else if err := o.print(out, answers); err != nil {
			return err
		}
		if wait.For(ctx, watchInterval) != nil {
			return nil
		}
	}
}
