// Package loopdev gives tests block devices that are backed by files, and frees
// them afterwards.
package loopdev

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"etcd-manager/test/need"
)

// Device is a loop device.
type Device struct {
	Path string // Like /dev/loop3.
	File string // The sparse file behind it.
}

// New makes a blank device. One that is still mounted when the test ends is
// freed with its last mount.
func New(t testing.TB, size int64) *Device {
	t.Helper()
	need.Root(t)
	need.Program(t, "losetup")
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		need.Missing(t, "loop devices")
	}
	d := &Device{File: filepath.Join(t.TempDir(), "disk")}
	if err := os.WriteFile(d.File, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(d.File, size); err != nil {
		t.Fatal(err)
	}
	d.Path = Run(t, "losetup", "--find", "--show", d.File)
	t.Cleanup(func() { Run(t, "losetup", "--detach", d.Path) })
	return d
}

// Resize changes the device's size, also while it is mounted.
func (d *Device) Resize(t testing.TB, size int64) {
	t.Helper()
	if err := os.Truncate(d.File, size); err != nil {
		t.Fatal(err)
	}
	Run(t, "losetup", "--set-capacity", d.Path)
}

// Sum is a checksum of all that the device holds.
func (d *Device) Sum(t testing.TB) string {
	t.Helper()
	f, err := os.Open(d.Path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	h := sha256.New()
	if _, err := io.Copy(h, f); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%x", h.Sum(nil))
}

// MountRoot makes a directory for mount points. Whatever is mounted below it, in
// this mount namespace, is unmounted when the test ends.
func MountRoot(t testing.TB) string {
	t.Helper()
	root := t.TempDir()
	t.Cleanup(func() {
		table, err := os.ReadFile("/proc/self/mounts")
		if err != nil {
			t.Error(err)
		}
		for _, line := range slices.Backward(strings.Split(string(table), "\n")) {
			if fields := strings.Fields(line); len(fields) > 1 && strings.HasPrefix(fields[1], root+"/") {
				Run(t, "umount", "--lazy", strings.ReplaceAll(fields[1], `\040`, " "))
			}
		}
	})
	return root
}

// Run runs a program that must succeed, and returns its trimmed output.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(need.Program(t, program), args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v: %s%s", program, args, err, out, stderr.String())
	}
	return strings.TrimSpace(string(out))
}
