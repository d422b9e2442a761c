package baremetal

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	"etcd-manager/internal/wait"
)

// folder is a cluster's store. It answers only once it holds what the cluster wrote
// earlier, since it would else be taken for a store with no backups. etcd does not wait.
type folder struct {
	store.Store
	cluster config.Cluster

	mu      sync.Mutex
	attempt *attempt
}

// attempt is one run of gather. Its error may be read once done is closed.
type attempt struct {
	done chan struct{}
	err  error
}

// Open returns a cluster's store, and does no I/O.
func Open(c config.Cluster, env model.Env) (store.Store, error) {
	s, err := stores.Open(c.BackupStore, env)
	if err != nil || c.SharedDir == "" {
		return s, err
	}
	return &folder{Store: s, cluster: c}, nil
}

func (f *folder) ready(ctx context.Context) error {
	f.mu.Lock()
	if f.attempt == nil {
		f.attempt = &attempt{done: make(chan struct{})}
		go f.try(context.WithoutCancel(ctx), f.attempt) // Reading many backups takes longer than any one call waits.
	}
	a := f.attempt
	f.mu.Unlock()
	select {
	case <-a.done:
		return a.err
	case <-ctx.Done():
		return fmt.Errorf("still looking for this cluster's earlier backups in %s: %w", f.cluster.SharedDir, ctx.Err())
	}
}

func (f *folder) try(ctx context.Context, a *attempt) {
	defer close(a.done)
	if err := wait.Contain(func() error { return gather(ctx, f.cluster) }); err != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		a.err, f.attempt = fmt.Errorf("looking for this cluster's earlier backups in %s: %w", f.cluster.SharedDir, err), nil
	}
}

func (f *folder) Put(ctx context.Context, key string, r io.Reader) error {
	if err := f.ready(ctx); err != nil {
		return err
	}
	return f.Store.Put(ctx, key, r)
}

func (f *folder) Create(ctx context.Context, key string, data []byte) error {
	if err := f.ready(ctx); err != nil {
		return err
	}
	return f.Store.Create(ctx, key, data)
}

func (f *folder) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := f.ready(ctx); err != nil {
		return nil, err
	}
	return f.Store.Get(ctx, key)
}

func (f *folder) List(ctx context.Context, prefix string) ([]store.Object, error) {
	if err := f.ready(ctx); err != nil {
		return nil, err
	}
	return f.Store.List(ctx, prefix)
}

func (f *folder) Delete(ctx context.Context, key string) error {
	if err := f.ready(ctx); err != nil {
		return err
	}
	return f.Store.Delete(ctx, key)
}

func (f *folder) LastChange(key string) time.Time {
	if g, ok := f.Store.(store.ChangeHinter); ok {
		return g.LastChange(key)
	}
	return time.Time{}
}
