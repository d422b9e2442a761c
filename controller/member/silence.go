package member

import (
	"context"
	"errors"
	"time"

	"etcd-manager/internal/etcd"
)

// hang says why we killed an etcd.
type hang string

const (
	unopened    hang = "etcd hung while it opened its data"
	unannounced hang = "etcd hung at its start, although a leader reaches it"
	unanswering hang = "etcd stopped answering"
)

func (h hang) atStart() bool { return h == unopened || h == unannounced }

// watchSilence looks from outside at an etcd that does not answer. It notes any
// progress, and ends a start that has none and is not merely waiting for a quorum.
func (m *Member) watchSilence(ctx context.Context) {
	m.mu.Lock()
	run, led := m.run, len(m.successors) > 0 || len(m.state.Roster.Voters) == 1
	m.mu.Unlock()
	if run.handle == nil || !run.silent {
		return
	}
	sample := run.handle.Sample()
	activity := run.activity.Note(sample, run.answered)
	var peerErr error
	if !run.answered {
		peerErr = etcd.AskPeerPort(ctx, m.urls.ListenPeer[0], m.opts.Authority.EtcdPeerTLS())
	}
	// Members that refuse each other never get as far as serving clients.
	refusal := run.config.Refusal(peerErr)

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.run.handle != run.handle || !m.run.silent || m.run.heard != run.heard {
		return
	}
	now := time.Now()
	m.run.activity, m.run.peerRefusal = activity, refusal
	if run.answered || sample.Stopped || now.Sub(run.heard) < etcd.IdleLimit || activity.Working(now) != "" {
		return
	}
	switch {
	case errors.Is(peerErr, etcd.ErrUnanswered):
		m.run.hang = unopened
	case peerErr == nil && led && activity.Logging(now):
		m.run.hang = unannounced
	default:
		return
	}
	// Killing waits for the end, which a stuck disk can put off.
	_ = m.spawn(run.handle.Kill) // If the manager is stopping, it stops etcd too.
}

// Revive kills an etcd that hangs. The supervisor then starts it again.
func (m *Member) Revive() {
	handle := m.process().handle
	if handle == nil {
		return
	}
	stopped := handle.Sample().Stopped
	m.mu.Lock()
	// The data is not why an etcd was halted from outside, or waits for its peers.
	if m.run.handle == handle && m.run.answered && !stopped {
		m.run.hang = unanswering
	}
	m.mu.Unlock()
	handle.Kill()
}
