package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"etcd-manager/internal/config"
	"etcd-manager/internal/control"
	"etcd-manager/internal/local"
	"etcd-manager/internal/model"
	"etcd-manager/internal/status"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const (
	watchInterval   = 2 * time.Second
	storeAnswerTime = 15 * time.Second
)

type statusOptions struct {
	stateDir, configFile, cluster string
	watch, asJSON                 bool
}

// statusReader fetches the answers once.
type statusReader func(context.Context) ([]status.Answer, error)

func newStatusCommand(g *globals) *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what each cluster is doing, and why",
		Long: `Show each cluster's verdict, members, present step, backups and recent steps.

On a node it asks the daemon, needs no flags, and works without quorum.
Elsewhere --backup-store reads the coordinator's last report, and says how old
that is. A report more than two minutes old is never called healthy.

Exit codes: 0 healthy, 3 degraded, 4 down, 1 no answer, 2 wrong usage.`,
		Example: `  sudo etcd-manager status
  etcd-manager status --backup-store s3://backups/main --watch`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			read, err := o.reader(g)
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
	flags.StringVar(&o.stateDir, "state-dir", "", "The daemon's state `directory`, if it is neither the default nor in the config file")
	flags.StringVar(&o.configFile, "config", "", "The daemon's config `file`, if it is not "+config.DefaultFile)
	flags.StringVar(&o.cluster, "cluster-name", "", "Show this cluster only")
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

func (o statusOptions) reader(g *globals) (statusReader, error) {
	if g.backupStore == "" {
		dir, err := o.findStateDir()
		return func(ctx context.Context) ([]status.Answer, error) { return o.askNode(ctx, dir) }, usageError(err)
	}
	if o.stateDir != "" || o.configFile != "" {
		return nil, usageError(errors.New("--backup-store reads the store, while --state-dir and --config ask this node: give one or the other"))
	}
	s, err := g.openStore()
	return func(ctx context.Context) ([]status.Answer, error) { return o.askStore(ctx, s) }, err
}

func (o statusOptions) findStateDir() (string, error) {
	exists := func(path string) bool { _, err := os.Stat(path); return err == nil }
	switch inContainer := config.HostRoot + config.DefaultStateDir; {
	case o.stateDir != "":
		return o.stateDir, nil
	case o.configFile != "" || exists(config.DefaultFile):
		dir, err := config.StateDirOf(cmp.Or(o.configFile, config.DefaultFile))
		if err != nil && o.configFile == "" {
			return config.DefaultStateDir, nil // A half-edited file must not hide a running daemon.
		}
		return dir, err
	case exists(inContainer):
		return inContainer, nil
	}
	return config.DefaultStateDir, nil
}

func (o statusOptions) askNode(ctx context.Context, dir string) ([]status.Answer, error) {
	statuses, err := local.Statuses(ctx, dir)
	switch {
	case errors.Is(err, local.ErrNoDaemon):
		return nil, fmt.Errorf("%w: start it, give its --state-dir, or read the last report with --backup-store", err)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w: run this as the daemon's user, usually with sudo", err)
	case err != nil:
		return nil, err
	}
	return o.choose(statuses, status.FromNode)
}

func (o statusOptions) askStore(ctx context.Context, s store.Store) ([]status.Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, storeAnswerTime)
	defer cancel()
	last, err := control.New(s).Status(ctx)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("no manager has reported to %s: check --backup-store, or run `etcd-manager status` on a node", s)
	} else if err != nil {
		return nil, err
	}
	return o.choose([]model.Status{last}, status.FromStore)
}

func (o statusOptions) choose(statuses []model.Status, source status.Source) (answers []status.Answer, err error) {
	var names []string
	for _, s := range statuses {
		names = append(names, s.Cluster)
		if o.cluster == "" || o.cluster == s.Cluster {
			answers = append(answers, status.NewAnswer(s, source, time.Now()))
		}
	}
	if o.cluster != "" && !slices.Contains(names, o.cluster) {
		return nil, usageError(fmt.Errorf("--cluster-name: there is no cluster %q here: choose from %q", o.cluster, names))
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
			report(cmd.ErrOrStderr(), err)
		} else if err := o.print(out, answers); err != nil {
			return err
		}
		if wait.For(ctx, watchInterval) != nil {
			return nil
		}
	}
}
