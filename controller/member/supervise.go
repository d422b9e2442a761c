package member

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	// stableAfter is how long etcd must run for its crashes to be forgotten.
	stableAfter = 10 * time.Second
	maxDisputes = 3
	// verdictPause keeps an etcd with damaged data down until the planner has seen that. Once restarted, it may serve for a while.
	verdictPause = 3 * time.Second
)

// process is the etcd that runs, or last did.
type process struct {
	handle *etcd.Process // Nil while none runs.
	attempt
	quota   int64
	timings timings
	starts  int
	crashes int
	lastErr string
	// disputes counts the exits in a row over data that differs from one peer's.
	disputes int
}

// attempt is what is forgotten with each start of etcd.
type attempt struct {
	config  etcd.Config
	started time.Time
	// heard is when it last answered, or else started.
	heard    time.Time
	answered bool
	// silent means that the last probe got neither an answer nor a refusal.
	silent   bool
	probeErr string
	// These say how its client port and its peer port turn us away.
	refusal, peerRefusal string
	activity             etcd.Activity
	user                 userCheck
	hang                 hang
}

// process returns a copy, which may be out of date at once.
func (m *Member) process() process {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.run
}

func (p process) report() model.Process {
	r := model.Process{Running: p.handle != nil, Crashes: p.crashes, Error: p.lastErr}
	if !r.Running {
		return r
	}
	r.Silent, r.Answered, r.ProbeError = time.Since(p.heard), p.answered, p.probeErr
	r.Refusal, r.Working = cmp.Or(p.refusal, p.peerRefusal), p.activity.Working(time.Now())
	// An etcd that has fallen silent is hung, whatever it said before.
	if !p.silent {
		r.Refusal = cmp.Or(r.Refusal, p.user.refusal)
	}
	if r.ProbeError == "" && p.user.err != nil {
		r.ProbeError = p.user.err.Error()
	}
	if p.answered && time.Since(p.started) >= stableAfter {
		r.Crashes, r.Error = 0, ""
	}
	return r
}

// supervise starts etcd whenever it should run and does not. It depends on
// nothing but the state, so no fault elsewhere in the daemon keeps etcd down.
func (m *Member) supervise(ctx context.Context) {
	backoff := wait.Backoff{Min: 250 * time.Millisecond, Max: 10 * time.Second}
	for ctx.Err() == nil {
		handle, err := m.ensureRunning(ctx)
		if err == nil {
			var exited <-chan struct{}
			if handle != nil {
				exited = handle.Done()
			}
			select {
			case <-ctx.Done():
				return
			case <-m.reconcile:
				continue
			case <-exited:
			}
			if err = m.reap(ctx, handle); err == nil {
				continue
			}
		}
		var pause time.Duration
		if crashes := m.failed(err); crashes == 1 {
			backoff.Reset()
		} else {
			pause = backoff.Next()
		}
		if m.damaged() {
			pause = max(pause, verdictPause)
		}
		if pause > 0 {
			_ = m.reconcile.For(ctx, pause)
		}
	}
}

// failed notes that etcd ended or would not start, and counts the failures in a row.
func (m *Member) failed(err error) int {
	defer m.opts.OnChange()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.run.lastErr != err.Error() || m.run.crashes == 0 {
		m.log().Error(err, "etcd failed")
	}
	m.run.lastErr = err.Error()
	m.run.crashes++
	return m.run.crashes
}

// reap deals with an etcd that has exited. It returns nil if we stopped it.
func (m *Member) reap(ctx context.Context, handle *etcd.Process) error {
	exit := handle.Exit()
	run, ours := m.noteExit(handle)
	if !ours {
		return nil
	}
	if exit.Fault == model.FaultRemoved {
		m.log().Info("etcd has stopped, since its member was removed")
		return nil
	}
	return m.inquire(ctx, run, exit)
}

// noteExit returns the process as it was, unless it is we who stopped it.
func (m *Member) noteExit(handle *etcd.Process) (run process, ours bool) {
	m.change.Lock()
	defer m.change.Unlock()
	exit := handle.Exit()
	m.mu.Lock()
	run, ours = m.run, m.run.handle == handle
	if ours {
		if time.Since(run.started) >= stableAfter {
			m.run.crashes = 0
		}
		m.inquiry.damaged = m.inquiry.holds(m.state, run, time.Now())
		m.run.handle = nil
		m.run.disputes++
		if !exit.Disputed {
			m.run.disputes = 0
		}
	}
	m.mu.Unlock()
	if ours && exit.Fault != "" {
		m.warn("state", m.condemn(exit.Fault))
	}
	return run, ours
}

