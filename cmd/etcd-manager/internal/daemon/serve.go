package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/backup/keeper"
	"etcd-manager/controller"
	"etcd-manager/controller/member"
	"etcd-manager/controller/plan"
	"etcd-manager/gossip"
	"etcd-manager/internal/model"
	"etcd-manager/internal/peerapi"
	"etcd-manager/internal/wait"
)

// serve runs the member that lives in a place, until the context ends or the
// place is lost.
func (n *node) serve(ctx context.Context, p place) error {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("member", p.name))
	wake := wait.NewSignal()
	names := n.newNames(ctx, p, wake)
	m, err := member.Open(ctx, member.Options{
		Cluster: n.cfg.Name, EtcdDir: n.cfg.EtcdDir, EtcdInsecure: n.cfg.EtcdInsecure, OwnsName: p.claim == nil && !p.kubeadm, URLs: n.cfg.URLs,
		Env: n.daemon.Env, Dir: p.dir, Name: p.name, Location: p.location, Authority: n.authority,
		Cloned: p.claim != nil && p.claim.ClonedFrom != "", Mounted: p.mounted, Kubeadm: kubeadmOf(n.cfg),
		BeforeStart: names.beforeStart, OnRestart: n.metrics.EtcdRestarted, OnChange: wake.Send,
	})
	if err != nil {
		return err
	}
	defer m.Close()
	names.followMemberList(m)
	if p.claim != nil && p.claim.ClonedFrom != "" {
		if err := p.claim.AdoptClone(); err != nil {
			return err
		}
	}
	transport, err := n.listen(p, names.self)
	if errors.Is(err, syscall.EADDRINUSE) || err != nil && n.provider == nil && !m.State().Runs() {
		return err
	}

	// The parts stop in order. The controller goes first, so that the change log
	// is flushed; then etcd; and last the port, so that peers hear of the end.
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	network, etcd := newStage(ctx), newStage(ctx)
	defer func() {
		etcd.stop()
		network.stop()
		if transport != nil {
			_ = transport.Close()
		}
		n.mirror.Stop(ctx)
	}()
	etcd.run(m.Run)
	network.run(names.discovery.Run)
	network.run(func(ctx context.Context) { fail(watchMount(ctx, p)) })

	// The provider may know the address well before the interface has it.
	for backoff := (wait.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}); err != nil; transport, err = n.listen(p, names.self) {
		n.wait(ctx, err.Error())
		if wait.For(ctx, backoff.Next()) != nil {
			return context.Cause(ctx)
		}
	}
	g, err := gossip.New(ctx, gossip.Options{
		Cluster: n.cfg.Name, Name: p.name, Boot: m.Boot(), Endpoint: names.self.Endpoint, Transport: transport,
		Seeds: names.discovery.Endpoints, OnChange: wake.Send,
	})
	if err != nil {
		return err
	}
	names.gossip.Store(g)
	c := controller.New(n.controllerOptions(p, m, names, transport, g, wake))
	network.run(g.Run)
	network.run(func(ctx context.Context) { fail(transport.Serve(ctx)) })
	n.setController(c)
	defer n.setController(nil)
	c.Run(ctx)
	return context.Cause(ctx)
}

func (n *node) listen(p place, self model.Peer) (*peerapi.Transport, error) {
	server, client := n.authority.ManagerTLS(n.cfg.Name, p.name)
	t, err := peerapi.Listen(self.Endpoint, n.cfg.Name, server, client)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%w: stop what listens there, or choose another --grpc-port", err)
	case err != nil:
		return nil, fmt.Errorf("%w: check that an interface of this machine has that address", err)
	}
	return t, nil
}

func (n *node) controllerOptions(p place, m *member.Member, names *names, t *peerapi.Transport, g *gossip.Gossip, wake wait.Signal) controller.Options {
	cfg := n.cfg
	opts := controller.Options{
		Policy: plan.Policy{Cluster: cfg.Name, SetAsideRetention: cfg.SetAsideRetention, AutoRecover: cfg.AutoRecover, ReplaceAfter: cfg.ReplaceAfter, InitialSpec: cfg.InitialSpec, Static: cfg.Static != nil, Kubeadm: cfg.Kubeadm()},
		Member: m, Transport: t, Discovery: names.discovery, Files: n.files, Repository: n.repository, Mirror: n.mirror, Metrics: n.metrics,
		EtcdPeerTLS: n.authority.EtcdPeerTLS(), Wake: wake, Gossiping: g.Alive, ForLog: n.daemon.Locator(cfg.Name).Complete,
		Keeper: keeper.New(n.repository, keeper.Options{
			Interval: cfg.BackupInterval, LogInterval: cfg.ChangeLogInterval, LogRetention: cfg.ChangeLogRetention,
			HourlyRetention: cfg.HourlyRetention, DailyRetention: cfg.DailyRetention, VerifyInterval: cfg.VerifyInterval,
			Secret: n.authority.Secret(backup.FingerprintSecret), WorkDir: m.DrillDir(), Env: n.daemon.Env, KeepAll: n.restoreQueued,
			Include: n.daemon.Included(cfg), IncludeSecret: n.includeSecret(),
			OnResult: func(op keeper.Operation, err error) { n.metrics.Backup(string(op), err); wake.Send() },
		}),
		OnPeers: func(answered int) {
			names.followMemberList(m)
			names.syncHosts(false)
			n.metrics.Peers(len(names.discovery.Endpoints()), answered, g.Health())
		},
		Warnings: func() []string {
			all := slices.Concat(names.warnings(), n.reporter.warnings())
			if p.claim != nil && p.claim.Warning != "" {
				return append(all, p.claim.Warning)
			}
			return append(all, n.manifestWarnings()...)
		},
		Listener: n.reporter,
	}
	if cfg.Static != nil {
		opts.StaticSpec = cfg.Static.Spec
	}
	if n.listsMembers() {
		opts.Deleted = n.deleted
	}
	return opts
}

// restoreQueued reports whether a restore may still need a backup that has expired.
// It asks the store, since the controller's view may be seconds old.
func (n *node) restoreQueued(ctx context.Context) bool {
	view, err := n.files.Read(ctx)
	return err != nil || slices.ContainsFunc(view.Commands, func(c model.Command) bool {
		return c.Kind == model.CommandRestore || c.Kind == model.CommandRestoreObjects
	})
}
