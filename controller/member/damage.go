package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

const (
	// forgetAfter is the longest time between two failures that have one cause.
	forgetAfter = 2 * time.Hour
	// A trial is repeated while etcd keeps failing, since the machine may change.
	retryPassed, retryFailed = time.Minute, 10 * time.Second
)

// failure is one end of etcd that we did not ask for.
type failure struct {
	circumstances
	time  time.Time
	lived time.Duration
	hang  hang
	// explained means that a cause outside the data is known.
	explained bool
	// outvoted means that the peers have made the experiment, by comparing their data.
	outvoted bool
	// index is where the write-ahead log ended after an unannounced hang.
	index uint64
}

// circumstances are what failures must share to have one cause.
type circumstances struct {
	disk   model.DiskID
	token  model.Token
	binary model.Binary
	// late means that etcd had served for a while.
	late bool
}

// inquiry finds out whether the data is why etcd fails. It is so if etcd fails,
// then serves from an empty directory, and then fails again: a cause that came and
// went explains only one of the failures.
type inquiry struct {
	last     failure
	failures int
	// tried is when etcd last ran on an empty directory, and trial why it did not serve.
	tried   time.Time
	trial   error
	damaged bool
}

// after takes in a failure.
func (q inquiry) after(f failure) inquiry {
	if f.explained {
		return inquiry{}
	}
	// A log that has not grown may mean that no leader reaches the member.
	cutOff := f.hang == unannounced && f.index <= q.last.index
	if f.circumstances != q.last.circumstances || f.time.Sub(q.last.time) > forgetAfter || cutOff {
		q = inquiry{}
	}
	q.last, q.damaged = f, f.outvoted || !q.tried.IsZero() && q.trial == nil
	q.failures++
	return q
}

// wantsTrial spares the restart after a first crash, which should be quick. A start
// that hangs has cost more than a trial does.
func (q inquiry) wantsTrial(now time.Time) bool {
	rest := retryPassed
	if q.trial != nil {
		rest = retryFailed
	}
	return !q.last.outvoted && (q.failures > 1 || q.last.hang.atStart()) && now.Sub(q.tried) >= rest
}

// holds reports whether the finding stands. It ends once etcd runs again, which it
// does when it answers or, lacking a quorum, has well outlived its last attempt.
func (q inquiry) holds(s model.State, p process, now time.Time) bool {
	if !q.damaged || s.Membership == nil || s.Disk != q.last.disk || s.Membership.Token != q.last.token {
		return false
	}
	return p.handle == nil || !p.answered && p.refusal == "" && now.Sub(p.started) < q.last.lived*3/2+2*time.Second
}

// inquire looks for the cause of a failure, and returns what is to be shown.
func (m *Member) inquire(ctx context.Context, run process, exit etcd.Exit) error {
	state, cause := m.State(), errors.New(cmp.Or(string(run.hang), exit.Message))
	lived := time.Since(run.started)
	f := failure{time: time.Now(), lived: lived, hang: run.hang, outvoted: exit.Outvoted, explained: exit.Explained && run.hang == "", circumstances: circumstances{
		disk: state.Disk, token: run.config.Token, binary: run.config.Binary, late: run.answered && lived >= stableAfter,
	}}
	m.mu.Lock()
	// An etcd that serves between its failures is better than none.
	f.explained = f.explained || f.late && len(m.successors) < 2 || !state.Runs()
	m.mu.Unlock()
	if !f.explained {
		if other := m.otherCause(ctx, run.config, *state.Membership); other != nil {
			f.explained, cause = true, fmt.Errorf("%w; %w", cause, other)
		}
	}
	if f.hang == unannounced {
		position, err := etcd.LogPosition(run.config.DataDir)
		f.index = position.Index
		if err != nil {
			cause = fmt.Errorf("%w; %w", cause, err)
		}
	}

	m.mu.Lock()
	before := m.inquiry
	q := before.after(f)
	m.inquiry = q
	m.mu.Unlock()
	if q.wantsTrial(time.Now()) {
		q = m.tryEmpty(ctx, run.config, q)
	}
	if q.damaged && !before.damaged {
		m.log().Info("The data is damaged, since nothing else explains why etcd fails on it", "dir", run.config.DataDir)
	}
	if q.trial != nil {
		return fmt.Errorf("%w; it fails on an empty directory too, so the data is not to blame: %w", cause, q.trial)
	}
	return cause
}

