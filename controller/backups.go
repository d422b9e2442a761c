package controller

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// dutyGrace keeps one slow answer from etcd from ending a snapshot half-way.
const dutyGrace = 5 * time.Second

// backups runs the keeper while backups are this manager's duty, and takes the
// single snapshots that steps ask for.
type backups struct {
	opts *Options
	work *sync.WaitGroup

	mu        sync.Mutex
	token     model.Token
	spec      model.Spec
	binary    model.Binary
	confirmed time.Time
	stop      context.CancelFunc // Nil while off duty.
	stopped   chan struct{}
	job       model.Job
}

// follow starts or ends the duty.
func (b *backups) follow(ctx context.Context, o *model.Observation, onDuty bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	unsure := o.Self.State.Runs() && o.Self.Busy == "" && !o.Self.Serves(o.Token()) && o.Now.Sub(b.confirmed) < dutyGrace
	if b.stop != nil && (!onDuty && !unsure || b.token != o.Token() || !o.OwnsStore()) {
		b.stop()
		b.stop = nil
	}
	if !o.Self.Serves(o.Token()) {
		return
	}
	// A backup's spec says what made it, which during a change is not the stored spec.
	b.token, b.spec = o.Token(), model.Spec{MemberCount: len(o.Self.Etcd.VoterNames()), EtcdVersion: o.Self.Etcd.Version}
	b.binary, _ = model.Resolve(o.Self.Binaries, o.Self.Etcd.Version)
	if !onDuty {
		return
	}
	if b.confirmed = o.Now; b.stop != nil {
		return
	}
	ctx, b.stop = context.WithCancel(ctx)
	duty, previous, stopped := b.duty(), b.stopped, make(chan struct{})
	b.stopped = stopped
	b.work.Go(func() {
		defer close(stopped)
		if previous != nil {
			<-previous
		}
		wait.KeepRunning(ctx, func(ctx context.Context) { b.opts.Keeper.Run(ctx, duty) })
	})
}

// duty describes the running generation. The caller holds b.mu.
func (b *backups) duty() backup.Duty {
	client := b.opts.Member.Client()
	return backup.Duty{
		Client: client.Raw(), Feed: client.Feed, Token: b.token,
		Spec: func() model.Spec {
			b.mu.Lock()
			defer b.mu.Unlock()
			return b.spec
		},
		Binary: func() model.Binary {
			b.mu.Lock()
			defer b.mu.Unlock()
			return b.binary
		},
	}
}

// take starts one snapshot.
func (b *backups) take(ctx context.Context, id model.JobID) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.job.Running() {
		return errors.New("another backup is under way")
	}
	b.job = b.job.Begin(id)
	duty := b.duty()
	b.work.Go(func() {
		defer b.opts.Wake.Send()
		var name string
		err := wait.Contain(func() (err error) {
			name, err = b.opts.Keeper.Snapshot(ctx, duty)
			return err
		})
		if err != nil {
			klog.FromContext(ctx).V(2).Info("The backup that a step asked for failed", "err", err)
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.job = b.job.End(time.Now(), err)
		b.job.Backup = name
	})
	return nil
}

func (b *backups) report() (model.Job, *model.BackupStatus) {
	b.mu.Lock()
	job, onDuty := b.job, b.stop != nil
	b.mu.Unlock()
	if !onDuty {
		return job, nil
	}
	status := b.opts.Keeper.Status()
	return job, &status
}

// orphanedAfter is how long the leader may be without a manager before another
// one takes the backups.
const orphanedAfter = 15 * time.Second

// backsUp reports whether backups are this manager's duty.
func backsUp(o *model.Observation) bool {
	p := newPlanner(o)
	if !o.Self.Serves(o.Token()) || !o.OwnsStore() {
		return false
	}
	if o.Self.Etcd.IsLeader() {
		return true
	}
	leader := o.Self.Etcd.Leader
	voters := p.leaderLast()
	return max(o.Unmanaged[leader], o.Away[leader]) >= orphanedAfter && len(voters) > 0 && voters[0].Report == &o.Self
}
