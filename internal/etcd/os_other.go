//go:build !linux

package etcd

import (
	"os"
	"path/filepath"
	"syscall"
)

func self() (string, error) { return os.Executable() }

func nameProcess(string) {}

func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// socketParent has a short path, since a socket address holds about 100 bytes.
func socketParent(string) string { return "/tmp" }

func socketPath(dir *os.File, name string) string { return filepath.Join(dir.Name(), name) }
