package controller

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// The stored status is rewritten when it changes, within these bounds.
const (
	publishAtMost  = 200 * time.Millisecond
	publishAtLeast = 25 * time.Second
)

// publish keeps the stored status, and the progress of the running command, current.
func (j *journal) publish(ctx context.Context) {
	var written time.Time
	var progress model.CommandResult
	for j.changed.For(ctx, publishAtLeast) == nil {
		j.mu.Lock()
		status, step, publishing, answering := j.latest, j.step, j.publishing, j.answering
		j.mu.Unlock()
		if !publishing {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, storeLimit)
		if c := step.Command; c != nil && c.Result != nil && !c.Result.Done() && step.Kind != model.StepReport &&
			(progress.Message != step.Reason || progress.Percent != step.Percent) {
			progress = model.CommandResult{State: model.CommandRunning, Message: step.Reason, Percent: step.Percent, Target: c.Result.Target, Updated: status.Time}
			_ = j.opts.Files.SetResult(limited, *c, progress)
		}
		if status.Verdict != model.Down || !j.servedElsewhere(limited, &status, written, answering) {
			if err := j.opts.Files.SetStatus(limited, status); err != nil {
				klog.FromContext(ctx).V(2).Info("Cannot store the status", "err", err)
			}
			written = status.Time
		}
		cancel()
		_ = wait.For(ctx, publishAtMost)
	}
}

// servedElsewhere reports whether a manager that this one cannot reach has stored
// a status with quorum since this one last wrote. This one is then only cut off.
// It also carries over what the stored status knows of backups.
func (j *journal) servedElsewhere(ctx context.Context, own *model.Status, written time.Time, answering []model.Name) bool {
	stored, err := j.opts.Files.Status(ctx)
	if err != nil {
		return false
	}
	if own.Backup.Newest == "" {
		own.Backup = stored.Backup
	}
	return !written.IsZero() && stored.Verdict != model.Down && !slices.Contains(answering, stored.ReportedBy) &&
		stored.Time.After(written) && own.Time.Sub(stored.Time) < 2*publishAtLeast
}
