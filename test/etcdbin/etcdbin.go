// Package etcdbin gives tests real etcd releases. Each is built once from its Go
// modules, into the user's cache. "go run ./test/etcdbin/prebuild" builds them all.
package etcdbin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
)

// The releases that tests use. V35Old is too old to move on to 3.6.
const (
	V35Old = "3.5.21"
	V35    = "3.5.37"
	V36    = "3.6.18"
	V37    = "3.7.5"
)

// Dir returns a new folder that holds etcd-v<version>/etcd for just these versions.
func Dir(t testing.TB, versions ...string) string {
	t.Helper()
	need.Time(t)
	dir := t.TempDir()
	for _, version := range versions {
		// The folder is the test's own, so that nothing it does there reaches the cache.
		folder := filepath.Join(dir, "etcd-v"+version)
		if err := errors.Join(os.MkdirAll(folder, 0o755), os.Symlink(must(t, "etcd", version), filepath.Join(folder, "etcd"))); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// Tool returns the path of "etcdctl" or "etcdutl".
func Tool(t testing.TB, name string) string {
	t.Helper()
	need.Time(t)
	return must(t, name, V37)
}

func must(t testing.TB, name, version string) string {
	t.Helper()
	path, err := Build(t.Context(), name, version)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Build returns the path of "etcd", "etcdctl" or "etcdutl", and builds it if the cache lacks it.
func Build(ctx context.Context, name, version string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "etcd-manager-test", "etcd-v"+version, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	for {
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
		if err := compile(ctx, path, version); err != nil && !errors.Is(err, fsutil.ErrLocked) {
			return "", fmt.Errorf("building %s %s: %w", name, version, err)
		}
		if err := wait.For(ctx, 100*time.Millisecond); err != nil {
			return "", err
		}
	}
}

func compile(ctx context.Context, path, version string) error {
	lock, err := fsutil.Lock(path + ".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	work, err := os.MkdirTemp("", "etcdbin")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	module := "go.etcd.io/etcd/" + filepath.Base(path) + "/v3"
	if filepath.Base(path) == "etcd" {
		module = "go.etcd.io/etcd/server/v3"
	}
	for _, args := range [][]string{
		{"mod", "init", "build"},
		{"get", "-tool", module + "@v" + version},
		{"build", "-ldflags=-s -w", "-o", path + ".tmp", module},
	} {
		cmd := exec.CommandContext(ctx, "go", args...)
		cmd.Dir, cmd.Env = work, append(os.Environ(), "GOWORK=off", "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("go %s: %w\n%s", args[0], err, out)
		}
	}
	return os.Rename(path+".tmp", path)
}
