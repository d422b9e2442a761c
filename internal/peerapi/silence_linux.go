package peerapi

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const silenceLimit = 5 * time.Second

// limitSilence ends a connection whose data goes unacknowledged. Keep-alive
// probes cover only one with nothing in flight; without this, a call to a dead
// machine would be retransmitted for a quarter of an hour.
func limitSilence(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) {
		// Some sandboxes lack the option. The caller's deadline still holds there.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silenceLimit.Milliseconds()))
	})
}
