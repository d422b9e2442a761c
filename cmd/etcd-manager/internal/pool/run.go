package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
)

// Plan works out what is left to do for a request, and changes nothing.
func (m *Manager) Plan(ctx context.Context, r Request) (plan Plan, err error) {
	if err := r.Validate(); err != nil {
		return plan, err
	}
	began := time.Now()
	err = m.until(ctx, func() (bool, error) {
		s, err := m.observeFor(ctx, r)
		if err != nil {
			return false, err
		}
		if plan, err = makePlan(s, r); err != nil {
			// A pool that an interrupted run left busy is waited for.
			ours := errors.Is(err, errBusy) && s.journal.isFor(r) && !s.journal.Done
			return ours || m.mayLag(err, began), err
		}
		if instances, volumes, _ := plan.needs(); instances+volumes == 0 {
			return false, nil
		}
		quota, err := m.cloud.Quota(ctx)
		if err == nil {
			err = plan.checkQuota(quota)
		}
		return false, err
	})
	return plan, err
}

func (m *Manager) mayLag(err error, since time.Time) bool {
	_, lags := errors.AsType[lagError](err)
	return lags && time.Since(since) < m.patience
}

// until repeats try while it fails and asks to be repeated, and reports each new reason.
func (m *Manager) until(ctx context.Context, try func() (again bool, err error)) error {
	backoff := wait.Backoff{Min: m.poll, Max: 10 * m.poll}
	var last error
	for {
		again, err := try()
		if err == nil || !again {
			return err
		}
		if last == nil || ctx.Err() == nil && err.Error() != last.Error() {
			m.progress("  waiting: " + err.Error())
			last = err
		}
		if ended := wait.For(ctx, backoff.Next()); ended != nil {
			return fmt.Errorf("stopped waiting (%w): %w", ended, last)
		}
	}
}

// Run carries out a plan. If it is cut off, a new plan for the same request
// goes on from there.
func (m *Manager) Run(ctx context.Context, plan Plan) error {
	if len(plan.Steps) == 0 && !plan.resumes {
		return nil
	}
	if err := m.begin(ctx, plan); err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	noted := false
	for i, step := range plan.Steps {
		m.progress(fmt.Sprintf("[%d/%d] %s", i+1, len(plan.Steps), step.Action))
		err := m.checkAgain(ctx, plan, i)
		if err == nil && !noted && step.kind != createVolume { // A second run sees a new volume without the journal.
			noted, err = true, m.writeJournal(ctx, plan.journal)
		}
		if err == nil {
			err = m.take(ctx, plan, step)
		}
		if err != nil {
			return fmt.Errorf("step %d: %w; the same command goes on from here", i+1, err)
		}
	}
	plan.journal.Done = true
	return m.writeJournal(ctx, plan.journal)
}

// begin finds a missing permission before the first change, not halfway.
func (m *Manager) begin(ctx context.Context, plan Plan) error {
	s, err := m.observeFor(ctx, plan.request)
	if err != nil {
		return err
	}
	p := s.pool(plan.Pool.ID)
	if err := s.checkIdle(p); err != nil {
		return err
	}
	if p.Size != plan.Pool.Size {
		return fmt.Errorf("the pool has %s, and had %d when the plan was made", text.Count(p.Size, "instance"), plan.Pool.Size)
	}
	has := func(kind stepKind) bool {
		return slices.ContainsFunc(plan.Steps, func(t Step) bool { return t.kind == kind })
	}
	if has(growPool) {
		err = m.cloud.MayGrow(ctx, p.ID)
	}
	if err == nil && has(evictInstances) {
		err = m.cloud.MayEvict(ctx, p.ID)
	}
	return err
}

// checkAgain gates a step on a new observation. It also checks the removals that follow,
// since a machine that has left only one of its clusters still cannot be evicted.
func (m *Manager) checkAgain(ctx context.Context, plan Plan, i int) error {
	if plan.Steps[i].waits() {
		return nil
	}
	steps := append(filter(plan.Steps[i+1:], func(t Step) bool { return t.kind == removeMembers }), plan.Steps[i])
	began := time.Now()
	return m.until(ctx, func() (bool, error) {
		s, err := m.observeFor(ctx, plan.request)
		if err != nil {
			return false, err
		}
		for _, step := range steps {
			if err := step.gate(s, s.pool(plan.Pool.ID)); err != nil {
				return errors.Is(err, errBusy) || m.mayLag(err, began), err
			}
		}
		return false, nil
	})
}

func (m *Manager) take(ctx context.Context, plan Plan, step Step) error {
	var err error
	switch step.kind {
	case createVolume:
		return m.createVolume(ctx, step.volume)
	case setSpec:
		return m.setSpec(ctx, step)
	case removeMembers:
		return m.removeMembers(ctx, step)
	case growPool:
		err = m.cloud.Grow(ctx, plan.Pool.ID, step.count)
	case evictInstances:
		err = m.cloud.Evict(ctx, plan.Pool.ID, step.instances)
	}
	if err != nil {
		return err
	}
	return m.until(ctx, func() (bool, error) {
		s, err := m.observeFor(ctx, plan.request)
		if err == nil {
			err = step.pending(s, s.pool(plan.Pool.ID))
		}
		return true, err
	})
}

// createVolume looks first: a second volume in one slot would spoil the pairing.
func (m *Manager) createVolume(ctx context.Context, v volumes.PoolVolume) error {
	all, err := m.cloud.Volumes(ctx)
	if err != nil || slices.ContainsFunc(all, func(o volumes.PoolVolume) bool { return o.Name == v.Name && o.Carries(v.Tags) }) {
		return err
	}
	return m.cloud.CreateVolume(ctx, v)
}

func (m *Manager) setSpec(ctx context.Context, step Step) error {
	files := m.files[step.cluster]
	spec, err := files.Spec(ctx)
	if err != nil {
		return err
	}
	spec.MemberCount = step.count
	return files.SetSpec(ctx, spec)
}

func (m *Manager) removeMembers(ctx context.Context, step Step) error {
	files, command := m.files[step.cluster], step.command
	if command.ID == "" {
		var err error
		command, err = files.Queue(ctx, model.Command{Kind: model.CommandRemoveMembers, Generation: step.generation, Members: step.members, MemberCount: step.count})
		if err != nil {
			return err
		}
	}
	return m.until(ctx, func() (bool, error) {
		// In this order, since a result is written before its command leaves the queue.
		queued, err := files.Pending(ctx, command)
		if err != nil {
			return true, err
		}
		result, err := files.Result(ctx, command.ID)
		switch {
		case err != nil:
			return true, err
		case result.Done() && result.State == model.CommandSucceeded:
			return false, nil
		case result.Done():
			return false, fmt.Errorf("cluster %s refused: %s", step.cluster, result.Message)
		case !queued:
			return false, fmt.Errorf("command %s was withdrawn", command.ID)
		case result == nil:
			return true, fmt.Errorf("no manager has taken up command %s yet", command.ID)
		}
		return true, fmt.Errorf("the cluster says: %s", result.Message)
	})
}
