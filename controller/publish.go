package controller

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

// publishAtMost is the least time between two writes of the stored status.
const publishAtMost = 200 * time.Millisecond

// publish keeps the stored status, and the progress of the running command, current.
func (j *journal) publish(ctx context.Context) {
	var progress model.CommandResult
	for j.changed.For(ctx, plan.ReportInterval(j.status())) == nil {
		j.mu.Lock()
		status, step, publishing := j.latest, j.step, j.publishing
		j.mu.Unlock()
		if !publishing {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, storeLimit)
		var err error
		if c := step.Command; c != nil && c.Result != nil && !c.Result.Done() && step.Kind() != model.StepReport &&
			(progress.Message != step.Reason || progress.Percent != step.Percent) {
			progress = model.CommandResult{State: model.CommandRunning, Message: step.Reason, Percent: step.Percent, Target: c.Result.Target, Updated: status.Time}
			err = j.opts.Files.SetResult(limited, *c, progress)
		}
		if err = errors.Join(err, j.store(limited, status)); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).V(2).Info("Cannot store the status", "err", err)
		}
		cancel()
		_ = wait.For(ctx, publishAtMost)
	}
}

// store writes the status. One without a quorum looks once more at what it replaces,
// since the loop's view is seconds old, and carries over what that knows of backups.
func (j *journal) store(ctx context.Context, status model.Status) error {
	if status.Verdict != model.Down {
		return j.opts.Files.SetStatus(ctx, status)
	}
	stored, err := j.opts.Files.Status(ctx)
	if err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, controlfile.ErrInvalid) {
		return err
	}
	j.mu.Lock()
	judged := j.judged
	j.mu.Unlock()
	if !plan.MayReplace(status, plan.ReportOf(stored), judged) {
		return nil // The loop looks at this one first, and then tells us again.
	}
	if status.Backup.Newest == "" {
		status.Backup = stored.Backup
	}
	return j.opts.Files.SetStatus(ctx, status)
}
