// Package rig runs the real binary for end-to-end tests and benchmarks: daemons,
// clusters of them on loopback, and clients that check what they serve.
package rig

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"etcd-manager/test/need"

	"golang.org/x/sys/unix"
)

// Patience bounds every wait. It only ends a test that hangs.
const Patience = 3 * time.Minute

var plainBinary = sync.OnceValues(func() (string, error) { return Build("") })

// Binary is the etcd-manager of this checkout, built once for each test process. With
// TEST_RELEASE set it is the release instead, to show that a test fails there.
func Binary(t testing.TB) string {
	t.Helper()
	need.Time(t)
	if os.Getenv("TEST_RELEASE") != "" {
		return Release(t)
	}
	path, err := plainBinary()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Root is the top of the checkout.
func Root() string { return need.Checkout() }

// Build builds the binary with build tags into the user's cache. Test processes
// take turns, so all but the first find it up to date.
func Build(tags string) (string, error) {
	return cached(fmt.Sprintf("build-%.4x", sha256.Sum256([]byte(Root()+tags))), func(path string) error { return compile(Root(), tags, path) })
}

// cached has build make a binary in a folder of the user's cache, under a lock.
func cached(folder string, build func(path string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "etcd-manager-test", folder)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "etcd-manager")
	return path, build(path)
}

func compile(source, tags, path string) error {
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-tags="+tags, "-o", path, "./cmd/etcd-manager")
	cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building etcd-manager: %w\n%s", err, out)
	}
	return nil
}

// Env is the whole environment of a program under test. It inherits no keys, no
// proxy and no endpoint.
func Env(extra ...string) []string {
	return append([]string{"PATH=" + os.Getenv("PATH"), "AWS_EC2_METADATA_DISABLED=true"}, extra...)
}

// Command runs a command line to its end. It returns the standard output, and an
// error that quotes the standard error.
func Command(ctx context.Context, env []string, argv ...string) (string, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var stdout, stderr bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = env, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w: %s", strings.Join(argv[1:], " "), err, stderr.String())
	}
	return stdout.String(), nil
}