func (m *Member) ensureRunning(ctx context.Context) (*etcd.Process, error) {
	m.change.Lock()
	defer m.change.Unlock()
	m.mu.Lock()
	state, handle := m.state, m.run.handle
	m.mu.Unlock()
	if handle != nil || !state.Runs() || ctx.Err() != nil {
		return handle, nil
	}
	if err := m.opts.Mounted(); err != nil {
		return nil, err
	}
	if m.opts.Kubeadm != nil {
		if err := m.readyInPlace(*state.Membership); err != nil {
			return nil, err
		}
	}
	hasLog, err := etcd.HasLog(m.dataDir(state.Membership.Token))
	if err == nil {
		err = m.checkLog(state, hasLog)
	}
	if err != nil {
		return nil, err
	}
	handle, err = m.startEtcd(ctx, state)
	if err != nil {
		return nil, err
	}
	m.jobs.Go(func() { wait.LogPanic(m.life, m.tellFirstAnswer) })
	if state.Membership.Joined && !hasLog {
		m.jobs.Go(func() {
			wait.LogPanic(m.life, func() { m.restartSilentLearner(handle, m.dataDir(state.Membership.Token)) })
		})
	}
	return handle, nil
}

// tellFirstAnswer spares a start the wait for the next report, which finds a later answer.
func (m *Member) tellFirstAnswer() {
	ctx, cancel := context.WithTimeout(m.life, stableAfter)
	defer cancel()
	if m.client.AwaitConnection(ctx) == nil {
		m.opts.OnChange()
	}
}

func (m *Member) startEtcd(ctx context.Context, state model.State) (*etcd.Process, error) {
	membership := state.Membership
	binary, err := m.chooseBinary(ctx, state)
	if err != nil {
		return nil, err
	}
	c := etcd.Config{
		Binary: binary, Name: m.opts.Name, DataDir: m.dataDir(membership.Token), Token: membership.Token,
		InitialCluster: membership.Initial, Existing: membership.Joined, Env: m.env(state),
		PeerURLs: m.urls.Peer, ClientURLs: m.urls.Client, MetricsURLs: m.urls.Metrics,
		ListenPeerURLs: m.urls.ListenPeer, ListenClientURLs: m.urls.ListenClient, LocalURL: m.urls.Local,
	}
	c.SkipInitialCheck, c.ManagedPeerURLs = m.initialCheck(state)
	if m.certs != nil {
		peer, serving, err := m.certs.Start()
		if err != nil {
			return nil, fmt.Errorf("issuing etcd's certificates: %w", err)
		}
		c.PeerTLS, c.ClientTLS = (*etcd.TLSFiles)(&peer), (*etcd.TLSFiles)(&serving)
	}
	m.opts.BeforeStart(state)
	handle, err := etcd.Start(m.life, c)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.run.starts++
	if m.run.starts > 1 {
		m.opts.OnRestart()
	}
	if m.run.crashes < 2 {
		m.log().Info("Started etcd", "version", binary.Actual, "generation", membership.Token, "pid", handle.PID())
	}
	now := time.Now()
	m.run.handle, m.run.attempt = handle, attempt{config: c, started: now, heard: now}
	m.run.quota, m.run.timings = etcd.Quota(c.Env), timings{}
	m.opts.OnChange()
	return handle, nil
}

// initialCheck says when etcd should not compare its data with its peers' at
// the start. Founders start together from one verified snapshot, and would only
// wait for each other. And a member that one peer of a serving quorum keeps
// contradicting must run, so that the alarm's vote can tell which is corrupt.
// A start that hung may only have waited for peers in this check.
func (m *Member) initialCheck(state model.State) (skip bool, managed []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	founding := state.Membership.Ran.Actual.IsZero() && !state.Membership.Joined && state.Known.Generation.Origin != model.FromUpstream
	return founding || m.run.hang == unopened || m.run.disputes >= maxDisputes && len(m.successors) >= 2, m.managed
}

func managedURLs(peers []model.Report) (urls []string) {
	for _, r := range peers {
		if r.State.Runs() {
			urls = append(urls, r.PeerURLs...)
		}
	}
	return urls
}
