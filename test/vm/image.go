//go:build linux

package vm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// Debian is the directory of the system that guests run, which is built once into
// the user's cache.
func Debian(t testing.TB) string {
	t.Helper()
	need.Program(t, "mmdebstrap")
	return cached(t, "debian", []string{source("debian.sh")}, func(dir string) { Host(t, nil, source("debian.sh"), dir) })
}

// image is the directory of a guest's kernel and root disk.
func image(t testing.TB) string {
	t.Helper()
	debian, kubelet := Debian(t), need.Program(t, "kubelet")
	return cached(t, "image", []string{source("debian.sh"), source("image.sh"), source("agent/main.go"), kubelet}, func(dir string) {
		agent := filepath.Join(t.TempDir(), "agent")
		Host(t, []string{"CGO_ENABLED=0"}, "go", "build", "-C", source("agent"), "-buildvcs=false", "-o", agent)
		Host(t, nil, source("image.sh"), dir, debian, agent, kubelet)
	})
}

// Host runs a command outside the guests, with further variables. It must succeed.
func Host(t testing.TB, env []string, argv ...string) string {
	t.Helper()
	out, err := rig.Command(t.Context(), append(os.Environ(), env...), argv...)
	return rig.Succeeded(t, out, err)
}

func source(name string) string { return filepath.Join(rig.Root(), "test", "vm", name) }

// cached has build make a directory, unless one was made of the same files.
func cached(t testing.TB, kind string, inputs []string, build func(dir string)) string {
	t.Helper()
	digest := sha256.New()
	for _, input := range inputs {
		data, err := os.ReadFile(input)
		need.NoError(t, err)
		digest.Write(data)
	}
	cache, err := os.UserCacheDir()
	need.NoError(t, err)
	cache = filepath.Join(cache, "etcd-manager-test", "vm")
	need.NoError(t, os.MkdirAll(cache, 0o755))
	lock, err := os.Open(cache)
	need.NoError(t, err)
	defer lock.Close()
	need.NoError(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))

	dir := filepath.Join(cache, fmt.Sprintf("%s-%.4x", kind, digest.Sum(nil)))
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		// A build that was killed may have left mounts, so its directory is not touched again.
		partial := fmt.Sprintf("%s.%d", dir, os.Getpid())
		build(partial)
		need.NoError(t, os.Rename(partial, dir))
	}
	return dir
}
