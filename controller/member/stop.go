package member

import (
	"context"
	"slices"
	"time"
)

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
	m.mu.Lock()
	handle := m.run.handle
	m.mu.Unlock()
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
