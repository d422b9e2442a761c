package daemon

import (
	"context"
	"sync"

	"etcd-manager/internal/wait"
)

// stage is a group of goroutines that stops when told, and not before.
type stage struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newStage(ctx context.Context) *stage {
	s := &stage{}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return s
}

func (s *stage) run(part func(context.Context)) {
	s.running.Go(func() { wait.KeepRunning(s.ctx, part) })
}

func (s *stage) stop() {
	s.cancel()
	s.running.Wait()
}
