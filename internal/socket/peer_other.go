//go:build !linux

package socket

import "net"

// peerPID is zero, since only Linux has a /proc in which to look a process up.
func peerPID(*net.UnixConn) (int, error) { return 0, nil }
