package wait

import (
	"context"
	"testing"
	"testing/synctest"
)

func TestAPartThatPanicsStartsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		runs := 0
		KeepRunning(ctx, func(context.Context) {
			runs++
			if runs < 3 {
				panic("planted")
			}
			cancel()
		})
		cancel()
		if runs != 3 {
			t.Errorf("it ran %d times", runs)
		}
	})
}
