//go:build !linux

package dev

import "syscall"

// childAttributes keep Ctrl-C from a node, so that dev alone stops it.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
