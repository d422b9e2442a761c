package etcd

import (
	"fmt"
	"os"
	"syscall"
)

// self still names this program after its file was replaced or removed.
func self() (string, error) { return "/proc/self/exe", nil }

// nameProcess sets what ps and top show, which would otherwise be "exe".
func nameProcess(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }

func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// socketParent is where the private directory for a scratch etcd's sockets goes.
// An image may have no /tmp.
func socketParent(workDir string) string { return workDir }

// socketPath is short enough for a socket address, however deep dir lies.
func socketPath(dir *os.File, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)
}
