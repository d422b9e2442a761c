package mounts

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/fsutil"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
)

func TestMain(m *testing.M) { os.Exit(loopdev.InOwnMounts(m.Run)) }

func mountAt(t *testing.T, source, point, kind string, flags uintptr) {
	t.Helper()
	need.Root(t)
	need.NoError(t, fsutil.MkdirAll(point))
	need.NoError(t, unix.Mount(source, point, kind, flags, ""))
}

func wantMissing(t *testing.T, err error, part string) {
	t.Helper()
	if !errors.Is(err, ErrMissing) || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want %q", err, part)
	}
}

func TestABindMountWithoutItsSourceIsMissing(t *testing.T) {
	root, g := loopdev.MountRoot(t), Guard{Note: filepath.Join(t.TempDir(), "note")}
	disk, source, point := root+"/disk", root+"/disk/etcd", root+"/bound"
	bind := func() {
		need.NoError(t, fsutil.MkdirAll(source))
		mountAt(t, source, point, "", unix.MS_BIND)
	}
	mountAt(t, "none", disk, "tmpfs", 0)
	bind()
	need.NoError(t, g.Remember(point))
	need.NoError(t, g.Check(point))

	need.NoError(t, errors.Join(unix.Unmount(point, 0), unix.Unmount(disk, 0)))
	wantMissing(t, g.Check(point), point+" is missing")
	bind()
	wantMissing(t, g.Check(point), "/disk (the source of the bind mount "+point)

	need.NoError(t, unix.Unmount(point, 0))
	mountAt(t, "none", disk, "tmpfs", 0)
	bind()
	need.NoError(t, g.Check(point))
}

func TestANoteBindsOnlyPathsOnItsMount(t *testing.T) {
	root, g := loopdev.MountRoot(t), Guard{Note: filepath.Join(t.TempDir(), "note")}
	disk := root + "/disk"
	mountAt(t, "none", disk, "tmpfs", 0)
	need.NoError(t, g.Remember(disk+"/a"))
	need.NoError(t, unix.Unmount(disk, 0))
	wantMissing(t, g.Check(disk+"/b"), disk)
	wantMissing(t, g.CheckBelow(root), disk)
	need.NoError(t, g.Check(root+"/elsewhere"))

	need.NoError(t, os.Truncate(g.Note, 0))
	wantMissing(t, g.Check(disk+"/a"), "cannot tell")
}

func TestFstabServesWhereThereIsNoNote(t *testing.T) {
	g := Guard{Note: filepath.Join(t.TempDir(), "note"), HostRoot: loopdev.MountRoot(t)}
	fstab := "#/dev/a /old ext4 defaults\n/dev/r / ext4 defaults\n/dev/b /my\\040disk/ ext4 nofail 0 2\n/dev/c /spare ext4 noauto\n/dev/d none swap sw\n"
	need.NoError(t, fsutil.WriteFile(g.HostRoot+"/etc/fstab", []byte(fstab), 0o600))
	for _, dir := range []string{"/old/etcd", "/spare/etcd", "/my disk2"} {
		need.NoError(t, g.Check(g.HostRoot+dir))
	}
	wantMissing(t, g.Check(g.HostRoot+"/my disk/etcd"), "the mount /my disk is missing")
	mountAt(t, "none", g.HostRoot+"/my disk", "tmpfs", 0)
	need.NoError(t, g.Check(g.HostRoot+"/my disk/etcd"))
}
