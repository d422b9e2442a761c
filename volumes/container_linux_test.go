package volumes_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
)

// The test runs three times over. The first makes a disk. The second is the
// host: PID 1 of new PID and mount namespaces, so that the container cannot reach
// the real machine's. The third is the container, whose root holds only /rootfs.
func TestContainerized(t *testing.T) {
	dir, device := os.Getenv("TEST_DIR"), os.Getenv("TEST_DEVICE")
	switch os.Getenv("TEST_ROLE") {
	case "":
		need.Program(t, "mkfs.ext4")
		for _, propagation := range []string{"none", "slave"} {
			play(t, unix.CLONE_NEWPID, "TEST_ROLE=host", "TEST_DIR="+t.TempDir(), "TEST_DEVICE="+loopdev.New(t, 32*mib).Path, "TEST_PROPAGATION="+propagation)
		}
	case "host":
		need.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		need.NoError(t, unix.Mount("proc", "/proc", "proc", 0, ""))
		need.NoError(t, unix.Mount("tmpfs", "/mnt", "tmpfs", 0, ""))
		need.NoError(t, unix.Mount("", "/mnt", "", unix.MS_SHARED, ""))
		need.NoError(t, os.Mkdir("/mnt/disks", 0o755))
		for range 2 { // The second is a restarted pod.
			play(t, 0, "TEST_ROLE=container")
		}
		files, err := filepath.Glob("/mnt/disks/scw-*/key")
		if err != nil || len(files) != 1 {
			t.Fatalf("the host sees %v, %v", files, err)
		}
		wantFile(t, files[0], "++")
		if got := loopdev.Run(t, "findmnt", "-no", "SOURCE", filepath.Dir(files[0])); got != device {
			t.Errorf("the host has mounted %q, want %q once", got, device)
		}
	case "container":
		inContainer(t, dir, device)
	}
}

func play(t *testing.T, namespaces uintptr, env ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestContainerized$")
	cmd.Env = append(os.Environ(), env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | namespaces}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", env, err, out)
	}
}

func inContainer(t *testing.T, dir, device string) {
	propagation := map[string]uintptr{"none": unix.MS_PRIVATE, "slave": unix.MS_SLAVE}[os.Getenv("TEST_PROPAGATION")]
	need.NoError(t, unix.Mount("", "/", "", unix.MS_REC|propagation, ""))
	root, deviceDir := filepath.Join(dir, "image"), filepath.Join(dir, "disk")
	need.NoError(t, os.MkdirAll(root, 0o755))
	need.NoError(t, unix.Mount("tmpfs", root, "tmpfs", 0, ""))
	need.NoError(t, os.Mkdir(root+"/rootfs", 0o755))
	need.NoError(t, os.Mkdir(root+"/tmp", 0o755))
	need.NoError(t, unix.PivotRoot(root, root+"/rootfs"))
	need.NoError(t, os.Chdir("/"))
	t.Setenv("TMPDIR", "/tmp")
	if path, err := exec.LookPath("blkid"); err == nil {
		t.Fatalf("the image has %s", path)
	}

	w := newWorld(t, 1)
	n, volume := w.node("g"), w.volume("a", "main", "g")
	need.NoError(t, os.RemoveAll("/rootfs"+deviceDir))
	need.NoError(t, fakecloud.Link(scalewaysim.DevicePath("/rootfs"+deviceDir, volume), "/rootfs"+device))
	o := n.options("main")
	o.Containerized = true
	c := start(t, n.scaleway("/rootfs"+deviceDir), o).within(patience)
	if want := "/rootfs/mnt/disks/scw-" + volume; c.Dir != want {
		t.Fatalf("Dir = %s, want %s", c.Dir, want)
	}
	need.NoError(t, c.Check())
	key, _ := os.ReadFile(c.Dir + "/key") // Absent the first time.
	need.NoError(t, os.WriteFile(c.Dir+"/key", append(key, '+'), 0o600))
	need.NoError(t, c.Close())
}
