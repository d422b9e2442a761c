package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const recentActivities = 20

// journal tells what the manager is doing and why: to the log, to metrics, to
// status, and through the store to whoever waits for a command.
type journal struct {
	opts    *Options
	changed wait.Signal
	// reporter stores the status, and written tells that it has tried to.
	reporter *controlfile.Reporter
	written  wait.Signal

	mu      sync.Mutex
	step    plan.Step
	current model.Activity
	recent  []model.Activity
	acting  bool
	latest  model.Status
	gist    string
	// publishing is true while the stored status is this manager's to write.
	publishing bool
	// judged is the time of the stored report on which that was decided.
	judged time.Time
	// asked is when a reader last asked for reports, and failure why the last ones were not stored.
	asked   time.Time
	failure string
}

func newJournal(opts *Options) *journal {
	return &journal{opts: opts, changed: wait.NewSignal(), reporter: opts.Files.Reporter(), written: wait.NewSignal()}
}

// begin notes the step that an observation led to, and returns since when the
// manager has been at it. A step that is tried again, and the pause between two
// tries, are one activity.
func (j *journal) begin(ctx context.Context, o *plan.Observation, step plan.Step) time.Time {
	o.Self.Current = j.note(ctx, o.Now, step)
	status := j.account(o)

	j.mu.Lock()
	defer j.mu.Unlock()
	j.latest, j.publishing, j.judged = status, plan.Publishes(o, step), o.Store.Report.Time
	gist := fmt.Sprint(gistOf(status), step.Percent, j.publishing)
	if status.Verdict == model.Down && o.Store.Report.Serving {
		gist += j.judged.String()
	}
	if gist != j.gist {
		j.gist = gist
		j.changed.Send()
	}
	return j.current.Time
}

// note makes the step the current activity, unless it is that already.
func (j *journal) note(ctx context.Context, now time.Time, step plan.Step) model.Activity {
	j.mu.Lock()
	defer j.mu.Unlock()
	held, _ := step.Action.(plan.Wait)
	retry := j.current.Error != "" && step.Rule == j.current.Rule && cmp.Or(held.Deferred, step.Reason) == j.current.Reason
	if !retry && (step.Kind() != j.current.Step || step.Reason != j.current.Reason) {
		j.remember(ctx, now, step)
	}
	j.step, j.acting = step, !step.Waits()
	return j.current
}

func (j *journal) remember(ctx context.Context, now time.Time, step plan.Step) {
	j.current = model.Activity{Time: now, Step: step.Kind(), Rule: step.Rule, Reason: step.Reason}
	log := klog.FromContext(ctx)
	if step.Waits() {
		j.opts.Metrics.Step(step.Kind(), step.Rule, nil)
		log.Info("Waiting", "rule", step.Rule, "reason", j.opts.ForLog(step.Reason))
		return
	}
	log.Info("Taking a step", "step", step.Kind(), "rule", step.Rule, "reason", j.opts.ForLog(step.Reason))
	j.recent = append(j.recent[max(0, len(j.recent)+1-recentActivities):], j.current)
}

// end notes how a step went.
func (j *journal) end(ctx context.Context, step plan.Step, err error) {
	text := ""
	if err != nil {
		text = err.Error()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err == nil || !etcd.IsNotYet(err) {
		j.opts.Metrics.Step(step.Kind(), step.Rule, err)
		if err != nil && text != j.current.Error {
			klog.FromContext(ctx).Error(err, "The step failed, and will be tried again", "step", step.Kind(), "rule", step.Rule)
		}
	}
	j.acting, j.current.Error = false, text
	j.recent[len(j.recent)-1].Error = text
}

// account is the observation's status, with what only this manager remembers.
func (j *journal) account(o *plan.Observation) model.Status {
	status := plan.Summarize(o)
	j.mu.Lock()
	defer j.mu.Unlock()
	status.Cluster, status.Recent = j.opts.Policy.Cluster, slices.Clone(j.recent)
	if status.Backup.Newest == "" {
		last := j.latest.Backup
		last.Error, last.LogPendingSince = status.Backup.Error, status.Backup.LogPendingSince
		status.Backup = last
	}
	var reported *model.BackupStatus
	for _, r := range o.Reports() {
		reported = cmp.Or(r.Backups, reported)
	}
	status.Backup.Copies = j.opts.Mirror.Account(reported)
	// A member that has fallen silent was last seen somewhere.
	for i, m := range status.Members {
		if k := slices.IndexFunc(j.latest.Members, func(old model.MemberStatus) bool { return old.Name == m.Name }); k >= 0 && !m.Answers {
			status.Members[i].Location, status.Members[i].Protocol = j.latest.Members[k].Location, j.latest.Members[k].Protocol
		}
	}
	return status
}

// gistOf leaves out the figures that change with every write.
func gistOf(s model.Status) string {
	gist := fmt.Sprint(s.Verdict, s.Summary, s.Flaws, s.Generation, s.Spec, s.Paused, s.Current, s.Backup.Newest, s.Backup.Error, s.Backup.Unpruned, s.Warnings, s.Space.Configured)
	for _, m := range s.Members {
		gist += fmt.Sprint(m.Name, m.ID, m.Location, m.Role, m.Healthy, m.Version, m.Binaries, m.Problem, m.Quota, m.Answers, m.Protocol)
	}
	for _, c := range s.Backup.Copies {
		gist += fmt.Sprint(c.Store, c.Error != "")
	}
	return gist
}

func (j *journal) activity() model.Activity {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.current
}

func (j *journal) status() model.Status {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.latest
}

func (j *journal) looked() time.Time {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.acting || j.latest.Time.IsZero() {
		return time.Now()
	}
	return j.latest.Time
}
