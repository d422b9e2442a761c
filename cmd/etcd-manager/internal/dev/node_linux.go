package dev

import "syscall"

// childAttributes keep Ctrl-C from a node, so that dev alone stops it, and end
// the node even if dev is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}
