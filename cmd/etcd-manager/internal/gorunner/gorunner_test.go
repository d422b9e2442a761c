package gorunner

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"etcd-manager/test/need"
)

func TestAppendsOutputAndReturnsTheStatus(t *testing.T) {
	log := filepath.Join(t.TempDir(), "etcd.log")
	var stdout strings.Builder
	first := Run([]string{"--log-file=" + log, "--also-stdout", "sh", "-c", `echo "$0"; echo err >&2; exit 7`, "--flag=a b"}, &stdout, io.Discard)
	second := Run([]string{"-log-file", log, "sh", "-c", "echo again; kill -9 $$"}, &stdout, io.Discard)
	logged, err := os.ReadFile(log)
	if first != 7 || second != 137 || stdout.String() != "--flag=a b\nerr\n" || string(logged) != "--flag=a b\nerr\nagain\n" {
		t.Errorf("statuses %d and %d, output %q, log %q, %v", first, second, stdout.String(), logged, err)
	}
}

func TestForwardsSignals(t *testing.T) {
	ready := filepath.Join(t.TempDir(), "ready")
	status := make(chan int)
	go func() {
		status <- Run([]string{"sh", "-c", `trap 'exit 5' TERM; : > "$0"; while :; do sleep 0.05; done`, ready}, io.Discard, io.Discard)
	}()
	need.Eventually(t, time.Minute, "the program runs", func(context.Context) error { _, err := os.Stat(ready); return err })
	if err := syscall.Kill(os.Getpid(), syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if got := <-status; got != 5 {
		t.Errorf("status %d", got)
	}
}

func TestAFullLogDiskDoesNotStopTheProgram(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil {
		need.Missing(t, "/dev/full")
	}
	var stdout strings.Builder
	if status := Run([]string{"--log-file=/dev/full", "--also-stdout", "head", "-c", "300000", "/dev/zero"}, &stdout, io.Discard); status != 0 || stdout.Len() != 300000 {
		t.Errorf("status %d, %d bytes", status, stdout.Len())
	}
}

func TestMistakes(t *testing.T) {
	for line, want := range map[string]int{"": 2, "--nonsense true": 2, "/nonexistent": 1, "--log-file=/nonexistent/log true": 1} {
		var stderr strings.Builder
		if got := Run(strings.Fields(line), io.Discard, &stderr); got != want || stderr.Len() == 0 {
			t.Errorf("%q: status %d, %q", line, got, stderr.String())
		}
	}
}
