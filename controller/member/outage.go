package member

import (
	"context"
	"errors"
	"slices"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const defragLimit = 10 * time.Minute

// Permit decides whether an outage may begin. done is called when it has ended.
type Permit func() (done func(), err error)

// Restart restarts etcd beside the loop, at a version and with a quota unless they are zero.
func (m *Member) Restart(version model.Version, quota int64, permit Permit) error {
	return m.interrupt(model.StepRestart, permit, func() { m.restart(version, quota) })
}

// Defragment defragments etcd's database beside the loop. Full says that writes have stopped.
func (m *Member) Defragment(job model.JobID, full bool, permit Permit) error {
	return m.interrupt(model.StepDefrag, permit, func() { m.defragment(job, full) })
}

// interrupt takes the member out of service. It shows as busy before it asks permit, so
// that of two members that are told at once, at least one sees the other and declines.
func (m *Member) interrupt(kind model.StepKind, permit Permit, work func()) error {
	m.mu.Lock()
	busy := m.busy
	if busy == "" {
		m.busy = kind
	}
	m.mu.Unlock()
	if busy != "" {
		return errors.New(model.BusyWith(m.opts.Name, busy))
	}
	var done func()
	err := wait.Contain(func() (err error) {
		done, err = permit()
		return err
	})

	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		if err = m.spawn(func() { defer done(); work() }); err != nil {
			done()
		}
	}
	if err != nil {
		m.busy = ""
	}
	return err
}

func (m *Member) restart(version model.Version, quota int64) {
	m.change.Lock()
	defer m.change.Unlock()
	err := m.apply(func(s model.State, _ model.DiskID) (model.State, error) {
		return s.WithVersion(version).WithQuota(quota), nil
	}, nil)
	m.warn("state", err)
	if err == nil {
		m.stopEtcd(true)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.busy = ""
}

func (m *Member) defragment(job model.JobID, full bool) {
	m.mu.Lock()
	m.defrag = model.Job{ID: job}
	m.mu.Unlock()
	ctx, cancel := context.WithTimeout(m.life, defragLimit)
	defer cancel()
	var err error
	if full {
		// This member may still be at the compaction that the leader has ended.
		err = m.client.AwaitCompaction(ctx)
	} else {
		m.handOver()
	}
	if err == nil {
		err = m.client.Defragment(ctx)
	}
	if err != nil {
		m.log().Error(err, "Defragmentation failed")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.busy, m.defrag, m.run.heard = "", m.defrag.End(time.Now(), err), time.Now()
}

const (
	// stopLimit lets calls in flight end. It is short because etcd also waits for
	// open watches, which never do, and SIGKILL loses no acknowledged write.
	stopLimit     = 2 * time.Second
	haltLimit     = 300 * time.Millisecond
	handoverLimit = 2 * time.Second
)

// stopEtcd returns once etcd is gone. Gently means that the cluster goes on
// without it, so it hands over leadership first. The caller holds m.change.
func (m *Member) stopEtcd(gently bool) {
	handle := m.process().handle
	if handle == nil {
		return
	}
	limit := haltLimit
	if gently && m.opts.Mounted() == nil {
		m.handOver()
		limit = stopLimit
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	handle.Stop(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	// A member that a promise holds must still show its damage, and the reason.
	if !m.inquiry.holds(m.state, m.run, time.Now()) {
		m.inquiry, m.run.crashes, m.run.lastErr = inquiry{}, 0, ""
	}
	m.run.handle, m.run.answered = nil, false
	m.log().Info("Stopped etcd")
}

// handOver moves leadership to a healthy voter, if this member has it.
func (m *Member) handOver() {
	ctx, cancel := context.WithTimeout(context.Background(), handoverLimit)
	defer cancel()
	status := m.probe(ctx)
	if !status.IsLeader() {
		return
	}
	m.mu.Lock()
	candidates := slices.Clone(m.successors)
	m.mu.Unlock()
	for _, member := range status.Members {
		if !member.Learner && member.ID != status.ID && !slices.Contains(candidates, member.ID) {
			candidates = append(candidates, member.ID)
		}
	}
	for _, id := range candidates {
		attempt, cancel := context.WithTimeout(ctx, handoverLimit/2)
		err := m.client.MoveLeader(attempt, id)
		cancel()
		if err == nil {
			m.log().Info("Handed over leadership", "to", id)
			m.opts.OnChange()
			return
		}
	}
}
