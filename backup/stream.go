package backup

import (
	"context"
	"fmt"
	"time"
)

var errStalled = fmt.Errorf("no progress for at least %s", callLimit)

// stallWatch ends a context once nothing has been written to it for too long. A
// slow transfer may take as long as it needs.
type stallWatch struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

func watchStalls(ctx context.Context) (context.Context, *stallWatch) {
	ctx, cancel := context.WithCancelCause(ctx)
	return ctx, &stallWatch{ctx: ctx, cancel: cancel, timer: time.AfterFunc(callLimit, func() { cancel(errStalled) })}
}

func (w *stallWatch) Write(p []byte) (int, error) {
	w.timer.Reset(callLimit)
	return len(p), context.Cause(w.ctx)
}

func (w *stallWatch) stop() {
	w.timer.Stop()
	w.cancel(nil)
}
