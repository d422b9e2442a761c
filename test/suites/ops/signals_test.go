package ops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func TestStraySignalsLeaveTheDaemonAndEtcdRunning(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1, "--member-count=1")
	n, runner := c.Nodes[0], filepath.Join(t.TempDir(), "go-runner")
	need.NoError(t, os.Symlink(c.Binary, runner))
	n.Process = rig.Start(t, filepath.Join(rig.Logs(t), "n1.log"), rig.Env(), append([]string{need.Program(t, "setsid"), runner}, n.Argv()...)...)
	group := -n.PID()
	t.Cleanup(func() {
		if n.Running() {
			_ = syscall.Kill(group, syscall.SIGKILL)
		}
	})
	c.Await(rig.Healthy())
	daemon := n.Children()[0]
	etcd := etcdOf(t, daemon)

	for _, s := range []syscall.Signal{syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE} {
		for _, target := range []int{daemon, n.PID(), group, etcd} {
			need.NoError(t, syscall.Kill(target, s))
		}
	}
	need.NoError(t, syscall.Kill(group, syscall.SIGQUIT))
	rig.Try(t, "the goroutines in the log", func(context.Context) error {
		if !n.Running() {
			t.Fatalf("the daemon ended with %d", n.Wait())
		}
		if !strings.Contains(n.Log(), "goroutine profile") {
			return errors.New("not yet")
		}
		return nil
	})
	rig.Put(t, c.Client(), "/after", "signals")
	c.Await(rig.Healthy())
	if etcdOf(t, daemon) != etcd {
		t.Error("etcd was restarted")
	}

	// The daemon gets this twice: directly, and from go-runner.
	need.NoError(t, syscall.Kill(group, syscall.SIGTERM))
	if code := n.Wait(); code != 0 {
		t.Errorf("exit code %d after two SIGTERMs", code)
	}
}

// etcdOf finds the child of a daemon that serves a member.
func etcdOf(t *testing.T, daemon int) int {
	t.Helper()
	lists, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", daemon))
	need.NoError(t, err)
	for _, list := range lists {
		children, _ := os.ReadFile(list) // The thread may have ended.
		for child := range strings.FieldsSeq(string(children)) {
			if env, _ := os.ReadFile("/proc/" + child + "/environ"); strings.Contains(string(env), "ETCD_NAME=n1") {
				pid, err := strconv.Atoi(child)
				need.NoError(t, err)
				return pid
			}
		}
	}
	t.Fatal("the daemon has no etcd")
	return 0
}

func TestAClosedLogPipeLeavesTheDaemonRunning(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1, "--member-count=1")
	n, pipe := c.Nodes[0], filepath.Join(t.TempDir(), "log")
	need.NoError(t, syscall.Mkfifo(pipe, 0o600))
	reader, err := os.OpenFile(pipe, os.O_RDWR, 0)
	need.NoError(t, err)
	n.Process = rig.Start(t, pipe, rig.Env(), n.Argv()...)
	_, err = io.ReadFull(reader, make([]byte, 1))
	need.NoError(t, errors.Join(err, reader.Close()))

	// Forming a cluster logs many lines.
	rig.Try(t, "the cluster to form", func(ctx context.Context) error {
		if !n.Running() {
			t.Fatal("the daemon ended")
		}
		s, err := n.Status(ctx)
		return errors.Join(err, rig.Healthy()(s))
	})
	rig.Put(t, c.Client(), "/no", "log")
	n.Stop()
}

func TestACommandEndsOnHangUp(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1)
	c.Nodes[0].Stop()
	p := rig.Start(t, filepath.Join(rig.Logs(t), "backup.log"), rig.Env(), "env", "--default-signal=HUP", c.Binary, "backup", "--wait", "--backup-store="+c.Store)
	rig.Try(t, "the command to wait", func(context.Context) error {
		if p.Log() == "" {
			return errors.New("it has printed nothing")
		}
		return nil
	})
	p.Signal(syscall.SIGHUP)
	if p.Wait() != -1 {
		t.Errorf("it was not ended by the signal:\n%s", p.Log())
	}
}
