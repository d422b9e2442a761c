// Package daemon assembles the parts, once for each cluster of the process.
package daemon

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/metrics"
	"etcd-manager/internal/socket"
	"etcd-manager/internal/wait"
)

// Daemon is this machine's part in each of the configured clusters.
type Daemon struct {
	cfg      config.Daemon
	version  string
	registry *metrics.Registry
	nodes    []*node
}

// New tries the settings that only their own package can judge. It attaches and
// writes nothing, so a mistake in one cluster is found before another has begun.
func New(cfg config.Daemon, version string) (*Daemon, error) {
	d := &Daemon{cfg: cfg, version: version, registry: metrics.New(version)}
	for _, cluster := range cfg.Clusters {
		if err := errors.Join(etcd.RefuseSettings(cfg.For(cluster).Env, !cluster.EtcdInsecure), checkHostRoot(cluster)); err != nil {
			return nil, fmt.Errorf("cluster %s: %w", cluster.Name, err)
		}
		n, err := newNode(cluster, cfg.For(cluster), d.registry)
		if err != nil {
			return nil, fmt.Errorf("cluster %s: %w", cluster.Name, err)
		}
		d.nodes = append(d.nodes, n)
	}
	for _, n := range d.nodes {
		n.reporter.join(d)
	}
	return d, nil
}

// Run manages the clusters until the context ends, and then stops their etcd processes.
func (d *Daemon) Run(ctx context.Context) error {
	log := klog.FromContext(ctx)
	listener, err := listenHTTP(ctx, d.cfg.MetricsPort)
	if err != nil {
		return err
	}
	log.Info("Starting etcd-manager", "version", d.version, "builtInEtcd", etcd.BuiltIn().Actual)
	if ignored := etcd.CheckEnv(d.cfg.Env); len(ignored) > 0 {
		log.Info("These variables are not passed to etcd, since the manager decides its identity and membership", "variables", ignored)
	}
	if err := d.moveToHost(log); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	if listener != nil {
		group.Go(func() error { return serveHTTP(ctx, listener, d.registry, d.nodes) })
	}
	group.Go(func() error {
		wait.KeepRunning(ctx, func(ctx context.Context) { notifySystemd(ctx, d.nodes) })
		return nil
	})
	group.Go(func() error {
		wait.KeepRunning(ctx, returnMemory)
		return nil
	})
	for _, n := range d.nodes {
		log := n.tail.Tee(log.WithValues("cluster", n.cfg.Name))
		ctx := klog.NewContext(ctx, log)
		group.Go(func() error {
			topics := []socket.Answerer{EventsTopic.Answer(n.account), InsightTopic.Answer(n.insight), WakeTopic.Answer(n.readStore)}
			if err := socket.Serve(ctx, d.cfg.StateDir, n.cfg.Name, d.cfg.Only(n.cfg), n.freshStatus, topics...); err != nil {
				log.Info("Commands will need --backup-store on this node: give the daemon a --state-dir of its own", "err", err)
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

func (d *Daemon) moveToHost(log klog.Logger) error {
	for _, c := range d.cfg.Clusters {
		for _, m := range c.Moves {
			moved, err := moveToHost(m)
			if err != nil {
				return fmt.Errorf("cluster %s: moving %s out of the container, to %s: %w", c.Name, m.From, m.To, err)
			}
			if moved {
				log.Info("Moved data out of the container", "cluster", c.Name, "from", m.From, "to", m.To)
			}
		}
	}
	return nil
}
