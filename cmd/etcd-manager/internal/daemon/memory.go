package daemon

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"etcd-manager/internal/wait"
)

const (
	burstWindow = 5 * time.Second
	// burstBytes is several times what an idle daemon allocates in a burstWindow.
	burstBytes = 4 << 20
)

// returnMemory gives back the buffers of a backup, a restore or a copy. An idle daemon
// allocates so little that the runtime would hold them for minutes.
func returnMemory(ctx context.Context) {
	allocs := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	afterBursts(ctx, func() uint64 {
		metrics.Read(allocs)
		return allocs[0].Value.Uint64()
	}, func() {
		runtime.GC() // Pooled buffers go at the second collection.
		debug.FreeOSMemory()
	})
}

// afterBursts calls ended each time that the total allocated has stopped rising fast.
func afterBursts(ctx context.Context, allocated func() uint64, ended func()) {
	for before, wasBusy := uint64(0), false; wait.Tick(ctx, burstWindow) == nil; {
		now := allocated()
		busy := now-before >= burstBytes
		if wasBusy && !busy {
			ended()
		}
		before, wasBusy = now, busy
	}
}
