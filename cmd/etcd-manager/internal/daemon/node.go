package daemon

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/backup/mirror"
	"etcd-manager/cmd/etcd-manager/internal/baremetal"
	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/controller"
	"etcd-manager/controller/member"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/logtail"
	"etcd-manager/internal/metrics"
	"etcd-manager/internal/model"
	"etcd-manager/internal/mounts"
	"etcd-manager/internal/pki"
	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
)

// node is this machine's part in one cluster. It outlives any one volume.
type node struct {
	cfg    config.Cluster
	daemon config.Daemon

	provider   volumes.Provider // Nil with --data-dir.
	authority  *pki.Authority
	files      *controlfile.Files
	repository *backup.Repository
	mirror     *mirror.Mirror
	metrics    *metrics.Cluster
	reporter   *reporter
	tail       *logtail.Tail

	mu         sync.Mutex
	controller *controller.Controller // Nil while the node waits.
	waiting    model.Activity
}

func newNode(cfg config.Cluster, daemon config.Daemon, registry *metrics.Registry) (*node, error) {
	n := &node{cfg: cfg, daemon: daemon}
	n.waiting = model.Activity{Time: time.Now(), Step: model.StepWait, Rule: model.RuleVolume, Reason: "starting"}
	n.metrics = registry.Cluster(cfg.Name, n.status)
	s, err := baremetal.Open(cfg, daemon.Env)
	if err != nil {
		return nil, err
	}
	s = storeGuard(daemon, cfg).Store(s)
	n.files = controlfile.New(s)
	n.reporter = newReporter(n, s)
	n.tail = logtail.New(n.reporter.redactor)
	if n.repository, err = backup.Open(s, backup.Encryption{Recipients: cfg.BackupRecipients, IdentityFile: cfg.BackupIdentityFile, Off: cfg.BackupUnencrypted}); err != nil {
		return nil, err
	}
	if n.mirror, err = newMirror(daemon, cfg, s); err != nil {
		return nil, err
	}
	n.repository.OnStored(n.mirror.Stored)
	n.authority, err = pki.Load(cfg.PKI())
	if err == nil && cfg.Provider != "" {
		settings := daemon.ProviderSettings(cfg)
		settings.Observe = n.metrics.CloudCall
		n.provider, err = cfg.Provider.Kind().New(settings)
		// A member restarts from its attached disk without the cloud.
		if errors.Is(err, volumes.ErrNoKeys) && ClaimOptions(cfg, daemon).HasNote() {
			settings.NoKeys = fmt.Errorf("%w, and restart the daemon", err)
			n.provider, err = cfg.Provider.Kind().New(settings)
		}
	}
	return n, err
}

// run serves one volume after another, until the context ends.
func (n *node) run(ctx context.Context) error {
	defer n.reporter.start(ctx)()
	backoff := wait.Backoff{Min: 500 * time.Millisecond, Max: 30 * time.Second}
	for {
		err := n.runOnce(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if n.hopeless(err) {
			return err
		}
		if diskAway(err) {
			backoff.Reset()
		}
		n.wait(ctx, err.Error())
		if wait.For(ctx, backoff.Next()) != nil {
			return nil
		}
	}
}

// diskAway reports whether an error ends when the member's filesystem comes back.
func diskAway(err error) bool {
	return errors.Is(err, errVolumeLost) || errors.Is(err, mounts.ErrMissing)
}

// hopeless reports whether the process should exit for an error. One cluster's
// bad disk does not stop another that shares the process.
func (n *node) hopeless(err error) bool {
	if errors.Is(err, member.ErrInUse) || errors.Is(err, syscall.EADDRINUSE) {
		return true
	}
	if diskAway(err) {
		return false
	}
	return len(n.daemon.Clusters) == 1 && (n.provider == nil || errors.Is(err, model.ErrForeign))
}

func (n *node) runOnce(ctx context.Context) error {
	place, err := n.findPlace(ctx)
	if err != nil {
		return err
	}
	defer place.close()
	return n.serve(ctx, place)
}

// note keeps why the node has no running member, and reports whether that is new.
func (n *node) note(reason string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if reason == n.waiting.Reason {
		return false
	}
	n.waiting.Time, n.waiting.Reason = time.Now(), reason
	n.metrics.Step(model.StepWait, model.RuleVolume, nil)
	return true
}

func (n *node) wait(ctx context.Context, reason string) {
	if n.note(reason) {
		klog.FromContext(ctx).Info("Waiting", "rule", model.RuleVolume, "reason", reason)
	}
}

func (n *node) setController(c *controller.Controller) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.controller, n.waiting.Time, n.waiting.Reason = c, time.Now(), "starting"
}

func (n *node) current() (*controller.Controller, model.Status) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := model.Status{Cluster: n.cfg.Name, Time: time.Now(), Members: []model.MemberStatus{}, Current: n.waiting}
	return n.controller, s.AsDown(model.FlawNoMember, "this node has no running member yet")
}

// status answers from memory.
func (n *node) status() model.Status {
	c, waiting := n.current()
	if c == nil {
		return waiting
	}
	if s := c.Status(); !s.Time.IsZero() {
		return s
	}
	return waiting
}

func (n *node) freshStatus(ctx context.Context) model.Status {
	c, waiting := n.current()
	if c == nil || c.Status().Time.IsZero() {
		return waiting
	}
	return c.FreshStatus(ctx)
}

// stage is a group of goroutines that stops when told, and not before.
type stage struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newStage(ctx context.Context) *stage {
	s := &stage{}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return s
}

func (s *stage) run(part func(context.Context)) {
	s.running.Go(func() { wait.KeepRunning(s.ctx, part) })
}

func (s *stage) stop() {
	s.cancel()
	s.running.Wait()
}
