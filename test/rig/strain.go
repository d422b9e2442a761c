package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/test/need"
)

// SlowSyncs delays each fdatasync of the node's etcd, until the function that it returns is called.
func (n *Node) SlowSyncs(delay time.Duration) (heal func()) {
	t, pid := n.c.T, n.EtcdPID()
	t.Helper()
	need.Root(t)
	tracer := Start(t, filepath.Join(n.c.logs, "strace.log"), Env(), need.Program(t, "strace"), "-f", "-qq", "-o", os.DevNull,
		"-e", "trace=fdatasync", "-e", fmt.Sprint("inject=fdatasync:delay_enter=", delay.Microseconds()), "-p", strconv.Itoa(pid))
	Try(t, "strace to attach", func(context.Context) error {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if err == nil && strings.Contains(string(status), "TracerPid:\t0\n") {
			return errors.New("etcd is not traced")
		}
		return err
	})
	return func() {
		tracer.Signal(syscall.SIGTERM)
		tracer.Wait()
	}
}

// FillUp writes the value under one key after another, until etcd refuses for want of space.
// It returns how many writes were acknowledged.
func FillUp(t testing.TB, client *clientv3.Client, key func(i int) string, value string) (written int) {
	t.Helper()
	for full := false; !full; {
		Try(t, "a write, or its refusal", func(ctx context.Context) error {
			_, err := client.Put(ctx, key(written), value)
			if full = errors.Is(err, rpctypes.ErrNoSpace); full {
				return nil
			} else if err == nil {
				written++
			}
			return err
		})
	}
	return written
}
