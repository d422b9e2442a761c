package peerapi

import (
	"context"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/test/need"
)

// deafen makes the kernel drop every packet for a transport's connections, as
// if its machine had lost power.
func deafen(t *testing.T, tr *Transport) {
	tr.admitted.mu.Lock()
	defer tr.admitted.mu.Unlock()
	for _, c := range tr.admitted.conns {
		raw := c.raw.(*net.TCPConn)
		_ = raw.SetKeepAlive(false)
		var err error
		_ = must(raw.SyscallConn()).Control(func(fd uintptr) {
			dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
			err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
		})
		if err != nil {
			need.Missing(t, "socket filters: "+err.Error())
		}
	}
}

func TestCallToADeadMachineDoesNotHang(t *testing.T) {
	a, b := open(t, nil, "etcd"), open(t, nil, "etcd")
	serve(t.Context(), t, b)
	if err := echo(t.Context(), a, b); err != nil {
		t.Fatal(err)
	}
	deafen(t, b)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	began := time.Now()
	err := echo(ctx, a, b)
	if err == nil || ctx.Err() != nil {
		t.Fatalf("the call on the dead connection gave %v", err)
	}
	t.Logf("failed after %s: %v", time.Since(began), err)
	if err := echo(ctx, a, b); err != nil {
		t.Fatalf("the next call: %v", err)
	}
}
