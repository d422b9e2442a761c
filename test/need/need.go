// Package need lets a test state what it requires of the machine. A test skips
// where that is missing, and fails instead when CI=true.
package need

import (
	"context"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"testing"
	"time"
)

// Missing ends a test that cannot run here.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("this test needs %s, which CI must provide", what)
	}
	t.Skipf("needs %s", what)
}

// Time skips a test under -short, which leaves out those that start programs.
func Time(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("starts programs, which -short leaves out")
	}
}

// Seeds is how many seeds a simulation runs: fewer under the race detector, which slows it tenfold.
func Seeds(usual uint64) uint64 {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return usual / 5
	}
	return usual
}

// Root requires the test to run as root.
func Root(t testing.TB) {
	t.Helper()
	Time(t)
	if os.Geteuid() != 0 {
		Missing(t, "root")
	}
}

// Program requires a program on the PATH, and returns where it is.
func Program(t testing.TB, name string) string {
	t.Helper()
	Time(t)
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "the program "+name)
	}
	return path
}

// Eventually polls check until it returns nil, and fails the test with its last
// error after the limit. The limit only ends a hung test: make it generous.
func Eventually(t testing.TB, limit time.Duration, what string, check func(context.Context) error) {
	t.Helper()
	// Not t.Context, which has ended by the time that clean-ups run.
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var last error
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check(ctx)
		if err == nil {
			return
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			t.Fatalf("waited %s for %s: %v", limit, what, last)
		case <-time.After(pause):
		}
	}
}
