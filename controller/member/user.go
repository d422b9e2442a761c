package member

import (
	"context"
	"errors"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	userLimit = 5 * time.Second
	userRest  = time.Second
	// userWait is how long a report waits for a check, so that it can show the result.
	userWait = 100 * time.Millisecond
)

// userCheck is what one etcd process has told of the managers' user.
type userCheck struct {
	running bool
	ended   time.Time
	// applied is the Raft index up to which the result holds.
	applied uint64
	err     error
	refusal string
}

// due reports whether to check again. Every voter does so once, since the leader's
// manager may be an older one. From then on the leader's does, and only after
// entries other than its own, so that an idle cluster writes nothing.
func (c userCheck) due(status *model.EtcdStatus, now time.Time) bool {
	if c.running || !status.Quorum || now.Sub(c.ended) < userRest {
		return false
	}
	return c.ended.IsZero() || c.err != nil || status.IsLeader() && status.Applied > c.applied
}

// keepUser sees to it that the managers have their user in etcd, or says why not.
func (m *Member) keepUser(ctx context.Context, status *model.EtcdStatus) {
	done := wait.NewSignal()
	m.mu.Lock()
	run := m.run
	if run.handle != nil && run.user.due(status, time.Now()) {
		m.run.user.running = m.spawn(func() {
			defer done.Send()
			m.checkUser(run, status)
		}) == nil
	}
	begun := m.run.user.running && !run.user.running
	m.mu.Unlock()
	// The first check does not hold up the news that etcd serves.
	if begun && !run.user.ended.IsZero() {
		_ = done.For(ctx, userWait) // A later report shows the result.
	}
}

func (m *Member) checkUser(run process, status *model.EtcdStatus) {
	ctx, cancel := context.WithTimeout(m.life, userLimit)
	defer cancel()
	err := m.client.EnsureUser(ctx, errors.Is(run.user.err, etcd.ErrUserUnfinished))
	check := userCheck{ended: time.Now(), applied: status.Applied + 1, err: err, refusal: run.config.Refusal(err)}
	if check.refusal == "" && err != nil && !errors.Is(err, etcd.ErrUserUnfinished) {
		check.refusal = run.user.refusal // A call that failed does not show that the user is back.
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.run.handle != run.handle {
		return
	}
	if check.refusal != "" && check.refusal != m.run.user.refusal {
		m.log().Error(err, "etcd refuses the manager", "fix", check.refusal)
	}
	m.run.user = check
}
