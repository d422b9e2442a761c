package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/internal/member"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const etcdCallLimit = 10 * time.Second

var errSnapshotUnderWay = errors.New("a snapshot is being taken, and a defragmentation would hold up every write until it ends")

// carryOut does what a step says. It decides nothing.
func (c *Controller) carryOut(ctx context.Context, o *model.Observation, step model.Step) error {
	if err := c.stillWanted(ctx, step); err != nil {
		return err
	}
	if delegated(step.Kind) {
		return c.delegate(ctx, o.Self.Name, step)
	}
	switch step.Kind {
	case model.StepLearn, model.StepInstall, model.StepJoin, model.StepCondemn, model.StepRetire:
		return c.opts.Member.Apply(ctx, step)
	case model.StepRevive:
		c.opts.Member.Revive()
		return nil
	case model.StepBackup:
		return c.backups.take(ctx, step.Job)
	case model.StepClaim, model.StepRecord, model.StepWriteSpec, model.StepQueue, model.StepReport:
		defer c.store.reread(ctx)
		ctx, cancel := context.WithTimeout(ctx, storeLimit)
		defer cancel()
		return c.changeStore(ctx, step)
	}
	ctx, cancel := context.WithTimeout(ctx, etcdCallLimit)
	defer cancel()
	return c.changeEtcd(ctx, step)
}

// stillWanted keeps a command that has ended or was withdrawn from running on a
// view of the store that is a few seconds old.
func (c *Controller) stillWanted(ctx context.Context, step model.Step) error {
	if step.Command == nil || step.Kind == model.StepQueue || step.Result.Done() {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, storeLimit)
	defer cancel()
	pending, err := c.opts.Files.Pending(limited, *step.Command)
	if err == nil && !pending {
		err = errors.New("the command is no longer queued")
	}
	if err != nil {
		c.store.reread(ctx)
	}
	return err
}

// delegated reports whether one manager may ask another for a step of the kind.
func delegated(kind model.StepKind) bool {
	return slices.Contains([]model.StepKind{model.StepStage, model.StepPromise, model.StepAccept, model.StepRestart, model.StepDefrag}, kind)
}

// delegate has each manager that a step names carry it out, all at once.
func (c *Controller) delegate(ctx context.Context, self model.Name, step model.Step) error {
	errs := make([]error, len(step.On))
	var calls sync.WaitGroup
	for i, name := range step.On {
		calls.Go(func() {
			errs[i] = wait.Contain(func() error {
				if name == self {
					return c.obey(ctx, step)
				}
				return c.peers.order(ctx, name, step)
			})
		})
	}
	calls.Wait()
	return errors.Join(errs...)
}

// obey carries out a step on this member, if its own view agrees that it is safe.
func (c *Controller) obey(ctx context.Context, step model.Step) error {
	m := c.opts.Member
	own := model.Observation{Self: m.Describe(ctx)}
	if !slices.Contains(step.On, own.Self.Name) {
		return fmt.Errorf("the step is not meant for %s", own.Self.Name)
	}
	switch step.Kind {
	case model.StepStage:
		return m.Stage(step, member.Sources{Store: c.opts.Repository, Peer: c.peers.snapshot})
	case model.StepRestart, model.StepDefrag:
		return m.Interrupt(step, func() (func(), error) { return c.permitOutage(ctx, step) })
	}
	if err := model.Gate(&own, step); err != nil {
		return err
	}
	return m.Apply(ctx, step)
}

// permitOutage checks a restart or a defragmentation of this member against a fresh
// observation. The caller runs done when the outage is over.
func (c *Controller) permitOutage(ctx context.Context, step model.Step) (done func(), err error) {
	o := c.observe(ctx)
	c.opts.Member.Notice(o)
	if err := model.Gate(&o, step); err != nil {
		return nil, err
	}
	done = func() {}
	if step.Kind == model.StepDefrag {
		var held bool
		if done, held = c.opts.Keeper.HoldSnapshots(); !held {
			return nil, errSnapshotUnderWay
		}
	}
	if voters := len(o.Cluster().Voters); voters < 3 {
		klog.FromContext(ctx).Info("A short outage follows, since fewer than three voters cannot spare one", "step", step.Kind, "voters", voters)
	}
	return done, nil
}

func (c *Controller) changeEtcd(ctx context.Context, step model.Step) error {
	switch client := c.opts.Member.Client(); step.Kind {
	case model.StepAddLearner:
		_, err := client.AddLearner(ctx, step.PeerURLs)
		return err
	case model.StepPromote:
		return client.Promote(ctx, step.Member)
	case model.StepRemove:
		return client.Remove(ctx, step.Member)
	case model.StepUpdateURLs:
		return client.UpdatePeerURLs(ctx, step.Member, step.PeerURLs)
	case model.StepMoveLeader:
		return client.MoveLeader(ctx, step.Member)
	case model.StepDisarm:
		return client.Disarm(ctx, step.Alarm)
	case model.StepEnableDowngrade:
		return client.EnableDowngrade(ctx, step.Version)
	case model.StepCancelDowngrade:
		return client.CancelDowngrade(ctx)
	}
	return fmt.Errorf("unknown step %q", step.Kind)
}

func (c *Controller) changeStore(ctx context.Context, step model.Step) error {
	files := c.opts.Files
	switch {
	case step.Kind == model.StepClaim:
		return files.Claim(ctx, c.opts.Policy.Cluster)
	case step.Kind == model.StepRecord:
		return c.record(ctx, step.Outcome)
	case step.Kind == model.StepQueue:
		return c.queue(ctx, *step.Command)
	case step.Kind == model.StepReport:
		result := *step.Result
		result.Updated = time.Now()
		return files.SetResult(ctx, *step.Command, result)
	case step.Command != nil:
		return files.SetSpec(ctx, step.Spec)
	}
	if err := files.CreateSpec(ctx, step.Spec); !errors.Is(err, store.ErrExists) {
		return err
	}
	return nil
}

// record writes a generation to the store. If its place is taken, the store's
// record stands: some member may have started from it.
func (c *Controller) record(ctx context.Context, o model.Outcome) error {
	recorded, err := c.opts.Files.Record(ctx, *o.Generation)
	if err != nil {
		return err
	}
	if err := c.opts.Files.MarkCreated(ctx); err != nil {
		return err
	}
	// A store that lacked the running generation's record may have lost its backups too.
	c.opts.Keeper.Recheck()
	if recorded.Token != o.Token() {
		o = model.Outcome{Generation: &recorded}
	}
	return c.opts.Member.Apply(ctx, model.Step{Kind: model.StepLearn, Outcome: o})
}

// queue asks for a recovery as an operator would, pinned to an exact state.
func (c *Controller) queue(ctx context.Context, command model.Command) error {
	if command.Restore.Backup == backup.Latest {
		resolved, err := c.opts.Repository.Resolve(ctx, backup.Request{Name: backup.Latest})
		if err != nil {
			return err
		}
		command.Restore = resolved.Point
	}
	_, err := c.opts.Files.Queue(ctx, command)
	if errors.Is(err, store.ErrExists) {
		return errors.New("that was tried once already: see `etcd-manager list-commands` for why it failed")
	}
	return err
}
