package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// hostRoot is where a container has the host's root.
const hostRoot = "/rootfs"

// hostPath turns a path that may be under hostRoot into the host's own.
func hostPath(path string, containerized bool) string {
	if rest, ok := strings.CutPrefix(path, hostRoot+"/"); ok && containerized {
		return "/" + rest
	}
	return path
}

// onHost runs f in the host's mount namespace. Only f's own goroutine, and the
// programs that it starts, are there.
func onHost(containerized bool, f func() error) error {
	if !containerized {
		return f()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self shows its namespace. Holding it
			// makes the next goroutine take another.
			defer runtime.UnlockOSThread()
			done <- onHost(true, f)
			return
		}
		// Never unlocked: the thread ends with this goroutine.
		if err := enterHost(); err != nil {
			done <- fmt.Errorf("entering the host's mount namespace: %w; --containerized needs a privileged container with the host's / at %s", err, hostRoot)
			return
		}
		done <- f()
	}()
	return <-done
}

func enterHost() error {
	ns, err := os.Open(hostRoot + "/proc/1/ns/mnt")
	if err != nil {
		return err
	}
	defer ns.Close()
	// The kernel moves only a thread that shares its root with no other.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return unix.Setns(int(ns.Fd()), unix.CLONE_NEWNS)
}

// run runs a disk tool. A status other than 0 is also an error; it is -1 if the
// tool did not run to its end.
func run(ctx context.Context, tool string, args ...string) (stdout string, status int, err error) {
	path := os.Getenv("PATH") + ":/usr/sbin:/sbin:/usr/bin:/bin"
	for _, dir := range filepath.SplitList(path) {
		program, err := exec.LookPath(filepath.Join(dir, tool))
		if err != nil || !filepath.IsAbs(dir) {
			continue
		}
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Env = []string{"PATH=" + path, "LC_ALL=C"}
		out, err := cmd.Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			said := strings.Join(strings.Fields(string(exit.Stderr)+" "+string(out)), " ")
			return string(out), exit.ExitCode(), fmt.Errorf("%s: %w: %.400s", tool, err, said)
		}
		if err != nil {
			return "", -1, fmt.Errorf("%s: %w", tool, err)
		}
		return string(out), 0, nil
	}
	return "", -1, fmt.Errorf("the host has no %s: install e2fsprogs and util-linux", tool)
}
