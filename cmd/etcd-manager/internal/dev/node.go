package dev

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

const stopLimit = time.Minute

// runNode runs one daemon until it exits. The end of ctx asks it to.
func (s *session) runNode(ctx context.Context, node int) error {
	file, err := os.OpenFile(s.logFile(node), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	cmd := exec.CommandContext(ctx, s.program, "run", "--config", s.configFile(node))
	cmd.Stdout, cmd.Stderr = file, file
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NOTIFY_SOCKET=") })
	cmd.SysProcAttr = childAttributes()
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopLimit

	// The parent-death signal follows the thread that spawned.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Run(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// tail returns the last few lines of a log, or why it cannot.
func tail(path string) string {
	const window, count = 8 << 10, 5
	f, err := os.Open(path)
	if err != nil {
		return err.Error()
	}
	defer f.Close()
	_, _ = f.Seek(-window, io.SeekEnd) // A shorter file is read from its start.
	data, err := io.ReadAll(f)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
