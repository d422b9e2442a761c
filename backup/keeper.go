package backup

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	defaultInterval = 15 * time.Minute
	// lookInterval is how soon an emptied store is noticed.
	lookInterval = time.Minute
	// maxRetryPause is how soon backups resume after an outage.
	maxRetryPause = 30 * time.Second
)

// Operation is one of a Keeper's jobs.
type Operation string

// The jobs of a Keeper.
const (
	opSnapshot Operation = "snapshot"
	opLog      Operation = "log"
	opPrune    Operation = "prune"
	opVerify   Operation = "verify"
)

// KeeperOptions are a Keeper's settings. A zero LogInterval turns the change log
// off, and a zero VerifyInterval the restore drill.
type KeeperOptions struct {
	Interval, LogInterval, LogRetention, HourlyRetention, DailyRetention, VerifyInterval time.Duration
	// WorkDir is private to the drill, and on the disk of etcd's data.
	WorkDir string
	Env     []string
	// OnResult, if set, hears of each attempt, from any goroutine.
	OnResult func(op Operation, err error)
	// KeepAll, if set, is asked before each pruning, and true puts that off.
	KeepAll func(context.Context) bool
}

// Duty is the cluster that a Keeper backs up.
type Duty struct {
	Client *clientv3.Client // Of the local member.
	Token  model.Token
	Spec   func() model.Spec
	Binary func() model.Binary
}

// Keeper takes snapshots, writes the change log, prunes, and runs restore drills.
type Keeper struct {
	repo *Repository
	opts KeeperOptions
	// turn is held while a snapshot is written.
	turn                              chan struct{}
	wakeSnapshots, wakeLog, wakePrune wait.Signal

	mu sync.Mutex
	// newest is the latest snapshot of the generation that it names.
	newest catalog.Snapshot
	// writing is when the snapshot under way began.
	writing time.Time
	// wanted asks for a snapshot before the interval is over.
	wanted bool
	// stored is the revision that the log in the store has reached, and gapEnd
	// the one at which it last went on after a gap.
	stored, gapEnd int64
	log            *recorder
	from, to       time.Time
	drill          drillRecord
	failures       map[Operation]string
}

// NewKeeper makes a Keeper, which does nothing until it is given a Duty.
func NewKeeper(r *Repository, opts KeeperOptions) *Keeper {
	if opts.Interval <= 0 {
		opts.Interval = defaultInterval
	}
	return &Keeper{
		repo: r, opts: opts, turn: make(chan struct{}, 1), failures: map[Operation]string{},
		wakeSnapshots: wait.NewSignal(), wakeLog: wait.NewSignal(), wakePrune: wait.NewSignal(),
	}
}

// Run backs up until the context ends, and then flushes the log once more. It
// carries on from what the store holds. Calls must not overlap.
func (k *Keeper) Run(ctx context.Context, d Duty) {
	defer k.locked(func() { k.log, k.stored, k.gapEnd, k.wanted = nil, 0, 0, false; clear(k.failures) })
	if k.opts.WorkDir != "" {
		_ = os.RemoveAll(k.opts.WorkDir) // A killed drill's. The next drill reports what stays.
	}
	var position int64
	retry := k.backoff()
	for k.attempt(ctx, opSnapshot, func() (err error) { position, err = k.resume(ctx, d.Token); return err }) != nil {
		if wait.For(ctx, retry.Next()) != nil {
			return
		}
	}
	k.setFailure(ctx, opSnapshot, nil)
	var jobs sync.WaitGroup
	jobs.Go(func() { k.keepSnapshots(ctx, d) })
	jobs.Go(func() { k.keepPruning(ctx, d.Token) })
	if k.opts.LogInterval > 0 {
		jobs.Go(func() { k.keepLog(ctx, d, position) })
	}
	if k.opts.VerifyInterval > 0 {
		jobs.Go(func() { k.keepDrilling(ctx, d) })
	}
	jobs.Wait()
}

// resume learns where the last Keeper stopped, and returns the revision after
// which the log goes on: zero if the generation has no snapshot yet.
func (k *Keeper) resume(ctx context.Context, token model.Token) (position int64, err error) {
	began := time.Now()
	c, err := k.repo.catalog(ctx)
	if err != nil {
		return 0, err
	}
	drill, err := k.repo.readDrill(ctx)
	if err != nil {
		return 0, err
	}
	newest, _ := c.NewestOf(token)
	position, to := c.Reach(newest)
	if end := c.LogEnd(token); end > 0 && end < newest.Revision {
		position = end // The log was cut off just before that snapshot.
	}
	k.locked(func() {
		if k.newest.Token != token || k.newest.Time.Before(began) { // Else Snapshot has just set it.
			k.newest = newest
		}
		k.stored, k.drill = position, drill
		k.from, k.to = cmp.Or(c.SpanStart(token, max(position, newest.Revision)), k.newest.Time), cmp.Or(to, k.newest.Time)
	})
	return position, nil
}

