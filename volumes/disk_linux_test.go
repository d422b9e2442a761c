package volumes_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/kopsstate"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

const (
	mib      = 1 << 20
	patience = 2 * time.Minute
)

// rig is one node whose one volume is a loop device. It runs on the real clock.
type rig struct {
	node
	*loopdev.Device
	t         *testing.T
	volume    string
	deviceDir string
	opts      volumes.Options
}

func newRig(t *testing.T, size int64) *rig {
	need.Program(t, "mkfs.ext4")
	w := newWorld(t, 1)
	r := &rig{node: w.node("g"), Device: loopdev.New(t, size), t: t, volume: w.volume("a", "main", "g"), deviceDir: t.TempDir()}
	r.opts = r.options("main")
	r.opts.MountRoot = loopdev.MountRoot(t)
	w.OnAttach(func(_, volume string) {
		if err := fakecloud.Link(scalewaysim.DevicePath(r.deviceDir, volume), r.Path); err != nil {
			t.Error(err)
		}
	})
	w.OnDetach(func(_, volume string) { _ = os.Remove(scalewaysim.DevicePath(r.deviceDir, volume)) })
	return r
}

func (r *rig) mount() *volumes.Claimed {
	r.t.Helper()
	c := start(r.t, r.scaleway(r.deviceDir), r.opts).within(patience)
	need.NoError(r.t, c.Check())
	return c
}

func (r *rig) refuses(part string) {
	r.t.Helper()
	before := r.Sum(r.t)
	a := start(r.t, r.scaleway(r.deviceDir), r.opts)
	need.Eventually(r.t, patience, "a refusal with "+part, func(context.Context) error {
		if !strings.Contains(a.why(), part) {
			return fmt.Errorf("the reason is %q", a.why())
		}
		return nil
	})
	a.stop()
	if r.Sum(r.t) != before {
		r.t.Error("the disk was changed")
	}
}

func (r *rig) write(offset int64, data []byte) {
	f, err := os.OpenFile(r.Path, os.O_WRONLY, 0)
	need.NoError(r.t, err)
	defer f.Close()
	_, err = f.WriteAt(data, offset)
	need.NoError(r.t, err)
	need.NoError(r.t, f.Sync())
}

func (r *rig) mkfs(file, content string) {
	dir := r.t.TempDir()
	need.NoError(r.t, fsutil.WriteFile(filepath.Join(dir, file), []byte(content), 0o600))
	loopdev.Run(r.t, "mkfs.ext4", "-q", "-d", dir, r.Path)
}

func upstreamState() string { return string(kopsstate.State{Token: "xkvWDb8PQJGOIPiMWeQASA"}.Encode()) }

func wantFile(t *testing.T, path, content string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != content {
		t.Fatalf("%s holds %q, %v; want %q", path, got, err, content)
	}
}

func TestBlankDiskIsFormattedAndNoOtherIsTouched(t *testing.T) {
	r, other := newRig(t, 32*mib), loopdev.New(t, 16*mib)
	need.NoError(t, fakecloud.Link(scalewaysim.DevicePath(r.deviceDir, scalewaysim.Project), other.Path))
	before := other.Sum(t)
	c := r.mount()
	if c.Dir != filepath.Join(r.opts.MountRoot, "scw-"+r.volume) || other.Sum(t) != before {
		t.Errorf("mounted at %s, or changed the other disk", c.Dir)
	}
	need.NoError(t, os.WriteFile(filepath.Join(c.Dir, "key"), []byte("value"), 0o600))
	need.NoError(t, c.Close())
	wantFile(t, filepath.Join(c.Dir, "key"), "value")
	need.NoError(t, unix.Unmount(r.mount().Dir, 0))
	if _, err := os.Stat(filepath.Join(c.Dir, "key")); err == nil {
		t.Error("a second claim mounted the disk a second time")
	}
	r.w.SetFaults(fakecloud.Faults{Outage: http.StatusForbidden})
	wantFile(t, filepath.Join(r.mount().Dir, "key"), "value")
}

func TestDiskWithContentIsNeverChanged(t *testing.T) {
	for want, fill := range map[string]func(r *rig){
		"holds swap": func(r *rig) { loopdev.Run(r.t, "mkswap", r.Path) },
		"partition table": func(r *rig) {
			r.write(446, append(append([]byte{0, 0, 0, 0, 0x83, 0, 0, 0, 1, 0, 0, 0, 1}, make([]byte, 51)...), 0x55, 0xaa))
		},
		"damaged ext filesystem": func(r *rig) {
			r.mkfs("state", "x")
			r.write(0, make([]byte, 4*mib))
		},
		"is not blank": func(r *rig) {
			r.opts.FormatUnrecognised = false
			r.write(16*mib, []byte("someone's data"))
		},
		"too small":              func(r *rig) { r.Resize(r.t, 0) },
		`files such as "a.j`:     func(r *rig) { r.mkfs("a.jpg", "x") },
		`etcd cluster "other`:    func(r *rig) { r.mkfs("volume-identity.json", `{"format":1,"cluster":"other","member":"m"}`) },
		"format version 99":      func(r *rig) { r.mkfs("volume-identity.json", `{"format":99}`) },
		`files such as "data/p`:  func(r *rig) { r.mkfs("data/postgres/base/1", "x") },
		`files such as "state`:   func(r *rig) { r.mkfs("state", "running") },
		`files such as "pki/c`:   func(r *rig) { r.mkfs("pki/ca.key", "x") },
		"plain etcd":             func(r *rig) { r.mkfs("member/snap/db", "x") },
		`to the cluster "other`:  func(r *rig) { r.mkfs("etcd-manager/member.json", `{"format":1,"cluster":"other","disk":"d"}`) },
		"member.json has format": func(r *rig) { r.mkfs("etcd-manager/member.json", `{"format":99}`) },
		"names no valid cluster": func(r *rig) { r.mkfs("volume-identity.json", "") },
		"until the cloud confirms": func(r *rig) {
			need.NoError(r.t, unix.Unmount(r.mount().Dir, 0))
			r.write(0, make([]byte, 32*mib))
			r.w.SetFaults(fakecloud.Faults{Outage: http.StatusForbidden})
		},
	} {
		t.Run(strings.NewReplacer(`"`, "", "/", " ").Replace(want), func(t *testing.T) {
			r := newRig(t, 32*mib)
			r.opts.FormatUnrecognised = true
			fill(r)
			r.refuses(want)
		})
	}
}

