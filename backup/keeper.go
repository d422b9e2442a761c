package backup

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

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
	// Feed opens a connection to the same member, for the change log alone.
	Feed   func() (*clientv3.Client, error)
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
	// filedUnder is the token that the generation's backups bear.
	generation, filedUnder model.Token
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
	var token model.Token
	var position int64
	retry := k.backoff()
	for k.attempt(ctx, opSnapshot, func() (err error) { token, position, err = k.resume(ctx, d); return err }) != nil {
		if wait.For(ctx, retry.Next()) != nil {
			return
		}
	}
	d.Token = token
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

// resume learns where the last Keeper stopped. It returns the history, and the
// revision after which its log goes on: zero if it has no snapshot yet.
func (k *Keeper) resume(ctx context.Context, d Duty) (token model.Token, position int64, err error) {
	began := time.Now()
	c, err := k.repo.catalog(ctx)
	if err != nil {
		return "", 0, err
	}
	drill, err := k.repo.readDrill(ctx)
	if err != nil {
		return "", 0, err
	}
	if token, err = k.history(ctx, d, c); err != nil {
		return "", 0, err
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
	return token, position, nil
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
