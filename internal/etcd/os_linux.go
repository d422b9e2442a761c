package etcd

import (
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
