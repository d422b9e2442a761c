//go:build !linux

package peerapi

import "syscall"

// limitSilence leaves a dead machine to keep-alive probes and the caller's deadline.
func limitSilence(_, _ string, _ syscall.RawConn) error { return nil }
