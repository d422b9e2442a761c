package keeper

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/segment"
	"etcd-manager/internal/wait"
)

const (
	// segmentSize is where a segment ends, and is written before its time.
	segmentSize = 2 << 20
	// bufferSize is where recording pauses until the store has caught up. Nothing
	// is lost by that unless etcd compacts meanwhile.
	bufferSize = 16 << 20
)

var errFull = errors.New("the change log's buffer is full")

// batch is a segment that the store lacks.
type batch struct {
	segment.Builder
	leases map[int64]int64 // TTL by ID.
	closed bool
}

// recorder follows etcd's changes into a bounded queue of batches.
type recorder struct {
	session *session
	// leases is not on the feed, whose pace would slow lookups down.
	leases etcdserverpb.LeaseClient
	// trail is that of the last batch stored, and belongs to whoever flushes.
	trail *backup.Trail
	// ready is sent when a batch has reached segmentSize, drained when one has
	// left the queue, and newLease when there is a lease to look up.
	ready, drained, newLease wait.Signal
	// current is true while a watch is open, and has caught up.
	current atomic.Bool

	mu       sync.Mutex
	position int64 // The last revision recorded.
	lastTime time.Time
	queue    []*batch
	size     int
	lookups  []leaseLookup
}

func newRecorder(s *session, position int64) *recorder {
	return &recorder{
		session: s, leases: etcdserverpb.NewLeaseClient(s.Client.ActiveConnection()), position: position,
		ready: wait.NewSignal(), drained: wait.NewSignal(), newLease: wait.NewSignal(),
	}
}

// follow records until the watch fails.
func (r *recorder) follow(ctx context.Context) error {
	return watch(ctx, r.session.conn(), r.at(), r.current.Store, r.add)
}

func (r *recorder) add(events []*mvccpb.Event, now time.Time, late bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.size >= bufferSize {
		return errFull
	}
	// Times never go back within a segment. A clock that was set right starts a new one.
	now = now.Round(0)
	if now.After(r.lastTime) {
		r.lastTime = now
	} else if r.lastTime.Sub(now) > backup.ClockSlack {
		r.lastTime = now
		r.closeLast()
	}
	if len(r.queue) == 0 || r.queue[len(r.queue)-1].closed {
		r.queue = append(r.queue, &batch{leases: map[int64]int64{}})
	}
	b := r.queue[len(r.queue)-1]
	r.size -= b.Size()
	b.Add(events, r.lastTime, late)
	r.size += b.Size()
	r.position = b.Last
	for _, e := range events {
		if _, seen := b.leases[e.Kv.Lease]; !seen && e.Kv.Lease != 0 {
			b.leases[e.Kv.Lease] = segment.TTLUnknown
			r.lookups = append(r.lookups, leaseLookup{b, e.Kv.Lease})
			r.newLease.Send()
		}
	}
	if b.Size() >= segmentSize {
		b.closed = true
		r.ready.Send()
	}
	return nil
}

// skipTo goes on after a later revision, leaving a gap.
func (r *recorder) skipTo(revision int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.position = revision
	r.closeLast()
}

// closeLast ends the batch that is being filled. The caller holds r.mu.
func (r *recorder) closeLast() {
	if len(r.queue) > 0 {
		r.queue[len(r.queue)-1].closed = true
	}
}

// oldest closes and returns the first batch, if it starts at or before a revision.
func (r *recorder) oldest(upTo int64) *batch {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == 0 || r.queue[0].First > upTo {
		return nil
	}
	r.queue[0].closed = true
	return r.queue[0]
}

// dropOldest forgets the first batch, which the store now has.
func (r *recorder) dropOldest() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.size -= r.queue[0].Size()
	r.queue[0], r.queue = nil, r.queue[1:]
	r.drained.Send()
}

func (r *recorder) at() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.position
}

func (r *recorder) hasRoom() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.size <= bufferSize/2
}

// pendingSince is the time of the oldest change that the store lacks, or zero.
func (r *recorder) pendingSince() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == 0 {
		return time.Time{}
	}
	return r.queue[0].FirstTime
}
