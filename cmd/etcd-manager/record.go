package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/cmd/etcd-manager/internal/pool"
	"etcd-manager/internal/model"
)

// record notes in the cluster's events who has made a change, which stands even if that fails.
func (g *globals) record(ctx context.Context, stderr io.Writer, what string) {
	g.recordChange(ctx, stderr, what, model.Command{})
}

// recordQueued is record for a request that was just queued.
func (g *globals) recordQueued(ctx context.Context, stderr io.Writer, c model.Command) {
	g.recordChange(ctx, stderr, describeRequest(c), c)
}

func (g *globals) recordChange(ctx context.Context, stderr io.Writer, what string, queued model.Command) {
	if err := operator.Record(ctx, g.store, g.target.Env, what, queued); err != nil {
		g.warn(stderr, err.Error())
	}
	g.wakeManagers(ctx)
}

func (g *globals) recordWithdrawn(ctx context.Context, stderr io.Writer, c model.Command) {
	g.record(ctx, stderr, fmt.Sprintf("delete-command %s: %s", c.ID, describeRequest(c)))
}

// recordPoolChange writes to the events of every cluster on the pool.
func (g *globals) recordPoolChange(cmd *cobra.Command, clusters []pool.Cluster) {
	what := fmt.Sprintf("pool %s %s", cmd.Name(), cmd.Flags().Arg(0))
	for _, c := range clusters {
		if err := operator.Record(cmd.Context(), c.Store, os.Environ(), what, model.Command{}); err != nil {
			g.warn(cmd.ErrOrStderr(), err.Error())
		}
	}
}
