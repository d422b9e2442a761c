package daemon

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
)

func TestMemoryIsReturnedOnceAfterEachBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const idle, burst = burstBytes / 4, 10 * burstBytes
		windows := []uint64{burst, idle, idle, burst, burst, burst, idle, idle}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var total uint64
		var returned []int
		window := -1
		afterBursts(ctx, func() uint64 {
			if window++; window == len(windows)-1 {
				cancel()
			}
			total += windows[window]
			return total
		}, func() { returned = append(returned, window) })
		if want := []int{1, 6}; !slices.Equal(returned, want) {
			t.Errorf("returned in the windows %v, want %v", returned, want)
		}
	})
}
