package controlfile

import (
	"context"
	"slices"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const (
	// A look at a directory costs only a wake-up, but those are most of what an idle daemon costs.
	hintInterval       = time.Second
	urgentHintInterval = 250 * time.Millisecond
	urgentInterval     = time.Second
	urgentLimit        = 10 * time.Second
)

// Watch calls changed soon after a command is queued or taken off the queue, or the
// spec is replaced, until the context ends. It only brings the regular Read forward. Where
// each look is a paid request, it looks for commands alone, and only while urgent.
func (f *Files) Watch(ctx context.Context, urgent func() bool, changed func()) {
	s, cheap := f.store.(store.ChangeHinter)
	if !cheap {
		f.pollCommands(ctx, urgent, changed)
		return
	}
	interval := func() time.Duration {
		if urgent() {
			return urgentHintInterval
		}
		return hintInterval
	}
	for last := ([2]time.Time{}); wait.Tick(ctx, interval()) == nil; {
		if now := [2]time.Time{s.LastChange(commandsDir), s.LastChange(specKey)}; now != last {
			last = now
			changed()
		}
	}
}

func (f *Files) pollCommands(ctx context.Context, urgent func() bool, changed func()) {
	for last := []store.Object(nil); wait.Tick(ctx, urgentInterval) == nil; {
		if !urgent() {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, urgentLimit)
		now, err := f.store.List(limited, commandsDir)
		cancel()
		// The regular Read reports a store that fails.
		if err == nil && !slices.EqualFunc(now, last, func(a, b store.Object) bool { return a.Key == b.Key }) {
			last = now
			changed()
		}
	}
}
