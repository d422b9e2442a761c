package etcd

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/model"
)

// flushLimit is how long an ended etcd's last lines may wait for a stuck log.
const flushLimit = time.Second

// Process is a running etcd. It does not outlive the daemon.
type Process struct {
	cmd     *exec.Cmd
	dataDir string
	done    chan struct{}
	exit    Exit // Set before done is closed.
}

// Start runs etcd, and returns without waiting for it to serve. The context
// gives only the logger.
func Start(ctx context.Context, c Config) (*Process, error) {
	c.SkipInitialCheck = c.SkipInitialCheck || c.checkStalls(context.WithoutCancel(ctx))
	env, err := c.environment()
	if err != nil {
		return nil, err
	}
	return launch(klog.FromContext(ctx), child{binary: c.Binary, env: env, dataDir: c.DataDir, muted: given(c.Env).mutesWarnings()})
}

type child struct {
	binary  model.Binary
	env     []string
	dataDir string
	workDir string // If it is set, it is removed when the process ends.
	muted   bool   // Its warnings stay out of our log.
}

func launch(log klog.Logger, c child) (*Process, error) {
	b := c.binary
	if err := b.Actual.Supported(); err != nil {
		return nil, err
	}
	cmd, err := command(b)
	if err != nil {
		return nil, fmt.Errorf("finding the program of etcd %s: %w", b.Actual, err)
	}
	out := newOutput(log.WithValues("source", "etcd"))
	out.muted = c.muted
	cmd.Env, cmd.Dir, cmd.SysProcAttr = c.env, c.workDir, childAttributes()
	cmd.Stdout, cmd.Stderr = out, out
	cmd.WaitDelay = 5 * time.Second // In case a wrapper's child keeps the pipe open.
	p := &Process{cmd: cmd, dataDir: c.dataDir, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The parent-death signal fires when the thread that spawned ends, so
		// no other goroutine may have this thread while etcd lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ProcessState says more.
		}
		out.close()
		if err == nil {
			p.exit = out.exitLog.exit(cmd.ProcessState.String(), cmd.ProcessState.Exited())
			_ = os.RemoveAll(c.workDir) // It holds only sockets.
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting etcd %s: %w", b.Actual, err)
	}
	return p, nil
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the process is gone.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit says why the process ended. It is zero until Done is closed.
func (p *Process) Exit() Exit {
	select {
	case <-p.done:
		return p.exit
	default:
		return Exit{}
	}
}

// Stop sends SIGTERM, and SIGKILL when the context ends. It returns when the
// process is gone. After SIGTERM etcd takes no new calls, but waits 7 s for open
// watches, which never end by themselves. SIGKILL loses no acknowledged write.
func (p *Process) Stop(ctx context.Context) {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // It fails only if the process has ended.
	select {
	case <-p.done:
	case <-ctx.Done():
		p.Kill()
	}
}

// Kill sends SIGKILL, and returns when the process is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It fails only if the process has ended.
	<-p.done
}
