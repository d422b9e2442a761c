// Package keeper backs a running etcd up: it takes snapshots, records every change between
// them, prunes both, and runs restore drills.
package keeper

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"golang.org/x/sync/semaphore"

	"etcd-manager/backup"
	"etcd-manager/backup/included"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	defaultInterval = 15 * time.Minute
	// lookInterval is how soon an emptied store is noticed.
	lookInterval = time.Minute
	// paidLookInterval is that where each look costs money. The loop sees an emptied store sooner.
	paidLookInterval = 10 * time.Minute
	// maxRetryPause is how soon backups resume after an outage.
	maxRetryPause = 30 * time.Second
	// restartPatience is how long etcd may be away before backups count as failing, and
	// restartPause how soon they notice that it is back.
	restartPatience = 5 * time.Second
	restartPause    = 100 * time.Millisecond
	// finalFlushLimit bounds the last write of the log, once the duty has ended.
	finalFlushLimit = 2 * time.Second
)

// Operation is one of a Keeper's jobs.
type Operation string

// The jobs of a Keeper.
const (
	opSnapshot Operation = "snapshot"
	opLog      Operation = "log"
	opPrune    Operation = "prune"
	opVerify   Operation = "verify"
	opCheck    Operation = "check"
)

// Options are a Keeper's settings. A zero LogInterval turns the change log
// off, and a zero VerifyInterval the restore drill and the daily check.
type Options struct {
	Interval, LogInterval, LogRetention, HourlyRetention, DailyRetention, VerifyInterval time.Duration
	// WorkDir is private to the Keeper, and on the disk of etcd's data.
	WorkDir string
	Env     []string
	// Secret keys the fingerprints in the store, and should be the same on every node.
	Secret []byte
	// Include are the files that are kept with the backups, which are read every IncludeInterval.
	// IncludeSecret keys their names in the store.
	Include         included.Paths
	IncludeInterval time.Duration
	IncludeSecret   []byte
	// OnResult, if set, hears of each attempt, from any goroutine.
	OnResult func(op Operation, err error)
	// KeepAll, if set, is asked before each pruning, and true puts that off.
	KeepAll func(context.Context) bool
}

// Duty is the cluster that a Keeper backs up.
type Duty struct {
	Client *clientv3.Client // Of the local member.
	// Feed opens a connection to the same member, which is not made again once it breaks.
	Feed   func() (*clientv3.Client, error)
	Token  model.Token
	Spec   func() model.Spec
	Binary func() model.Binary
	// UserLookups, if set, counts the Raft entries in which the manager only looked its user up.
	UserLookups func() int64
}

// Keeper takes snapshots, writes the change log, prunes, and runs restore drills.
type Keeper struct {
	repo *backup.Repository
	opts Options
	// turn is held while a snapshot is written.
	turn *semaphore.Weighted
	// gathering is held while the included files are read.
	gathering *semaphore.Weighted
	// choosing is held while a history is chosen, and until others can learn of the choice.
	choosing                          *semaphore.Weighted
	wakeSnapshots, wakeLog, wakePrune wait.Signal

	mu sync.Mutex
	// session is Run's, once it has a history.
	session *session
	fork    *model.Fork
	// recipients are those of the log.
	recipients backup.Recipients
	// newest is the latest snapshot of the generation that it names.
	newest catalog.Snapshot
	// writing is when the snapshot under way began.
	writing time.Time
	// wanted counts the requests for a snapshot before the interval is over, and served
	// those that came before the last one began.
	wanted, served int
	// authRevision is that of etcd's users and roles, and lacksTTLs the last revision
	// whose leases the log does not know.
	authRevision uint64
	lacksTTLs    int64
	// stored is the revision that the log in the store has reached, and gapEnd
	// the one at which it last went on after a gap.
	stored, gapEnd int64
	log            *recorder
	from, to       time.Time
	drill          backup.Drill
	unpruned       string
	failures       map[Operation]string
	// check is the last daily one. The first is timed by oldest, the time of the first backup.
	check        backup.DailyCheck
	oldest       time.Time
	damaged      int
	filesProblem string
}

// New makes a Keeper, which does nothing until it is given a Duty.
func New(r *backup.Repository, opts Options) *Keeper {
	if opts.Interval <= 0 {
		opts.Interval = defaultInterval
	}
	opts.IncludeInterval = cmp.Or(opts.IncludeInterval, defaultIncludeInterval)
	return &Keeper{
		gathering: semaphore.NewWeighted(1),
		repo:      r, opts: opts, turn: semaphore.NewWeighted(1), choosing: semaphore.NewWeighted(1), failures: map[Operation]string{},
		wakeSnapshots: wait.NewSignal(), wakeLog: wait.NewSignal(), wakePrune: wait.NewSignal(),
	}
}

// Run backs up until the context ends, and then flushes the log once more. It
// carries on from what the store holds. Calls must not overlap.
func (k *Keeper) Run(ctx context.Context, d Duty) {
	defer k.locked(func() { clear(k.failures) })
	retry := k.backoff()
	for answered := time.Now(); ctx.Err() == nil; {
		pause := restartPause
		s, err := k.connect(ctx, d)
		switch {
		case err == nil:
			if k.attempt(ctx, opSnapshot, func() error { return k.serve(ctx, s) }) == nil {
				retry.Reset()
			} else {
				pause = retry.Next()
			}
			answered = time.Now()
		case ctx.Err() == nil && time.Since(answered) > restartPatience:
			k.result(ctx, opSnapshot, err)
			pause = time.Second
		}
		_ = wait.For(ctx, pause) // The loop's condition sees the context end.
	}
}

