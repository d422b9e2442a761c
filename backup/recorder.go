package backup

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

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

var (
	errGap  = errors.New("etcd no longer has the changes that follow the log")
	errFull = errors.New("the change log's buffer is full")
)

// batch is a segment that the store lacks.
type batch struct {
	segment.Builder
	leases map[int64]int64 // TTL by ID.
	closed bool
}

// recorder follows etcd's changes into a bounded queue of batches.
type recorder struct {
	client *clientv3.Client
	feed   func() (*clientv3.Client, error)
	// ready is sent when a batch has reached segmentSize, drained when one has
	// left the queue, and newLease when there is a lease to look up.
	ready, drained, newLease wait.Signal

	mu       sync.Mutex
	position int64 // The last revision recorded.
	lastTime time.Time
	current  bool // A watch is open, and has caught up.
	queue    []*batch
	size     int
	lookups  []leaseLookup
}

func newRecorder(d Duty, position int64) *recorder {
	return &recorder{client: d.Client, feed: d.Feed, position: position, ready: wait.NewSignal(), drained: wait.NewSignal(), newLease: wait.NewSignal()}
}

// follow records until the watch fails. It reads etcd's stream itself, because the
// client library buffers without limit.
func (r *recorder) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer r.setCurrent(false)
	feed, err := r.feed()
	if err != nil {
		return err
	}
	defer feed.Close()
	stream, err := etcdserverpb.NewWatchClient(feed.ActiveConnection()).Watch(ctx, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return err
	}
	// A watch may start at the compacted revision, of which only a part may be left.
	// So it starts at one that is already recorded.
	position := r.at()
	request := &etcdserverpb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: position, Fragment: true}
	if err := stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: request}}); err != nil {
		return err
	}
	var partial []*mvccpb.Event // The start of a transaction that spans fragments.
	var head, backlog int64     // etcd's revision now, and when the watch began.
	for {
		response, err := stream.Recv()
		switch {
		case err != nil:
			return err
		case response.CompactRevision != 0:
			return errGap
		case response.Canceled:
			return fmt.Errorf("etcd ended the watch: %s", response.CancelReason)
		case response.Created && response.Header.GetRevision() < position:
			return fmt.Errorf("etcd is at revision %d, behind the backups at %d", response.Header.GetRevision(), position)
		case response.Created:
			backlog = response.Header.GetRevision()
		}
		head = response.Header.GetRevision()
		events, now := response.Events, time.Now()
		if len(partial) > 0 {
			events = append(partial, events...)
		}
		for len(events) > 0 {
			revision, n := events[0].Kv.ModRevision, 1
			for n < len(events) && events[n].Kv.ModRevision == revision {
				n++
			}
			if n == len(events) && response.Fragment {
				break
			}
			if revision > position {
				if err := r.add(events[:n], now, revision <= backlog || revision < head); err != nil {
					return err
				}
				position = revision
			}
			events = events[n:]
		}
		partial = events
		r.setCurrent(position >= head)
	}
}

func (r *recorder) add(events []*mvccpb.Event, now time.Time, late bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case events[0].Kv.ModRevision != r.position+1:
		return errGap
	case r.size >= bufferSize:
		return errFull
	}
	if len(r.queue) == 0 || r.queue[len(r.queue)-1].closed {
		r.queue = append(r.queue, &batch{leases: map[int64]int64{}})
	}
	b := r.queue[len(r.queue)-1]
	if now = now.Round(0); now.After(r.lastTime) { // Times never go back, even if the clock does.
		r.lastTime = now
	}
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

func (r *recorder) setCurrent(current bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current = current
}

// idle reports whether the store has every change that etcd has made.
func (r *recorder) idle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current && len(r.queue) == 0
}

func (r *recorder) following() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

func (r *recorder) hasRoom() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.size <= bufferSize/2
}

func (r *recorder) pendingSince() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == 0 {
		return time.Time{}
	}
	return r.queue[0].FirstTime
}
