package etcd

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"etcd-manager/test/need"
)

func TestASampleShowsWorkAndAHalt(t *testing.T) {
	t.Parallel()
	p := newCluster(t, BuiltIn(), 1)[0].process
	defer p.Kill()
	if s := p.Sample(); s.cpu <= 0 || s.faults <= 0 || s.Stopped {
		t.Errorf("a running etcd gives %+v", s)
	}
	need.NoError(t, p.cmd.Process.Signal(syscall.SIGSTOP))
	need.Eventually(t, 10*time.Second, "the halt to show", func(context.Context) error {
		if !p.Sample().Stopped {
			return errors.New("it still runs")
		}
		return nil
	})
}
