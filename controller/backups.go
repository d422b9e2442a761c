package controller

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup/keeper"
	"etcd-manager/backup/mirror"
	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// backups runs the keeper while backups are this manager's duty, and takes the
// single snapshots that steps ask for.
type backups struct {
	opts *Options
	work *sync.WaitGroup

	mu      sync.Mutex
	token   model.Token
	spec    model.Spec
	binary  model.Binary
	stop    context.CancelFunc // Nil while off duty.
	stopped chan struct{}
	job     model.Job
	// request is the job of objects.go.
	request model.Job
}

// follow starts or ends the duty.
func (b *backups) follow(ctx context.Context, o *plan.Observation, duties plan.Duties) {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.followWithCopies(ctx, o.Store)
	if b.stop != nil && (!duties.KeepsBackingUp || b.token != o.Token()) {
		b.stop()
		b.stop = nil
	}
	if !o.Self.Serves(o.Token()) {
		return
	}
	// A backup's spec says what made it, which during a change is not the stored spec.
	b.token, b.spec = o.Token(), model.Spec{MemberCount: len(o.Self.Etcd.VoterNames()), EtcdVersion: o.Self.Etcd.Version}
	b.binary, _ = model.Resolve(o.Self.Binaries, o.Self.Etcd.Version)
	if !duties.BacksUp || b.stop != nil {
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

// followWithCopies gives the copies to whoever takes the backups. The caller holds b.mu.
func (b *backups) followWithCopies(ctx context.Context, view plan.StoreView) {
	d := mirror.Duty{Recorded: model.Outcome{Generation: view.Latest}.Token(), Created: view.Created, Spec: view.Spec, Quota: view.Quota}
	if b.stop != nil {
		d.Generation = b.token
	}
	b.opts.Mirror.Follow(ctx, d)
}

// duty describes the running generation. The caller holds b.mu.
func (b *backups) duty() keeper.Duty {
	client := b.opts.Member.Client()
	return keeper.Duty{
		Client: client.Raw(), Feed: client.Feed, UserLookups: client.UserLookups, Token: b.token,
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

// take starts one snapshot, which is kept if it is given a name.
func (b *backups) take(ctx context.Context, id model.JobID, keep string) error {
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
			if keep == "" {
				name, err = b.opts.Keeper.Snapshot(ctx, duty)
			} else {
				name, err = b.opts.Keeper.Keep(ctx, duty, keep, model.CommandID(id))
			}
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
	job, onDuty, copies := b.job, b.stop != nil, b.opts.Mirror.Status()
	b.mu.Unlock()
	if !onDuty {
		return job, nil
	}
	status := b.opts.Keeper.Status()
	status.Copies = copies
	return job, &status
}
