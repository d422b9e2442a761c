package baremetal

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

// Open returns a cluster's store, and does no I/O. The store answers only once it holds what the
// cluster wrote earlier, since it would else be taken for one with no backups. etcd does not wait.
func Open(c config.Cluster, env model.Env) (store.Store, error) {
	s, err := c.OpenStore(env)
	if err != nil || c.SharedDir == "" {
		return s, err
	}
	return store.Guard(s, (&gathering{cluster: c}).await), nil
}

// gathering runs gather until it has succeeded once.
type gathering struct {
	cluster config.Cluster
	attempt singleflight.Group
	done    atomic.Bool
}

func (g *gathering) await(ctx context.Context) error {
	if g.done.Load() {
		return nil
	}
	// Reading many backups takes longer than any one call waits.
	try := func() (any, error) { return nil, g.try(context.WithoutCancel(ctx)) }
	select {
	case result := <-g.attempt.DoChan("", try):
		return result.Err
	case <-ctx.Done():
		return fmt.Errorf("still looking for this cluster's earlier backups in %s: %w", g.cluster.SharedDir, ctx.Err())
	}
}

func (g *gathering) try(ctx context.Context) error {
	if err := wait.Contain(func() error { return gather(ctx, g.cluster) }); err != nil {
		return fmt.Errorf("looking for this cluster's earlier backups in %s: %w", g.cluster.SharedDir, err)
	}
	g.done.Store(true)
	return nil
}
