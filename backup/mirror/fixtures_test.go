package mirror

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

const (
	token   model.Token = "AAAAAAAAAAAAAAAAAAAAAAAAAA"
	specKey string      = "control/etcd-cluster-spec"
)

// bucket is a store in memory, which a fake clock can wait on.
type bucket struct {
	store.Store
	name string

	mu       sync.Mutex
	data     map[string][]byte
	times    map[string]time.Time
	requests int
	// before, if set, may fail or delay a request. After sees the state that each write leaves.
	before func(ctx context.Context, verb, key string) error
	after  func()
}

func newBucket(name string) *bucket {
	return &bucket{name: name, data: map[string][]byte{}, times: map[string]time.Time{}}
}

func (b *bucket) String() string { return "s3://" + b.name }

func (b *bucket) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *bucket) set(before func(ctx context.Context, verb, key string) error) {
	b.locked(func() { b.before = before })
}

func (b *bucket) do(ctx context.Context, verb, key string, f func() error) (err error) {
	var before func(context.Context, string, string) error
	b.locked(func() { b.requests, before = b.requests+1, b.before })
	if before != nil {
		err = before(ctx, verb, key)
	}
	if err == nil {
		b.locked(func() { err = f() })
	}
	return err
}

func (b *bucket) write(ctx context.Context, key string, data []byte, once bool) error {
	return b.do(ctx, "write", key, func() error {
		if _, taken := b.data[key]; taken && once {
			return store.ErrExists
		}
		b.data[key], b.times[key] = bytes.Clone(data), time.Now()
		if b.after != nil {
			b.after()
		}
		return nil
	})
}

func (b *bucket) Create(ctx context.Context, key string, data []byte) error {
	return b.write(ctx, key, data, true)
}

func (b *bucket) Put(ctx context.Context, key string, r io.Reader) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	return b.write(ctx, key, data, false)
}

func (b *bucket) Get(ctx context.Context, key string) (body io.ReadCloser, err error) {
	err = b.do(ctx, "get", key, func() error {
		data, ok := b.data[key]
		if body = io.NopCloser(bytes.NewReader(data)); !ok {
			return store.ErrNotFound
		}
		return nil
	})
	return body, err
}

func (b *bucket) under(prefix string) (objects []store.Object) {
	for key, data := range b.data {
		if strings.HasPrefix(key, prefix) {
			objects = append(objects, store.Object{Key: key, Size: int64(len(data)), Modified: b.times[key]})
		}
	}
	return store.Listing(objects)
}

func (b *bucket) List(ctx context.Context, prefix string) (objects []store.Object, err error) {
	err = b.do(ctx, "list", prefix, func() error { objects = b.under(prefix); return nil })
	return objects, err
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	return b.do(ctx, "delete", key, func() error { delete(b.data, key); return nil })
}

func (b *bucket) Sweep(context.Context, time.Time) error { return nil }

func (b *bucket) catalog() *catalog.Catalog {
	return catalog.New(b.under(catalog.SnapshotPrefix), b.under(catalog.LogPrefix))
}

func (b *bucket) contents() (all map[string][]byte) {
	b.locked(func() { all = maps.Clone(b.data) })
	return all
}

func (b *bucket) reach() (revision int64) {
	b.locked(func() {
		c := b.catalog()
		latest, _ := c.Latest()
		revision, _ = c.Reach(latest)
	})
	return revision
}

func (b *bucket) destination(parents ...store.Store) Destination {
	return Destination{b, func() ([]store.Store, error) { return parents, nil }}
}

// cluster writes to a store as a manager does.
type cluster struct {
	*bucket
	t        *testing.T
	files    *controlfile.Files
	revision int64
	tell     func(key string)
}

func newCluster(t *testing.T, name string, generation model.Token) *cluster {
	c := &cluster{bucket: newBucket(name), t: t, revision: 1, tell: func(string) {}}
	c.files = controlfile.New(c.bucket)
	_, err := c.files.Record(t.Context(), model.Generation{Token: generation})
	need.NoError(t, errors.Join(err, c.files.MarkCreated(t.Context()), c.files.Claim(t.Context(), name),
		c.files.SetSpec(t.Context(), model.Spec{MemberCount: 3}), c.files.SetStatus(t.Context(), model.Status{Cluster: name})))
	return c
}

func (c *cluster) snapshot(size int) catalog.Snapshot { return c.snapshotOf(time.Now().UTC(), size) }

func (c *cluster) snapshotOf(now time.Time, size int) catalog.Snapshot {
	s := catalog.Snapshot{Name: catalog.NewName(now), Time: now, Order: now, Token: token, Revision: c.revision}
	for _, key := range []string{s.DataKey(), s.FactsKey(), s.MetaKey()} {
		need.NoError(c.t, c.Put(c.t.Context(), key, storetest.Noise(size)))
		size = 10
		c.tell(key)
	}
	return s
}

// write stores a segment every five seconds.
func (c *cluster) write(segments int) (last string) {
	for range segments {
		time.Sleep(5 * time.Second)
		last = catalog.Segment{Token: token, First: c.revision + 1, Last: c.revision + 3, FirstTime: time.Now(), LastTime: time.Now()}.Key()
		c.revision += 3
		storetest.Put(c.t, c, last, last)
		c.tell(last)
	}
	return last
}

func (c *cluster) lead(to *bucket, keep Retention) *Mirror {
	m := New(c.bucket, []Destination{to.destination()}, keep)
	c.tell = m.Stored
	m.Follow(c.t.Context(), Duty{Generation: token})
	c.t.Cleanup(func() { m.Stop(c.t.Context()) })
	return m
}

func week() Retention {
	return Retention{Hourly: 168 * time.Hour, Daily: 168 * time.Hour, Log: 168 * time.Hour}
}

func wantLevel(t *testing.T, when string, c *cluster, m *Mirror, to *bucket) {
	t.Helper()
	time.Sleep(10 * time.Second)
	if s := m.Status()[0]; to.reach() != c.revision || s != (model.CopyStatus{Store: to.String()}) {
		t.Fatalf("%s: the copy reaches %d of %d, and says %+v", when, to.reach(), c.revision, s)
	}
}