func (k *Keeper) keepSnapshots(ctx context.Context, d Duty) {
	retry := k.backoff()
	for {
		pause, err := k.snapshotIfDue(ctx, d)
		if err != nil {
			err = wait.For(ctx, retry.Next())
		} else {
			retry.Reset()
			err = k.wakeSnapshots.For(ctx, pause)
		}
		if err != nil {
			return
		}
	}
}

// Recheck has a running Keeper look now whether the store still holds its newest
// snapshot, and take another if not.
func (k *Keeper) Recheck() { k.wakeSnapshots.Send() }

// snapshotIfDue returns how long it need not be called again.
func (k *Keeper) snapshotIfDue(ctx context.Context, d Duty) (time.Duration, error) {
	var newest catalog.Snapshot
	var wanted bool
	k.locked(func() { newest, wanted = k.newest, k.wanted })
	// A snapshot from a clock that ran far ahead must not hold the next one up.
	if left := k.opts.Interval - time.Since(newest.Time).Abs(); !wanted && newest.Token == d.Token && left > 0 {
		var c *catalog.Catalog
		if err := k.attempt(ctx, opSnapshot, func() (err error) { c, err = k.repo.snapshots(ctx, newest.Name+"/"); return err }); err != nil {
			return 0, err
		}
		if len(c.Snapshots) > 0 {
			k.setFailure(ctx, opSnapshot, nil)
			return min(left, lookInterval), nil
		}
	}
	_, err := k.Snapshot(ctx, d)
	return k.opts.Interval, err
}

// Snapshot takes one now, and returns its name. It needs no quorum, and is safe
// beside Run.
func (k *Keeper) Snapshot(ctx context.Context, d Duty) (name string, err error) {
	select {
	case k.turn <- struct{}{}:
		defer func() { <-k.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	k.locked(func() { k.writing = time.Now() })
	defer k.locked(func() { k.writing = time.Time{} })
	var s catalog.Snapshot
	err = k.attempt(ctx, opSnapshot, func() (err error) {
		if err := d.Token.Validate(); err != nil {
			return err
		}
		s, err = k.repo.write(ctx, source{token: d.Token, spec: d.Spec(), open: d.openSnapshot, room: k.room()})
		return err
	})
	if err != nil {
		// The failure stays in the status until one succeeds, so Run tries again.
		if ctx.Err() == nil {
			k.askForSnapshot()
		}
		return "", err
	}
	k.locked(func() {
		if k.newest.Token != s.Token || k.log == nil {
			k.from = s.Time
		}
		k.newest, k.wanted, k.writing, k.to = s, false, time.Time{}, s.Time
	})
	k.succeeded(ctx, opSnapshot)
	k.wakeSnapshots.Send()
	k.wakeLog.Send()
	k.wakePrune.Send()
	klog.FromContext(ctx).Info("Took a backup", "name", s.Name, "revision", s.Revision, "bytes", s.Size)
	return s.Name, nil
}

func (d Duty) openSnapshot(ctx context.Context, s *catalog.Snapshot) (io.ReadCloser, error) {
	status, err := etcdserverpb.NewMaintenanceClient(d.Client.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
	if err != nil {
		return nil, err
	}
	// This returns with the first bytes, so the time is not before any change in them.
	stream, err := d.Client.SnapshotWithVersion(ctx)
	if err != nil {
		return nil, err
	}
	s.Revision, s.Time = max(status.Header.Revision, 1), time.Now().UTC()
	release, _, _ := strings.Cut(status.Version, "-")
	s.Version, _ = model.ParseVersion(release) // A backup that names no version is still a backup.
	return stream.Snapshot, nil
}

// Status answers from memory.
func (k *Keeper) Status() model.BackupStatus {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := model.BackupStatus{Newest: k.newest.Name, Taken: k.newest.Time, Size: k.newest.Size, From: k.from, To: k.to, Verified: k.drill.Passed}
	if k.log != nil {
		s.LogPendingSince = k.log.pendingSince()
	}
	var failures []string
	for _, op := range []Operation{opSnapshot, opWatch, opLog, opPrune, opVerify} {
		if message := k.failures[op]; message != "" {
			failures = append(failures, fmt.Sprintf("%s: %s", op, message))
		}
	}
	s.Error = strings.Join(failures, "; ")
	return s
}

func (k *Keeper) locked(f func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	f()
}

func (k *Keeper) backoff() wait.Backoff {
	return wait.Backoff{Min: min(k.opts.Interval, 250*time.Millisecond), Max: min(k.opts.Interval, maxRetryPause)}
}