func TestUnrecognisedContentIsFormattedOnRequest(t *testing.T) {
	r := newRig(t, 32*mib)
	r.write(16*mib, []byte("noise"))
	r.opts.FormatUnrecognised = true
	r.mount()
}

func TestUpstreamVolumeIsAdopted(t *testing.T) {
	r := newRig(t, 32*mib)
	r.mkfs("state", upstreamState())
	c := r.mount()
	wantFile(t, filepath.Join(c.Dir, "state"), upstreamState())
	if id, err := os.ReadFile(filepath.Join(c.Dir, "volume-identity.json")); err != nil || c.ClonedFrom != "" || !strings.Contains(string(id), "vol-"+r.volume) {
		t.Errorf("identity %s, %v; cloned from %q", id, err, c.ClonedFrom)
	}
}

// cutFormat runs a claim whose mkfs does its work, then the given command, and
// then dies.
func (r *rig) cutFormat(then string) {
	tools, path := r.t.TempDir(), os.Getenv("PATH")
	script := fmt.Sprintf("#!/bin/sh\n%s \"$@\" && %s && echo power lost\nexit 1\n", need.Program(r.t, "mkfs.ext4"), then)
	need.NoError(r.t, os.WriteFile(filepath.Join(tools, "mkfs.ext4"), []byte(script), 0o700))
	r.t.Setenv("PATH", tools+":"+path)
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	o, reason := r.opts, ""
	o.StateDir = r.t.TempDir() // Another machine may be the one to finish.
	o.OnWait = func(why string) {
		if reason = why; strings.Contains(why, "power lost") {
			cancel()
		}
	}
	if _, err := volumes.Claim(ctx, r.scaleway(r.deviceDir), o); err == nil || !strings.Contains(reason, "power lost") {
		r.t.Fatalf("Claim: %v, after %q", err, reason)
	}
	r.t.Setenv("PATH", path)
}

func TestPowerLossDuringFormat(t *testing.T) {
	t.Run("before the primary superblock", func(t *testing.T) {
		r := newRig(t, 160*mib) // Large enough for a backup superblock.
		r.cutFormat("dd if=/dev/zero of=" + r.Path + " bs=4096 count=1 conv=fsync")
		need.NoError(t, unix.Unmount(r.mount().Dir, 0))
		// Once in use, the same damage is no longer a reason to format.
		r.write(0, make([]byte, 4096))
		r.refuses("damaged ext filesystem")
	})
	t.Run("after it, and then used by another program", func(t *testing.T) {
		r := newRig(t, 32*mib)
		r.cutFormat("true")
		dir := filepath.Join(r.opts.MountRoot, "by-hand")
		need.NoError(t, os.Mkdir(dir, 0o700))
		need.NoError(t, unix.Mount(r.Path, dir, "ext4", 0, ""))
		need.NoError(t, os.WriteFile(filepath.Join(dir, "state"), []byte(upstreamState()), 0o600))
		need.NoError(t, unix.Unmount(dir, 0))
		wantFile(t, filepath.Join(r.mount().Dir, "state"), upstreamState())
	})
}

func TestFilesystemGrows(t *testing.T) {
	r := newRig(t, 32*mib)
	dir := r.mount().Dir
	need.NoError(t, os.WriteFile(filepath.Join(dir, "key"), []byte("value"), 0o600))
	r.Resize(t, 96*mib)
	r.w.Resize(r.volume, 96*mib)
	r.mount() // Growing it while mounted may be forbidden, and must not stop the claim.
	need.NoError(t, unix.Unmount(dir, 0))
	r.mount()
	wantFile(t, filepath.Join(dir, "key"), "value")
	if _, total, err := fsutil.Space(dir); err != nil || total < 80*mib {
		t.Errorf("the filesystem has %d MiB, %v", total/mib, err)
	}
}

func TestCheckNoticesALostDisk(t *testing.T) {
	for name, lose := range map[string]func(r *rig, dir string){
		"unmounted": func(r *rig, dir string) { need.NoError(r.t, unix.Unmount(dir, 0)) },
		"read-only": func(r *rig, dir string) {
			need.NoError(r.t, unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
		},
		"detached": func(r *rig, _ string) { r.w.Detach(r.volume) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 32*mib)
			c := r.mount()
			need.NoError(t, os.WriteFile(filepath.Join(c.Dir, "key"), []byte("value"), 0o600))
			lose(r, c.Dir)
			if c.Check() == nil {
				t.Fatal("Check passes")
			}
			need.NoError(t, c.Close())
			if left, err := os.ReadDir(c.Dir); err != nil || len(left) > 0 {
				t.Fatalf("after Close the mount point holds %v, %v", left, err)
			}
			wantFile(t, filepath.Join(r.mount().Dir, "key"), "value")
		})
	}
}
