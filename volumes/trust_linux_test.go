package volumes_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/fsutil"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

// newNoisyRig has a disk of random bytes, which the cluster's records do not know.
func newNoisyRig(t *testing.T) *rig {
	r, noise := newRig(t, 32*mib), make([]byte, 32*mib)
	_, _ = rand.Read(noise)
	r.write(0, noise)
	r.opts.NeverUsed = func(context.Context, volumes.Volume) error { return nil }
	return r
}

func TestRandomBytesAreFormattedOnlyOnANewVolume(t *testing.T) {
	t.Run("new", func(t *testing.T) { newNoisyRig(t).mount() })
	// No sample of the first look falls here.
	const between = 16*mib + 64<<10
	for want, spoil := range map[string]func(r *rig){
		"a second LUKS header": func(r *rig) { r.write(between, []byte("SKUL\xba\xbe")) },
		"an LVM label":         func(r *rig) { r.write(512, []byte("LABELONE")) },
		"a partition table":    func(r *rig) { r.write(32*mib-512, []byte("EFI PART")) },
		"an etcd database":     func(r *rig) { r.write(between+16, []byte("\xed\xda\x0c\xed\x02\x00\x00\x00")) },
		"data at byte":         func(r *rig) { r.write(between, make([]byte, 512)) },
		"damaged ext filesystem": func(r *rig) {
			r.mkfs("state", "x")
			r.write(0, make([]byte, 4096))
		},
		"the store is away": func(r *rig) {
			r.opts.NeverUsed = func(context.Context, volumes.Volume) error { return errors.New("the store is away") }
		},
		"made from the snapshot": func(r *rig) {
			r.w.DeleteVolume(r.volume)
			r.w.AddVolume(fakecloud.Volume{Tags: append(clusterTags("main"), "group=g"), Snapshot: scalewaysim.Project})
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newNoisyRig(t)
			spoil(r)
			r.refuses(want)
		})
	}
}

func TestALinkToAnotherDiskIsNotFollowed(t *testing.T) {
	for _, c := range []struct{ file, header, ready string }{{"serial", "", "Connected"}, {"device/serial", "", "live"}, {"device/vpd_pg80", "\x00\x80\x00\x24", "running"}} {
		t.Run(filepath.Base(c.file), func(t *testing.T) {
			r := newRig(t, 32*mib)
			// A loop device has no serial number, so this process gets a sysfs in which it has.
			if os.Getenv("TEST_OWN_MOUNTS") == "" {
				need.Missing(t, "a mount namespace")
			}
			need.NoError(t, unix.Mount(t.TempDir(), "/sys/dev/block", "", unix.MS_BIND, ""))
			t.Cleanup(func() { need.NoError(t, unix.Unmount("/sys/dev/block", 0)) })
			var st unix.Stat_t
			need.NoError(t, unix.Stat(r.Path, &st))
			setSerial := func(id string) {
				path := fmt.Sprintf("/sys/dev/block/%d:%d/%s", unix.Major(st.Rdev), unix.Minor(st.Rdev), c.file)
				need.NoError(t, fsutil.WriteFile(path, []byte(c.header+("volume-" + id)[:36]), 0o600))
			}
			setSerial(scalewaysim.Project)
			r.refuses("leads to another disk")
			setSerial(r.volume)
			state := fmt.Sprintf("/sys/dev/block/%d:%d/device/state", unix.Major(st.Rdev), unix.Minor(st.Rdev))
			need.NoError(t, fsutil.WriteFile(state, []byte("blocked\n"), 0o600))
			r.refuses("is not ready")
			need.NoError(t, fsutil.WriteFile(state, []byte(c.ready+"\n"), 0o600))
			r.mount()
		})
	}
}

func TestAFilesystemThatFailsItsCheckIsNotMounted(t *testing.T) {
	t.Run("a feature that e2fsck does not know", func(t *testing.T) {
		r := newRig(t, 32*mib)
		r.mkfs("state", upstreamState())
		// The kernel mounts this, and e2fsck exits with 12.
		loopdev.Run(t, "debugfs", "-w", "-R", "feature FEATURE_C31", r.Path)
		r.refuses("exit status 12")
	})
	for _, ending := range []string{"exit 6", "exit 8", "kill -9 $$"} {
		t.Run(ending, func(t *testing.T) {
			r, tools := newRig(t, 32*mib), t.TempDir()
			r.mkfs("state", upstreamState())
			need.NoError(t, os.WriteFile(filepath.Join(tools, "e2fsck"), []byte("#!/bin/sh\n"+ending+"\n"), 0o700))
			t.Setenv("PATH", tools+":"+os.Getenv("PATH"))
			r.refuses("e2fsck")
		})
	}
}

func TestCheckDiskSaysWhatAClaimWouldAndWritesNothing(t *testing.T) {
	for want, fill := range map[string]func(r *rig){
		"<nil>":      func(*rig) {},
		"holds swap": func(r *rig) { loopdev.Run(r.t, "mkswap", r.Path) },
		"plain etcd": func(r *rig) { r.mkfs("member/snap/db", "x") },
	} {
		r := newRig(t, 32*mib)
		fill(r)
		before := r.Sum(t)
		err := volumes.CheckDisk(t.Context(), volumes.Volume{}, volumes.Device{Path: r.Path}, r.opts)
		if !strings.Contains(fmt.Sprint(err), want) || r.Sum(t) != before {
			t.Errorf("got %v, want %s, or the disk was changed", err, want)
		}
	}
}

func TestADamagedIdentityFileIsMended(t *testing.T) {
	r := newRig(t, 32*mib)
	dir := r.mount().Dir
	path := filepath.Join(dir, "volume-identity.json")
	whole, err := os.ReadFile(path)
	need.NoError(t, err)
	need.NoError(t, fsutil.WriteFile(filepath.Join(dir, "etcd-manager/member.json"), []byte(`{"format":1,"cluster":"etcd-main","disk":"d"}`), 0o600))
	need.NoError(t, os.Truncate(path, 0))
	r.mount()
	wantFile(t, path, string(whole))

	need.NoError(t, os.Truncate(path, 0))
	need.NoError(t, os.WriteFile(filepath.Join(dir, "etcd-manager/name"), []byte("vol-other"), 0o600))
	if from := r.mount().ClonedFrom; from != "vol-other" {
		t.Errorf("a clone with a damaged identity file is one of %q", from)
	}
}
