package storetest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"etcd-manager/internal/store"
)

// Rules say how a Bucket is set up. The zero value keeps no versions, and allows everything.
type Rules struct {
	Versioned bool
	// Lock is how long no version can be deleted.
	Lock time.Duration
	// These take rights from the key.
	NoDeletes, NoVersionDeletes, NoVersionListing, NoWrites bool
}

// Bucket is a store in memory with S3's versions, for tests that run on a fake clock. Like
// Scaleway, it refuses a key's 1,001st version. It counts requests as a bill would.
type Bucket struct {
	mu        sync.Mutex
	rules     Rules
	keys      map[string][]content
	written   int
	maxListed int
	requests  map[string]int
}

type content struct {
	store.Version
	data []byte
}

// NewBucket makes an empty one.
func NewBucket(r Rules) *Bucket {
	return &Bucket{rules: r, keys: map[string][]content{}, requests: map[string]int{}}
}

// SetRules replaces them.
func (b *Bucket) SetRules(r Rules) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rules = r
}

// Requests counts, by kind and in all, those since it was last called.
func (b *Bucket) Requests() (kinds map[string]int, all int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	kinds, b.requests = b.requests, map[string]int{}
	for _, n := range kinds {
		all += n
	}
	return kinds, all
}

// All lists the versions under a prefix, whatever the key may do, and at no cost.
func (b *Bucket) All(prefix string) []store.Version {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.all(prefix)
}

func (b *Bucket) all(prefix string) (all []store.Version) {
	for _, key := range slices.Sorted(maps.Keys(b.keys)) {
		for i := 0; strings.HasPrefix(key, prefix) && i < len(b.keys[key]); i++ {
			v := b.keys[key][i].Version
			v.Current = i == len(b.keys[key])-1
			all = append(all, v)
		}
	}
	return all
}

func (b *Bucket) current(key string) (content, bool) {
	if all := b.keys[key]; len(all) > 0 && !all[len(all)-1].Marker {
		return all[len(all)-1], true
	}
	return content{}, false
}

func (b *Bucket) request(kind string) (done func()) {
	b.mu.Lock()
	b.requests[kind]++
	return b.mu.Unlock
}

func (b *Bucket) add(key string, data []byte, marker bool) error {
	if b.rules.NoWrites {
		return store.ErrDenied
	}
	if !b.rules.Versioned {
		delete(b.keys, key)
	}
	if len(b.keys[key]) == 1000 {
		return fmt.Errorf("%s has too many versions", key)
	}
	if b.written++; b.rules.Versioned || !marker {
		object := store.Object{Key: key, Size: int64(len(data)), Modified: time.Now().Truncate(time.Second)}
		b.keys[key] = append(b.keys[key], content{store.Version{Object: object, ID: fmt.Sprint(b.written), Marker: marker}, data})
	}
	return nil
}

// Put is as in store.Store.
func (b *Bucket) Put(_ context.Context, key string, r io.Reader) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	defer b.request("put")()
	return b.add(key, data, false)
}

// Create is as in store.Store.
func (b *Bucket) Create(_ context.Context, key string, data []byte) error {
	defer b.request("put")()
	if _, taken := b.current(key); taken {
		return store.ErrExists
	}
	return b.add(key, data, false)
}

// Get is as in store.Store.
func (b *Bucket) Get(_ context.Context, key string) (io.ReadCloser, error) {
	defer b.request("get")()
	if c, ok := b.current(key); ok {
		return io.NopCloser(bytes.NewReader(c.data)), nil
	}
	return nil, store.ErrNotFound
}

// List is as in store.Store.
func (b *Bucket) List(_ context.Context, prefix string) (objects []store.Object, _ error) {
	defer b.request("list")()
	for key := range b.keys {
		if c, ok := b.current(key); ok && strings.HasPrefix(key, prefix) {
			objects = append(objects, c.Object)
		}
	}
	b.requests["list"] += (len(objects) - 1) / 1000
	return store.Listing(objects), nil
}

// Delete is as in store.Store.
func (b *Bucket) Delete(_ context.Context, key string) error {
	defer b.request("delete")()
	if b.rules.NoDeletes {
		return store.ErrDenied
	}
	return b.add(key, nil, true)
}

// Versions is as in store.Versioner.
func (b *Bucket) Versions(_ context.Context, prefix string) ([]store.Version, error) {
	defer b.request("list")()
	if b.rules.NoVersionListing {
		return nil, store.ErrDenied
	}
	all := b.all(prefix)
	b.requests["list"] += (len(all) - 1) / 1000
	if b.maxListed > 0 && len(all) > b.maxListed {
		return nil, store.ErrTooMany
	}
	return all, nil
}

// SetMaxListed is as in store.Versioner, for versions alone.
func (b *Bucket) SetMaxListed(n int) { b.maxListed = n }

// GetVersion is as in store.Versioner.
func (b *Bucket) GetVersion(_ context.Context, key, id string) (io.ReadCloser, error) {
	defer b.request("get")()
	for _, c := range b.keys[key] {
		if c.ID == id && !c.Marker {
			return io.NopCloser(bytes.NewReader(c.data)), nil
		}
	}
	return nil, store.ErrNotFound
}

// DeleteVersion is as in store.Versioner.
func (b *Bucket) DeleteVersion(_ context.Context, key, id string) error {
	defer b.request("delete")()
	i := slices.IndexFunc(b.keys[key], func(c content) bool { return c.ID == id })
	switch {
	case b.rules.NoDeletes || b.rules.NoVersionDeletes:
		return store.ErrDenied
	case i < 0:
		return nil
	case !b.keys[key][i].Marker && time.Since(b.keys[key][i].Modified) < b.rules.Lock:
		return store.ErrLocked
	}
	if b.keys[key] = slices.Delete(b.keys[key], i, i+1); len(b.keys[key]) == 0 {
		delete(b.keys, key)
	}
	return nil
}

// Protection is as in store.Describer, and takes five requests, as on S3.
func (b *Bucket) Protection(context.Context) (store.Protection, error) {
	defer b.request("get")()
	b.requests["get"] += 4
	if b.rules.Versioned {
		return store.Protection{Versioned: store.Yes}, nil
	}
	return store.Protection{Versioned: store.No}, nil
}

// Sweep finds nothing, at the cost of a listing.
func (b *Bucket) Sweep(context.Context, time.Time) error {
	b.request("list")()
	return nil
}

// Probe finds nothing wrong.
func (b *Bucket) Probe(context.Context) error { return nil }

func (b *Bucket) String() string { return "s3://memory" }
