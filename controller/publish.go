package controller

import (
	"context"
	"errors"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const (
	// publishAtMost is the least time between two writes of the stored status.
	publishAtMost = 200 * time.Millisecond
	// askedFor is how long the report does not rest after a reader has asked.
	askedFor = 10 * time.Minute
	// briskProgress is how often a command's progress is written at once. Each further write
	// waits a second longer than the last, so that a day of them stays under 1,000 versions.
	briskProgress = 100
	tidyLimit     = 10 * time.Minute
)

// publish keeps the stored status, and the progress of the running command, current.
func (j *journal) publish(ctx context.Context) {
	var progress progress
	for interval := model.ReportInterval; j.changed.For(ctx, interval) == nil; {
		j.mu.Lock()
		status, step, publishing, asked := j.latest, j.step, j.publishing, j.asked
		j.mu.Unlock()
		interval = plan.ReportInterval(status)
		if !publishing {
			j.noteFailure(ctx, nil)
			continue
		}
		status.Resting = j.opts.Files.Paid() && plan.MayRest(status) && time.Since(asked) >= askedFor
		limited, cancel := context.WithTimeout(ctx, storeLimit)
		err := errors.Join(progress.store(limited, j.opts.Files, step, status.Time), j.store(limited, status))
		cancel()
		if j.noteFailure(ctx, err); err == nil && status.Resting {
			interval = model.RestingReportInterval
		}
		j.written.Send()
		_ = wait.For(ctx, publishAtMost)
	}
}

// tidy runs beside publish, since removing many versions must not hold a report up.
func (j *journal) tidy(ctx context.Context) {
	for j.written.For(ctx, time.Hour) == nil {
		limited, cancel := context.WithTimeout(ctx, tidyLimit)
		if err := j.reporter.Tidy(limited); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not remove old versions of the status")
		}
		cancel()
	}
}

// noteAsk has the report renewed now, and then at the usual pace for a while.
func (j *journal) noteAsk() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.asked = time.Now()
	j.changed.Send()
}

// noteFailure keeps the first error of a run, since each new text would cause another write.
func (j *journal) noteFailure(ctx context.Context, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err == nil {
		j.failure = ""
	} else if j.failure == "" && ctx.Err() == nil {
		j.failure = "the report cannot be stored, so commands that read the store see an old one: " + strings.ReplaceAll(err.Error(), "\n", "; ")
		klog.FromContext(ctx).Error(err, "Cannot store the status")
	}
}

func (j *journal) warnings() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.failure == "" {
		return nil
	}
	return []string{j.failure}
}

// progress is what was last stored of a running command.
type progress struct {
	command model.CommandID
	result  model.CommandResult
	writes  int
}

func (p *progress) store(ctx context.Context, files *controlfile.Files, step plan.Step, now time.Time) error {
	c := step.Command
	if c == nil || c.Result == nil || c.Result.Done() || step.Kind() == model.StepReport {
		return nil
	}
	if c.ID != p.command {
		*p = progress{command: c.ID}
	}
	if p.result.Message == step.Reason && p.result.Percent == step.Percent || now.Sub(p.result.Updated) < time.Duration(p.writes-briskProgress)*time.Second {
		return nil
	}
	p.result = model.CommandResult{State: model.CommandRunning, Message: step.Reason, Percent: step.Percent, Target: c.Result.Target, Revision: c.Result.Revision, Updated: now}
	p.writes++
	return files.SetResult(ctx, *c, p.result)
}

// store writes the status. One without a quorum looks once more at what it replaces,
// since the loop's view is seconds old, and carries over what that knows of backups.
func (j *journal) store(ctx context.Context, status model.Status) error {
	if status.Verdict != model.Down {
		return j.reporter.Store(ctx, status)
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
	return j.reporter.Store(ctx, status)
}
