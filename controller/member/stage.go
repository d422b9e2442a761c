package member

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/restore"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	// stagedLifetime is how long a snapshot that was never proposed is kept.
	stagedLifetime = time.Hour
	// refusalLifetime is how long a refusal to copy a snapshot stands. Its job is named for the
	// snapshot, and would fail the next command too, after the cause has been mended.
	refusalLifetime = 10 * time.Second
	// installReserve stays free for the write-ahead logs of the old and the new etcd.
	installReserve = 192 << 20
)

// errRefused marks a staging failure that another try cannot mend.
var errRefused = errors.New("refused")

// staging is the job that makes a snapshot, and the snapshots that are held. Each
// lies in etcd-manager/staged under its checksum.
type staging struct {
	job    model.Job
	cancel context.CancelFunc
	done   chan struct{} // Closed when the job's goroutine is gone.
	held   []string
	// copies is true if the job fetches a peer's snapshot.
	copies bool
}

// Sources are the places outside the member from which a snapshot can come.
type Sources struct {
	Store *backup.Repository
	Peer  func(ctx context.Context, from model.Name, sha256 string) (io.ReadCloser, error)
}

func (l layout) snapshot(sum string) string { return filepath.Join(l.own("staged"), sum) }

func (l layout) staged() (sums []string) {
	entries, _ := os.ReadDir(l.own("staged"))
	for _, e := range entries {
		sums = append(sums, e.Name())
	}
	return sums
}

// Stage starts making a snapshot that the given etcd can open, in place of any other.
func (m *Member) Stage(job model.JobID, source model.Source, version model.Version, from Sources) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stage.job.ID == job && m.stage.job.Running() {
		return nil
	}
	if m.stage.cancel != nil {
		m.stage.cancel()
	}
	ctx, cancel := context.WithCancel(m.life)
	previous, done := m.stage.done, make(chan struct{})
	m.stage.job, m.stage.cancel, m.stage.done = m.stage.job.Begin(job), cancel, done
	m.stage.copies = source.Snapshot != nil
	update := func(change func(*model.Job)) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if ctx.Err() == nil {
			change(&m.stage.job)
			m.stage.held = m.dir.staged()
		}
	}
	return m.spawn(func() {
		defer close(done)
		defer cancel()
		if previous != nil {
			<-previous
		}
		var snapshot model.Snapshot
		var err error
		if wait.LogPanic(ctx, func() { snapshot, err = m.makeSnapshot(ctx, source, version, from, update) }) {
			err = fmt.Errorf("%w: the manager of %s failed, and its log has the cause", errRefused, m.opts.Name)
		}
		if err != nil && ctx.Err() == nil {
			m.log().Error(err, "Cannot stage the snapshot")
		}
		update(func(j *model.Job) {
			*j = j.End(time.Now(), err)
			j.Refused = backup.IsRefusal(err) || errors.Is(err, errRefused)
			j.MustChoose = errors.Is(err, restore.ErrMustChoose)
			if err == nil {
				j.Snapshot = &snapshot
			}
		})
	})
}

func (m *Member) makeSnapshot(ctx context.Context, source model.Source, version model.Version, from Sources, update func(func(*model.Job))) (s model.Snapshot, err error) {
	if err := m.opts.Mounted(); err != nil {
		return s, err
	}
	m.dropStagedBut(source.Snapshot)
	w := restore.Workspace{Dir: m.dir.own("work"), Env: m.env(m.State())}
	w.Progress = func(percent int) { update(func(j *model.Job) { j.Percent = percent }) }
	w.Built = func(s model.Snapshot) error {
		if m.State().Vote != nil {
			return nil // Nothing is dropped during a vote, so a failed proof would leave the file behind.
		}
		// The proof needs the file where it is, so it gets a second name.
		link := filepath.Join(w.Dir, "offered")
		if err := os.Link(filepath.Join(w.Dir, restore.SnapshotFile), link); err != nil {
			m.log().V(1).Info("The peers get the snapshot only after its proof", "err", err)
			return nil
		}
		if err := m.keepStaged(link, s); err != nil {
			return err
		}
		update(func(j *model.Job) { j.Unproven = &s })
		m.opts.OnChange()
		return nil
	}
	defer func() { _ = os.RemoveAll(w.Dir) }()
	switch {
	case source.Snapshot != nil:
		s, err = *source.Snapshot, m.fetch(ctx, source, from, w.Dir)
	case source.Restore.Backup != "":
		var found bool
		if w.Binary, found = model.Resolve(m.finder.Binaries(ctx), version); !found {
			return s, fmt.Errorf("%w: %s has no etcd %s", errRefused, m.opts.Name, version)
		}
		s, err = restore.Prepare(ctx, from.Store, source.Restore, w)
	default:
		s, err = m.replayOwn(ctx, source, from, w)
	}
	if err != nil {
		return s, err
	}
	return s, m.keepStaged(filepath.Join(w.Dir, restore.SnapshotFile), s)
}

