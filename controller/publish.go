package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/control"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

// publishAtMost is the least time between two writes of the stored status.
const publishAtMost = 200 * time.Millisecond

// publishes reports whether the stored status is this manager's to write. A manager
// without a quorum first reads what is there, so that it never hides a quorum's report.
func publishes(o *model.Observation, step model.Step) bool {
	p := newPlanner(o)
	switch {
	case !o.StoreUsable() || p.coordinator() != o.Self.Name && !backsUp(o):
		return false
	case p.cluster != nil:
		return true
	}
	searching := o.Leaderless < searchPatience && step.Command == nil
	return !searching && o.Store.Surveyed && quorumElsewhere(p) == nil
}

// reportInterval is short while a voter is missing. That one may be cut off, and watch
// the store to learn whether this quorum still serves.
func reportInterval(s model.Status) time.Duration {
	missing := slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return m.Role.Votes() && !m.Answers })
	if missing && s.Verdict != model.Down {
		return model.UrgentReportInterval
	}
	return model.ReportInterval
}

// publish keeps the stored status, and the progress of the running command, current.
func (j *journal) publish(ctx context.Context) {
	var progress model.CommandResult
	for j.changed.For(ctx, reportInterval(j.status())) == nil {
		j.mu.Lock()
		status, step, publishing := j.latest, j.step, j.publishing
		j.mu.Unlock()
		if !publishing {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, storeLimit)
		var err error
		if c := step.Command; c != nil && c.Result != nil && !c.Result.Done() && step.Kind != model.StepReport &&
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
	if err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, control.ErrInvalid) {
		return err
	}
	j.mu.Lock()
	judged := j.judged
	j.mu.Unlock()
	if stored.Stored().Serving && !stored.Time.Equal(judged) {
		return nil // The loop looks at this one first, and then tells us again.
	}
	if status.Backup.Newest == "" {
		status.Backup = stored.Backup
	}
	return j.opts.Files.SetStatus(ctx, status)
}
