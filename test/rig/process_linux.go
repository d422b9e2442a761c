package rig

import (
	"os/exec"
	"runtime"
	"syscall"
)

// startBound starts a process that dies with the test, even if that is killed.
// The signal follows the thread, so the caller's goroutine keeps it while it waits.
func startBound(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Start()
}
