//go:build !linux

package etcd

import (
	"os"
	"syscall"
)

func self() (string, error) { return os.Executable() }

func nameProcess(string) {}

func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
