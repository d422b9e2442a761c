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
	"etcd-manager/controller/member"
	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const etcdCallLimit = 10 * time.Second

var errSnapshotUnderWay = errors.New("a snapshot is being taken, and a defragmentation would hold up every write until it ends")

// carryOut does what a step says. It decides nothing.
func (c *Controller) carryOut(ctx context.Context, o *plan.Observation, step plan.Step) error {
	if err := c.stillWanted(ctx, step); err != nil {
		return err
	}
	m := c.opts.Member
	switch a := step.Action.(type) {
	case plan.Order:
		return c.delegate(ctx, o.Self.Name, step)
	case plan.Learn, plan.Join, plan.Condemn:
		return m.Apply(step.Apply)
	case plan.Install:
		return m.Install(ctx)
	case plan.Retire:
		return m.Retire()
	case plan.Prune:
		return m.Prune(a.Folder)
	case plan.Revive:
		m.Revive()
		return nil
	case plan.Compact:
		return m.Compact(a.Job, a.Revision)
	case plan.Serve:
		return c.serve(ctx, *step.Command)
	case plan.Backup:
		return c.backups.take(ctx, a.Job, a.Keep)
	case plan.ClaimStore, plan.Record, plan.WriteSpec, plan.WriteQuota, plan.Queue, plan.ReportResult:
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
func (c *Controller) stillWanted(ctx context.Context, step plan.Step) error {
	if !step.NeedsCommand() {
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

// delegate has each manager that a step names carry it out, all at once.
func (c *Controller) delegate(ctx context.Context, self model.Name, step plan.Step) error {
	errs := make([]error, len(step.Recipients()))
	var calls sync.WaitGroup
	for i, name := range step.Recipients() {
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
func (c *Controller) obey(ctx context.Context, step plan.Step) error {
	m := c.opts.Member
	own := plan.Observation{Self: m.Describe(ctx)}
	if !slices.Contains(step.Recipients(), own.Self.Name) {
		return fmt.Errorf("the step is not meant for %s", own.Self.Name)
	}
	permit := func() (func(), error) { return c.permitOutage(ctx, step) }
	switch a := step.Action.(type) {
	case plan.Restart:
		return m.Restart(a.Version, a.Quota, permit)
	case plan.Defragment:
		return m.Defragment(a.Job, a.Full, permit)
	case plan.Stage:
		return m.Stage(a.Job, a.Source, a.Version, member.Sources{Store: c.opts.Repository, Peer: c.peers.snapshot})
	}
	if err := plan.Gate(&own, step); err != nil {
		return err
	}
	return m.Apply(step.Apply)
}

// permitOutage checks a restart or a defragmentation of this member against a fresh
// observation. The caller runs done when the outage is over.
func (c *Controller) permitOutage(ctx context.Context, step plan.Step) (done func(), err error) {
	o := c.observe(ctx)
	c.opts.Member.Notice(o.Findings())
	if err := plan.Gate(&o, step); err != nil {
		return nil, err
	}
	done = func() {}
	if step.Kind() == model.StepDefrag {
		var held bool
		done, held = c.opts.Keeper.HoldSnapshots()
		if !held {
			return nil, errSnapshotUnderWay
		}
	}
	if voters := len(o.Cluster().Voters); voters < 3 {
		klog.FromContext(ctx).Info("A short outage follows, since fewer than three voters cannot spare one", "step", step.Kind(), "voters", voters)
	}
	return done, nil
}

func (c *Controller) changeEtcd(ctx context.Context, step plan.Step) error {
	client := c.opts.Member.Client()
	switch a := step.Action.(type) {
	case plan.AddLearner:
		_, err := client.AddLearner(ctx, a.PeerURLs)
		return err
	case plan.Promote:
		return client.Promote(ctx, a.Member)
	case plan.Remove:
		return client.Remove(ctx, a.Member)
	case plan.UpdatePeerURLs:
		return client.UpdatePeerURLs(ctx, a.Member, a.PeerURLs)
	case plan.MoveLeader:
		err := client.MoveLeader(ctx, a.Member)
		if err == nil && step.Rule == model.RuleSlowDisk {
			c.opts.Member.NoteYield()
		}
		return err
	case plan.ClearAlarm:
		return client.Disarm(ctx, a.Alarm)
	case plan.EnableDowngrade:
		return client.EnableDowngrade(ctx, a.Version)
	case plan.CancelDowngrade:
		return client.CancelDowngrade(ctx)
	}
	return fmt.Errorf("unknown step %q", step.Kind())
}

func (c *Controller) changeStore(ctx context.Context, step plan.Step) error {
	files := c.opts.Files
	switch a := step.Action.(type) {
	case plan.ClaimStore:
		return files.Claim(ctx, c.opts.Policy.Cluster)
	case plan.Record:
		return c.record(ctx, a.Outcome)
	case plan.Queue:
		return c.queue(ctx, a.Command)
	case plan.ReportResult:
		a.Result.Updated = time.Now()
		return files.SetResult(ctx, *step.Command, a.Result)
	case plan.WriteQuota:
		if err := files.CreateQuota(ctx, a.Bytes); !errors.Is(err, store.ErrExists) {
			return err
		}
	case plan.WriteSpec:
		if a.Replace {
			return files.SetSpec(ctx, a.Spec)
		}
		if err := files.CreateSpec(ctx, a.Spec); !errors.Is(err, store.ErrExists) {
			return err
		}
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
	return c.opts.Member.Apply(plan.Step{Action: plan.Learn{Outcome: o}}.Apply)
}

// queue asks for a recovery as an operator would, pinned to an exact state.
func (c *Controller) queue(ctx context.Context, command model.Command) error {
	if command.Restore.Backup == model.LatestBackup {
		resolved, err := c.opts.Repository.Resolve(ctx, backup.Request{Name: model.LatestBackup})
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