// serve backs up until the session or the duty ends. It fails only if it cannot start.
func (k *Keeper) serve(duty context.Context, s *session) error {
	defer s.feed.Close()
	defer k.locked(func() { k.session, k.log, k.stored, k.gapEnd = nil, nil, 0, 0 })
	var jobs sync.WaitGroup
	defer jobs.Wait()
	ctx, cancel := context.WithCancel(duty)
	defer cancel()
	jobs.Go(func() { s.awaitEnd(ctx); cancel() })
	position, err := k.resume(ctx, s)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	k.setFailure(ctx, opSnapshot, nil)
	run := func(job func(context.Context, *session)) {
		jobs.Go(func() { wait.KeepRunning(ctx, func(ctx context.Context) { job(ctx, s) }) })
	}
	run(k.keepSnapshots)
	run(k.keepPruning)
	if k.opts.VerifyInterval > 0 {
		run(k.keepDrilling)
		run(k.keepChecking)
	}
	if len(k.opts.Include.List) > 0 {
		run(k.keepFiles)
	}
	if k.opts.LogInterval > 0 {
		run(k.keepUsers)
		if log := k.keepLog(ctx, s, position); log != nil {
			k.finishLog(duty, log)
		}
	}
	<-ctx.Done()
	return nil
}

// resume learns where the last Keeper stopped, and chooses the session's history. It
// returns the revision after which the log goes on: zero if there is no snapshot yet.
func (k *Keeper) resume(ctx context.Context, s *session) (position int64, err error) {
	if err := k.choosing.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer k.choosing.Release(1)
	if k.opts.WorkDir != "" {
		_ = os.RemoveAll(k.opts.WorkDir) // A killed drill's. The next drill reports what stays.
	}
	c, err := k.repo.Catalog(ctx)
	if err != nil {
		return 0, err
	}
	drill, check, err := k.repo.LastRecords(ctx)
	if err != nil {
		return 0, err
	}
	sealFor, err := k.repo.RecipientsFor(ctx, c, true)
	if err != nil {
		return 0, err
	}
	end, err := k.chooseHistory(ctx, s, c)
	if err != nil {
		return 0, err
	}
	newest, found := c.NewestOf(s.history)
	position, to := c.Reach(newest)
	if logged := c.LogEnd(s.history); logged > 0 && logged < newest.Revision {
		position = logged // The log was cut off just before that snapshot.
	}
	k.locked(func() {
		k.session, k.recipients, k.newest, k.stored, k.drill = s, sealFor, newest, position, drill
		if k.check, k.oldest = check, time.Now(); len(c.Snapshots) > 0 {
			k.oldest = c.Snapshots[0].Time
		}
		k.from, k.to = cmp.Or(c.SpanStart(s.history, max(position, newest.Revision)), newest.Time), to
		k.authRevision, k.lacksTTLs, k.served = end.AuthRevision, 0, k.wanted
		if end.Note.LacksTTLs {
			k.lacksTTLs = end.Revision
		}
		// A plain snapshot would make the next manager take the store for a plain one, and the reverse.
		if end.Note.LacksTTLs || found && newest.Encrypted != (len(sealFor) > 0) {
			k.wanted++
		}
	})
	return position, nil
}

// Status answers from memory.
func (k *Keeper) Status() model.BackupStatus {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := model.BackupStatus{Newest: k.newest.Name, Taken: k.newest.Time, Size: k.newest.Size, From: k.from, To: k.to, Verified: k.drill.Passed, Fork: k.fork}
	if k.log != nil {
		recorded := k.log.at()
		s.LogPendingSince, s.Logged = k.log.pendingSince(), k.stored
		if s.LogPendingSince.IsZero() { // After a gap, a snapshot is ahead of the last segment.
			s.Logged = max(s.Logged, recorded)
		}
	}
	s.Evidence = model.Evidence{Damaged: k.damaged, Unread: k.check.Unread, Undecodable: k.drill.Objects.Undecodable, FilesProblem: k.filesProblem}
	// A log starts from a snapshot, and needs another after a gap.
	stalled := k.log == nil || !k.log.current.Load()
	s.LogOff, s.LogFailing = k.opts.LogInterval <= 0, k.failures[opLog] != "" || stalled && k.failures[opSnapshot] != ""
	s.Unpruned = k.unpruned
	var failures []string
	for _, op := range []Operation{opSnapshot, opWatch, opLog, opPrune, opVerify, opCheck} {
		if message := k.failures[op]; message != "" {
			failures = append(failures, fmt.Sprintf("%s: %s", op, message))
		}
	}
	s.Error = strings.Join(failures, "; ")
	return s
}

// Hurry has the change log stored now, and not at the end of its interval.
func (k *Keeper) Hurry() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.log != nil {
		k.log.ready.Send()
	}
}

// remaining is what is left of an interval that began at a stored time. A time in the
// future is a wrong clock's, and holds nothing up.
func remaining(interval time.Duration, since time.Time) time.Duration {
	passed := time.Since(since)
	if passed < -backup.ClockSlack {
		return 0
	}
	return interval - passed.Abs()
}

func (k *Keeper) locked(f func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	f()
}

func (k *Keeper) backoff() wait.Backoff {
	return wait.Backoff{Min: min(k.opts.Interval, 250*time.Millisecond), Max: min(k.opts.Interval, maxRetryPause)}
}
