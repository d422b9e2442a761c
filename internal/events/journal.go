package events

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/redact"
	"etcd-manager/internal/store"
	"etcd-manager/internal/text"
	"etcd-manager/internal/wait"
)

const (
	// A node keeps maxKept events, or up to maxUnsent while the store lacks them.
	maxKept   = 200
	maxUnsent = 1000
	maxText   = 600

	// gather lets the events of one moment share a file. After fileBurst files, one is written a minute.
	gather    = 500 * time.Millisecond
	fileBurst = 60
	// partingLimit is how long a daemon that stops waits for the store.
	partingLimit = time.Second
	pruneEvery   = 24 * time.Hour
)

// Prepare makes an event fit to be stored: it has an ID, and its text is short, plain and no secret.
func Prepare(e model.Event, redactor *redact.Redactor) model.Event {
	if e.ID == "" {
		e.ID = rand.Text()[:16]
	}
	e.Time = e.Time.UTC()
	for _, s := range []*string{&e.Message, &e.Error, &e.By.User, &e.By.SudoUser, &e.By.Host} {
		*s = fmt.Sprintf("%.*s", maxText, redactor.Text(text.Clean(*s)))
	}
	return e
}

// local is a node's file.
type local struct {
	Told   model.Told    `json:"told,omitzero"`
	Events []model.Event `json:"events"`
	// Unsent counts the events at the end that the store lacks, and Lost those that it will never get.
	Unsent int `json:"unsent,omitempty"`
	Lost   int `json:"lost,omitempty"`
}

func localPath(stateDir, cluster string) string {
	return filepath.Join(stateDir, "events-"+cluster+".json")
}

func readLocal(path string) (local, error) {
	data, err := fsutil.ReadFile(path, maxFile)
	if err != nil {
		return local{}, err
	}
	l, err := fsutil.DecodeJSON[local](path, data)
	if err != nil {
		return local{}, err
	}
	l.Unsent = min(max(l.Unsent, 0), len(l.Events))
	return l, nil
}

// ReadLocal returns the events that a node has saved. A missing file is fs.ErrNotExist.
func ReadLocal(stateDir, cluster string) ([]model.Event, error) {
	l, err := readLocal(localPath(stateDir, cluster))
	return l.Events, err
}

// Journal takes one manager's events to its disk, and to the store once that answers. While
// nothing happens, it touches neither. It is safe for concurrent use, and only Run waits.
type Journal struct {
	path     string
	store    store.Store
	redactor *redact.Redactor
	changed  wait.Signal

	mu sync.Mutex
	local
	unsaved, ownsStore bool

	// Only Run touches these.
	keepFile             bool
	pruned               time.Time
	diskFails, sendFails bool
}

// NewJournal does no I/O.
func NewJournal(stateDir, cluster string, s store.Store, redactor *redact.Redactor) *Journal {
	return &Journal{path: localPath(stateDir, cluster), store: s, redactor: redactor, changed: wait.NewSignal()}
}

// Load reads what an earlier process left, and returns what that knew to have been said. Call it first.
func (j *Journal) Load(ctx context.Context) model.Told {
	l, err := readLocal(j.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		_, j.keepFile = errors.AsType[*model.NewerFormatError](err)
		klog.FromContext(ctx).Error(err, "Going on without this node's earlier events")
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.local = l
	return l.Told
}

// Record adds events, with what has been said by now.
func (j *Journal) Record(told model.Told, events ...model.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i, e := range events {
		e.Time = e.Time.Add(time.Duration(i)) // So those of one moment keep their order.
		j.Events, j.Unsent = append(j.Events, Prepare(e, j.redactor)), j.Unsent+1
	}
	if over := j.Unsent - maxUnsent; over > 0 {
		j.Unsent, j.Lost = maxUnsent, j.Lost+over
	}
	j.Told = told
	j.trim()
	j.changed.Send()
}

func (j *Journal) trim() {
	j.unsaved = true
	if over := len(j.Events) - max(maxKept, j.Unsent); over > 0 {
		j.Events = slices.Clone(j.Events[over:])
	}
}

// OwnStore says whether the store is this cluster's. Nothing is written to it until it is.
func (j *Journal) OwnStore(owned bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if owned && !j.ownsStore {
		j.changed.Send()
	}
	j.ownsStore = owned
}

// Kept returns this node's events, oldest first.
func (j *Journal) Kept() []model.Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.Events)
}

// Run returns when the context has ended, and the last events are saved.
func (j *Journal) Run(ctx context.Context) {
	files := rate.NewLimiter(rate.Every(time.Minute), fileBurst)
	backoff := wait.Backoff{Min: time.Second, Max: 15 * time.Second}
	const idle = 24 * time.Hour
	for pause := idle; j.changed.For(ctx, pause) == nil && wait.For(ctx, gather) == nil; {
		j.save(ctx)
		switch pause = idle; {
		case len(j.outgoing()) == 0:
		case files.Tokens() >= 1 && j.send(ctx):
			files.Allow()
			backoff.Reset()
			j.save(ctx)
			j.prune(ctx)
		default:
			pause = backoff.Next()
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingLimit)
	defer cancel()
	if !j.sendFails {
		j.send(ctx)
	}
	j.save(ctx)
}

// outgoing is what to send to the store now.
func (j *Journal) outgoing() []model.Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.ownsStore || j.Unsent == 0 {
		return nil
	}
	events := slices.Clone(j.Events[len(j.Events)-j.Unsent:])
	if first := events[0]; j.Lost > 0 {
		events = slices.Insert(events, 0, model.Event{
			ID: "lost-" + first.ID, Time: first.Time.Add(-1), Kind: model.EventManager, Member: first.Member,
			Message: fmt.Sprintf("up to %s before this one did not reach the store, which was away for too long", text.Count(j.Lost, "event")),
		})
	}
	return events
}

func (j *Journal) send(ctx context.Context) bool {
	events := j.outgoing()
	if len(events) == 0 {
		return true
	}
	err := Append(ctx, j.store, events...)
	if err != nil && !j.sendFails && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot store events; this node keeps them until it can")
	}
	if j.sendFails = err != nil && ctx.Err() == nil; err != nil {
		return false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	last := events[len(events)-1]
	if i := slices.Index(j.Events[len(j.Events)-j.Unsent:], last); i >= 0 {
		j.Unsent, j.Lost = j.Unsent-i-1, 0
	}
	j.trim()
	return true
}

func (j *Journal) save(ctx context.Context) {
	j.mu.Lock()
	l, unsaved := j.local, j.unsaved
	j.unsaved = false
	j.mu.Unlock()
	if !unsaved || j.keepFile {
		return
	}
	err := fsutil.WriteJSON(j.path, l)
	if err != nil && !j.diskFails {
		klog.FromContext(ctx).Error(err, "Cannot save this node's events; they still go to the store")
	}
	j.diskFails = err != nil
}

// prune follows a write, since only writes make the store grow.
func (j *Journal) prune(ctx context.Context) {
	if time.Since(j.pruned) < pruneEvery {
		return
	}
	j.pruned = time.Now()
	if err := Prune(ctx, j.store, j.pruned); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot remove old events from the store")
	}
}
