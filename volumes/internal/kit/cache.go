package kit

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// Cache remembers successes, and lets concurrent callers share one request. They take
// turns, so one caller's deadline never fails another.
type Cache[T any] struct {
	// Life is how long a value is kept. Zero means for ever.
	Life time.Duration

	mu      sync.Mutex
	entries map[string]*entry[T]
}

type entry[T any] struct {
	made   time.Time
	turn   chan struct{} // Holds a token while a caller reads or fills value.
	value  T
	filled bool
}

// Get returns the value of a key, and fetches it if there is none.
func (c *Cache[T]) Get(ctx context.Context, key string, fetch func() (T, error)) (value T, err error) {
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
	}
	return e.value, err
}

func (c *Cache[T]) entry(key string) *entry[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.entries, func(_ string, e *entry[T]) bool { return c.Life > 0 && time.Since(e.made) > c.Life })
	if c.entries == nil {
		c.entries = map[string]*entry[T]{}
	}
	if c.entries[key] == nil {
		c.entries[key] = &entry[T]{made: time.Now(), turn: make(chan struct{}, 1)}
	}
	return c.entries[key]
}

// Forget drops the values of these keys, or all values if none is given.
func (c *Cache[T]) Forget(keys ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.entries, func(key string, _ *entry[T]) bool { return len(keys) == 0 || slices.Contains(keys, key) })
}
