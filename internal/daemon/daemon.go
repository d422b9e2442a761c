// Package daemon assembles the parts, once for each cluster of the process.
package daemon

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"etcd-manager/internal/config"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/local"
	"etcd-manager/internal/metrics"
)

// Run manages the clusters until the context ends, and then stops their etcd
// processes. It checks all that it can before it attaches or writes anything.
func Run(ctx context.Context, cfg config.Daemon, version string) error {
	log := klog.FromContext(ctx)
	registry := metrics.New(version)
	var nodes []*node
	for _, cluster := range cfg.Clusters {
		n, err := newNode(cluster, cfg, registry)
		if err != nil {
			return fmt.Errorf("cluster %s: %w", cluster.Name, err)
		}
		nodes = append(nodes, n)
	}
	listener, err := listenHTTP(ctx, cfg.MetricsPort)
	if err != nil {
		return err
	}
	log.Info("Starting etcd-manager", "version", version, "builtInEtcd", etcd.BuiltIn().Actual)
	if ignored := etcd.CheckEnv(cfg.Env); len(ignored) > 0 {
		log.Info("These variables are not passed to etcd, since the manager decides its identity and membership", "variables", ignored)
	}

	group, ctx := errgroup.WithContext(ctx)
	if listener != nil {
		group.Go(func() error { return serveHTTP(ctx, listener, registry, nodes) })
	}
	group.Go(func() error { notifySystemd(ctx, nodes); return nil })
	for _, n := range nodes {
		log := log.WithValues("cluster", n.cfg.Name)
		ctx := klog.NewContext(ctx, log)
		group.Go(func() error {
			if err := local.Serve(ctx, cfg.StateDir, n.cfg.Name, n.freshStatus); err != nil {
				log.Info("`etcd-manager status` will need --backup-store on this node: give the daemon a --state-dir of its own", "err", err)
			}
			return nil
		})
		group.Go(func() error {
			if err := n.run(ctx); err != nil {
				return fmt.Errorf("cluster %s: %w", n.cfg.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}
