package loopdev

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// InOwnMounts, for TestMain, gives root a mount namespace of its own. In the
// machine's, any other program's new namespace would copy our mounts and keep
// their devices busy.
func InOwnMounts(run func() int) int {
	const inside = "TEST_OWN_MOUNTS"
	if os.Geteuid() != 0 || os.Getenv(inside) != "" {
		return run()
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), inside+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if err := cmd.Run(); errors.Is(err, syscall.EPERM) {
		return run()
	} else if err != nil {
		return 1
	}
	return 0
}
