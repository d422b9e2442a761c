package control

import (
	"context"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const glanceInterval = 250 * time.Millisecond

// Watch calls changed soon after a command is queued or taken off the queue, or
// the spec is replaced, until the context ends. It only hastens the regular Read,
// and does nothing on a store where each look is a paid request.
func (f *Files) Watch(ctx context.Context, changed func()) {
	s, cheap := f.store.(store.Glancer)
	if !cheap {
		<-ctx.Done()
		return
	}
	for last := ([2]time.Time{}); wait.For(ctx, glanceInterval) == nil; {
		if now := [2]time.Time{s.Glance(commandsDir), s.Glance(specKey)}; now != last {
			last = now
			changed()
		}
	}
}