// tryEmpty runs the trial, unless the member's state changes meanwhile.
func (m *Member) tryEmpty(ctx context.Context, c etcd.Config, q inquiry) inquiry {
	ctx, cancel := context.WithCancel(ctx)
	var watch sync.WaitGroup
	watch.Go(func() {
		select {
		case <-ctx.Done():
		case <-m.reconcile:
			cancel()
			m.reconcile.Send()
		}
	})
	err := m.opts.Mounted()
	if err == nil {
		err = c.TryEmpty(ctx, m.dir.own("trial"), m.clientTLS)
	}
	if ctx.Err() == nil {
		q.tried, q.trial, q.damaged = time.Now(), err, q.damaged && err == nil
	}
	cancel()
	watch.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inquiry = q
	return q
}

// otherCause names what would make etcd fail on sound data, and not on an empty directory.
func (m *Member) otherCause(ctx context.Context, c etcd.Config, membership model.Membership) error {
	if err := errors.Join(m.opts.Mounted(), c.Obstacle(ctx)); err != nil {
		return err
	}
	stored, err := etcd.StorageVersion(c.DataDir)
	if errors.Is(err, etcd.ErrDamaged) {
		return nil
	}
	hasLog, err := etcd.HasLog(c.DataDir)
	running, ran := c.Binary.Actual, cmp.Or(membership.Ran.Actual, membership.Version)
	switch {
	case err != nil:
		return err
	case !hasLog && !membership.Started:
		return errors.New("the member has no data yet")
	case stored.CompareMinor(running) > 0:
		return fmt.Errorf("the data is of etcd %s, which etcd %s cannot open", stored.Series(), running)
	case !ran.IsZero() && ran.CompareMinor(running) != 0:
		return fmt.Errorf("etcd %s has yet to serve this data, which etcd %s last did", running, ran)
	}
	return nil
}

// logFault is damage to the write-ahead log on which etcd would start, having
// forgotten its votes. So it is not started.
type logFault int

const (
	logGone logFault = iota + 1
	logCutShort
)

// checkLog says why etcd must not start on the member's write-ahead log.
func (m *Member) checkLog(state model.State, hasLog bool) (err error) {
	var fault logFault
	switch dataDir := m.dataDir(state.Membership.Token); {
	case !state.Membership.Started:
	case !hasLog:
		fault, err = missingLog(dataDir, state)
	// A restart beside running peers is spared the reading: their leader knows what
	// this member had. A sole voter misleads nobody, and its database is whole.
	case m.process().starts == 0 && len(state.Roster.Voters) != 1:
		if err = etcd.LogCutShort(dataDir); err != nil {
			fault = logCutShort
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.logFault = fault
	return err
}

// missingLog says why a member that has had a write-ahead log cannot start without
// one. That is no fault of the data if the log may well lie elsewhere.
func missingLog(dataDir string, state model.State) (logFault, error) {
	dir := filepath.Join(dataDir, "member", "wal")
	move := fmt.Sprintf("if it lies elsewhere, as under ETCD_WAL_DIR, move the *.wal files to %s", dir)
	target, linkErr := os.Readlink(dir)
	_, statErr := os.Stat(dir)
	hasDatabase, err := etcd.HasData(dataDir)
	adopted := state.Membership.Ran.Actual.IsZero() && !state.Membership.Joined && state.Known.Generation.Origin == model.FromUpstream
	switch {
	case err != nil:
		return 0, err
	case linkErr == nil:
		return 0, errors.Join(fmt.Errorf("%s leads to %s, which holds no write-ahead log: mount or restore it there", dir, target), statErr)
	case adopted && hasDatabase:
		return 0, fmt.Errorf("the adopted data has no write-ahead log: %s; if it is lost, replace the member as `etcd-manager help replace-member` shows", move)
	}
	return logGone, fmt.Errorf("the write-ahead log is gone: %s", move)
}

// damaged reports whether the member's data is known to be why etcd does not run.
func (m *Member) damaged() bool {
	m.mu.Lock()
	state, fault := m.state, m.logFault
	found := m.inquiry.holds(state, m.run, time.Now())
	m.mu.Unlock()
	if found || fault != logGone || state.Membership == nil {
		return found || fault == logCutShort
	}
	// The supervisor may not look again for some seconds, and the log may be back.
	hasLog, err := etcd.HasLog(m.dataDir(state.Membership.Token))
	return !hasLog && err == nil && m.opts.Mounted() == nil
}
