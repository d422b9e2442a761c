// Package wait has the pauses that the daemon makes. Each takes a context.
package wait

import (
	"context"
	"math/rand/v2"
	"time"
)

// For pauses for d, or until the context ends.
func For(ctx context.Context, d time.Duration) error {
	return Signal(nil).For(ctx, d)
}

// Tick pauses until the clock's next multiple of d, or until the context ends. Loops that tick
// wake together, and most of what an idle daemon costs is in waking up.
func Tick(ctx context.Context, d time.Duration) error {
	now := time.Now()
	return For(ctx, d-now.Sub(now.Truncate(d)))
}

// Signal wakes one waiter. Signals that arrive while nobody waits count as one.
type Signal chan struct{}

// NewSignal makes a Signal.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// For pauses for d, until a signal, or until the context ends.
func (s Signal) For(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-s:
	case <-timer.C:
	}
	return ctx.Err()
}

// Backoff yields pauses that double from Min to Max.
type Backoff struct {
	Min, Max time.Duration
	last     time.Duration
}

// Next returns the next pause, shortened at random by up to a quarter so that
// nodes fall out of step.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.Min), b.Max)
	return b.last - rand.N(b.last/4+1)
}

// Reset starts again from Min.
func (b *Backoff) Reset() { b.last = 0 }
