package exoscale

import (
	"context"
	"maps"
	"sync"
	"time"

	v2 "github.com/exoscale/egoscale/v2"
)

const (
	// An instance's networks and public address hardly change, and a lookup that
	// fails forgets it. The state that markOrphans reads can be as old.
	instanceLife = time.Hour
	// A network's leases serve the lookups of one listing.
	networkLife = 2 * time.Second
)

// addressCache lets one read of the network resolve every peer.
type addressCache struct {
	instances cache[*v2.Instance]
	networks  cache[*v2.PrivateNetwork]
}

func (a *addressCache) instance(ctx context.Context, c *client, id string) (*v2.Instance, error) {
	return a.instances.get(ctx, id, instanceLife, func() (*v2.Instance, error) { return c.getInstance(ctx, id) })
}

func (a *addressCache) network(ctx context.Context, c *client, id string) (*v2.PrivateNetwork, error) {
	return a.networks.get(ctx, id, networkLife, func() (*v2.PrivateNetwork, error) {
		return call(ctx, c, "get-private-network", func(ctx context.Context) (*v2.PrivateNetwork, error) {
			return c.compute.GetPrivateNetwork(ctx, c.zone, id)
		})
	})
}

func (a *addressCache) forgetNetworks() {
	a.networks.mu.Lock()
	defer a.networks.mu.Unlock()
	clear(a.networks.entries)
}

// cache remembers successes, and lets concurrent callers share one request.
type cache[T any] struct {
	mu      sync.Mutex
	entries map[string]*entry[T]
}

type entry[T any] struct {
	turn    chan struct{} // Holds a token while a caller reads or fills value.
	value   T
	filled  bool
	expires time.Time // Guarded by the cache's mutex; zero during the first request.
}

func (c *cache[T]) get(ctx context.Context, key string, life time.Duration, fetch func() (T, error)) (value T, err error) {
	e := c.entry(key)
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return value, ctx.Err()
	}
	if !e.filled {
		e.value, err = fetch()
		e.filled = err == nil
		c.mu.Lock()
		e.expires = time.Now().Add(life)
		c.mu.Unlock()
	}
	return e.value, err
}

func (c *cache[T]) entry(key string) *entry[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.entries, func(_ string, e *entry[T]) bool { return !e.expires.IsZero() && now.After(e.expires) })
	if c.entries == nil {
		c.entries = map[string]*entry[T]{}
	}
	if c.entries[key] == nil {
		c.entries[key] = &entry[T]{turn: make(chan struct{}, 1)}
	}
	return c.entries[key]
}

func (c *cache[T]) forget(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, key)
}