// keepStaged moves a synced file among the staged snapshots.
func (m *Member) keepStaged(file string, s model.Snapshot) error {
	if err := fsutil.MkdirAll(m.dir.own("staged")); err != nil {
		return err
	}
	return fsutil.Rename(file, m.dir.snapshot(s.SHA256))
}

// replayOwn makes a snapshot of this member's data, which a promise keeps still.
func (m *Member) replayOwn(ctx context.Context, source model.Source, from Sources, w restore.Workspace) (s model.Snapshot, err error) {
	state := m.State()
	if !state.Held() || state.Membership == nil {
		return s, errors.New("the member is not held with data")
	}
	if w.Binary, err = m.chooseBinary(ctx, state); err != nil {
		return s, fmt.Errorf("%w: %w", errRefused, err)
	}
	if source.WithStore {
		w.Secret = m.opts.Authority.Secret(backup.FingerprintSecret)
		return restore.PrepareRecovery(ctx, from.Store, m.dataDir(state.Membership.Token), state.Membership.Token, w)
	}
	return restore.PrepareSurvivor(ctx, m.dataDir(state.Membership.Token), w)
}

// fetch copies a peer's snapshot into dir, and checks it.
func (m *Member) fetch(ctx context.Context, source model.Source, from Sources, dir string) error {
	want := source.Snapshot
	// One copy is staged, and a second becomes the data.
	need := 2*want.Size + installReserve
	if free, _, err := fsutil.Space(string(m.dir)); err == nil && free < need {
		return fmt.Errorf("%w: it needs %d MiB of free disk and has %d MiB: enlarge its volume", errRefused, need>>20, free>>20)
	}
	if err := errors.Join(os.RemoveAll(dir), fsutil.MkdirAll(dir)); err != nil {
		return err
	}
	body, err := from.Peer(ctx, source.Peer, want.SHA256)
	if err != nil {
		return fmt.Errorf("fetching the snapshot from %s: %w", source.Peer, err)
	}
	defer body.Close()
	f, err := os.OpenFile(filepath.Join(dir, restore.SnapshotFile), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	sum := sha256.New()
	_, err = io.CopyBuffer(io.MultiWriter(f, sum), io.LimitReader(body, want.Size), make([]byte, 1<<20))
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return fmt.Errorf("fetching the snapshot from %s: %w", source.Peer, err)
	}
	if hex.EncodeToString(sum.Sum(nil)) != want.SHA256 {
		return fmt.Errorf("%w: the snapshot from %s does not match its checksum", errRefused, source.Peer)
	}
	return nil
}

// OpenStaged opens a snapshot that this member holds, for a peer to copy.
func (m *Member) OpenStaged(sum string) (io.ReadCloser, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Contains(m.stage.held, sum) {
		return nil, fmt.Errorf("%s holds no such snapshot", m.opts.Name)
	}
	return os.Open(m.dir.snapshot(sum))
}

// forgetStaging ends the job of an agreement that is over.
func (m *Member) forgetStaging() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stage.cancel != nil {
		m.stage.cancel()
	}
	m.stage.job = model.Job{}
}

// tidyStaging forgets what the last job has left, once nobody will ask for it.
func (m *Member) tidyStaging() {
	m.change.Lock()
	defer m.change.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	switch job := m.stage.job; {
	case job.Running():
	case m.stage.copies && job.Hopeless() && time.Since(job.Ended) >= refusalLifetime:
		m.stage.job = model.Job{}
	case time.Since(job.Ended) < stagedLifetime:
		m.dropUnneeded(job.Snapshot)
	default:
		m.dropUnneeded(nil)
	}
}

// dropStagedBut makes room for a job, since an earlier one's snapshot may have failed its proof.
func (m *Member) dropStagedBut(wanted *model.Snapshot) {
	m.change.Lock()
	defer m.change.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dropUnneeded(wanted)
}

// dropUnneeded deletes the snapshots that no founder can need, but for one, which may be nil.
// The caller holds m.change and m.mu.
func (m *Member) dropUnneeded(wanted *model.Snapshot) {
	state := m.state
	if len(m.stage.held) == 0 || state.Vote != nil {
		return
	}
	keep := []*model.Snapshot{wanted}
	// The membership has an ID once the generation has had a quorum.
	if g := state.Known.Generation; state.Founding() || state.IsMember() && state.Membership.ID == 0 {
		keep = append(keep, g.Snapshot)
	}
	for _, sum := range m.stage.held {
		if !slices.ContainsFunc(keep, func(s *model.Snapshot) bool { return s != nil && s.SHA256 == sum }) {
			_ = os.Remove(m.dir.snapshot(sum))
		}
	}
	m.stage.held = m.dir.staged()
}
