package mirror

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const (
	// A file of up to wholeLimit is held in memory. A larger one is streamed, which takes a store up to streamMemory.
	wholeLimit   = 4 << 20
	streamMemory = 24 << 20
	// tinyLimit is what a store uploads without taking a whole part's memory.
	tinyLimit   = 64<<10 - 1
	unknownSize = -1
	// lookInterval is how long it may go unnoticed that a cluster has begun to use the copy.
	lookInterval = time.Second
	// maxFailures ends a run. Fewer do not, so that one unreadable file keeps no other from the copy.
	maxFailures = 8
)

// errGone means that the source has pruned an item since it was listed.
var errGone = errors.New("it is gone from the source")

// transfer moves items, within a budget of memory.
type transfer struct {
	pair
	memory *semaphore.Weighted
	// trustsListing spares the looks by which a store keeps a tiny file from being overwritten.
	trustsListing bool
	// sparesDisk is set beside a running etcd.
	sparesDisk bool
	// onBytes, if set, hears of what is read, from any goroutine.
	onBytes func(n int)

	mu     sync.Mutex
	looked time.Time
}

func newTransfer(p pair, memory int64) *transfer {
	return &transfer{pair: p, memory: semaphore.NewWeighted(memory)}
}

// stillUnused is checkUnused, at most once in lookInterval.
func (t *transfer) stillUnused(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.looked) < lookInterval {
		return nil
	}
	err := t.checkUnused(ctx)
	if err == nil {
		t.looked = time.Now()
	}
	return err
}

// copyEach copies items side by side, for as long as goOn allows. Done hears of each that was tried.
func (t *transfer) copyEach(ctx context.Context, parallel int, items []item, goOn func() bool, done func(item, error)) error {
	var mu sync.Mutex
	var failures []error
	err := wait.Each(ctx, parallel, items, func(ctx context.Context, it item) error {
		if !goOn() {
			return nil
		}
		err := t.copy(ctx, it)
		mu.Lock()
		defer mu.Unlock()
		done(it, err)
		if err == nil || errors.Is(err, errGone) {
			return nil
		}
		if failures = append(failures, err); len(failures) >= maxFailures || backup.IsRefusal(err) {
			return err
		}
		return nil
	})
	if err == nil && len(failures) > 0 {
		return failures[0]
	}
	return err
}

func (t *transfer) copy(ctx context.Context, it item) error {
	for _, o := range it.files {
		if err := t.copyFile(ctx, o); err != nil {
			return fmt.Errorf("copying %s: %w", o.Key, err)
		}
	}
	return nil
}

func (t *transfer) copyFile(ctx context.Context, o store.Object) error {
	memory := o.Size + bytes.MinRead
	if o.Size > wholeLimit {
		memory = streamMemory
	}
	if err := t.memory.Acquire(ctx, memory); err != nil {
		return err
	}
	defer t.memory.Release(memory)
	if err := t.stillUnused(ctx); err != nil {
		return err
	}
	if err := t.checkRoom(o.Size); err != nil {
		return err
	}
	body, err := t.from.Get(ctx, o.Key)
	if errors.Is(err, store.ErrNotFound) {
		return errGone
	} else if err != nil {
		return err
	}
	defer body.Close()
	in := &measured{r: body, want: o.Size, onBytes: t.onBytes}
	if o.Size > wholeLimit {
		return t.stream(ctx, o.Key, in)
	}
	whole := bytes.NewBuffer(make([]byte, 0, memory))
	switch _, err = whole.ReadFrom(io.LimitReader(in, wholeLimit+1)); {
	case err != nil:
		return err
	case whole.Len() > wholeLimit:
		return t.stream(ctx, o.Key, io.MultiReader(whole, in))
	case t.trustsListing && whole.Len() <= tinyLimit:
		return t.to.Put(ctx, o.Key, whole)
	}
	if err := t.to.Create(ctx, o.Key, whole.Bytes()); !errors.Is(err, store.ErrExists) {
		return err
	}
	return nil
}

// stream looks first, since a store cannot create a large object on condition.
func (t *transfer) stream(ctx context.Context, key string, r io.Reader) error {
	existing, err := t.to.List(ctx, key)
	if _, found := find(existing, key); found || err != nil {
		return err
	}
	return t.to.Put(ctx, key, r)
}

// checkRoom keeps a copy in a directory from taking the last space of a disk that etcd may share.
func (t *transfer) checkRoom(size int64) error {
	root, local := store.Directory(t.to)
	if !local || !t.sparesDisk {
		return nil
	}
	root = fsutil.Nearest(root)
	reserve, err := offline.ReserveAt(root)
	if err != nil {
		return err
	}
	return offline.CheckSpace(root, size, reserve)
}

// measured fails in place of ending at another size than was listed, so that nothing is stored.
type measured struct {
	r          io.Reader
	want, read int64
	onBytes    func(int)
}

func (m *measured) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	m.read += int64(n)
	if m.onBytes != nil {
		m.onBytes(n)
	}
	if m.want != unknownSize && (m.read > m.want || errors.Is(err, io.EOF) && m.read < m.want) {
		return 0, fmt.Errorf("it was listed with %d bytes, and has changed since", m.want)
	}
	return n, err
}
