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
	n.c.T.Helper()
	return SlowSyncs(n.c.T, n.EtcdPID(), delay)
}

// SlowSyncs does the same to any process, unless that ends first.
func SlowSyncs(t testing.TB, pid int, delay time.Duration) (heal func()) {
	t.Helper()
	need.Root(t)
	tracer := Start(t, filepath.Join(t.TempDir(), "strace.log"), Env(), need.Program(t, "strace"), "-f", "-qq", "-o", os.DevNull,
		"-e", "trace=fdatasync", "-e", fmt.Sprint("inject=fdatasync:delay_enter=", delay.Microseconds()), "-p", strconv.Itoa(pid))
	Try(t, "strace to attach", func(context.Context) error {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if gone(pid) {
			return nil
		}
		if err == nil && strings.Contains(string(status), "TracerPid:\t0\n") {
			return fmt.Errorf("it is not traced: %s", tracer.Log())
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
