package disks

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/model"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// filesystem is an ext4 with a place where it belongs.
type filesystem struct {
	t             *testing.T
	device, point string
}

func mountNew(t *testing.T, point string) filesystem {
	t.Helper()
	f := filesystem{t, loopdev.New(t, 512<<20).Path, point}
	loopdev.Run(t, "mkfs.ext4", "-q", f.device)
	need.NoError(t, os.MkdirAll(point, 0o700))
	// It fails if the test ended with the filesystem away.
	t.Cleanup(func() { _ = unix.Unmount(point, unix.MNT_DETACH) })
	f.mount()
	return f
}

func (f filesystem) mount()   { need.NoError(f.t, unix.Mount(f.device, f.point, "ext4", 0, "")) }
func (f filesystem) unmount() { need.NoError(f.t, unix.Unmount(f.point, unix.MNT_DETACH)) }

// awaitNamed waits until the node names the missing mount, and expects nothing beneath it.
func (f filesystem) awaitNamed(n *rig.Node) model.Status {
	f.t.Helper()
	s := n.Await(rig.Says("the mount " + f.point + " is missing"))
	if beneath, err := os.ReadDir(f.point); err != nil || len(beneath) > 0 {
		f.t.Fatalf("beneath the mount is %v: %v", beneath, err)
	}
	return s
}

func TestAMissingMountIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, place := range map[string]func(*testing.T, *rig.Node) filesystem{
		"the directory": func(t *testing.T, n *rig.Node) filesystem {
			n.DataDir = t.TempDir()
			return mountNew(t, n.DataDir)
		},
		"a parent, through a link": func(t *testing.T, n *rig.Node) filesystem {
			f, link := mountNew(t, t.TempDir()), filepath.Join(t.TempDir(), "link")
			need.NoError(t, os.Symlink(f.point, link))
			n.DataDir = filepath.Join(link, "etcd", "main")
			return f
		},
		"an external volume": func(t *testing.T, n *rig.Node) filesystem { return mountNew(t, onVolume(t, n)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := rig.NewCluster(t, 1)
			n := c.Nodes[0]
			f := place(t, n)
			c.Form(1)
			rig.Put(t, c.Client(), "/key", "kept")

			// It goes from under the running member, and is then missing at a start.
			f.unmount()
			f.awaitNamed(n)
			n.Stop()
			n.Start()
			f.awaitNamed(n)
			f.mount()
			c.Await(rig.Healthy())
			if rig.Read(t, c.Client(), "/key")["/key"] != "kept" {
				t.Error("the key is lost")
			}
		})
	}
}

func TestAMountThatIsGoneOnPurposeOrBlankIsABlankDisk(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1)
	n := c.Nodes[0]
	n.DataDir = t.TempDir()
	f := mountNew(t, n.DataDir)
	c.Form(1)
	blank := rig.That("the member is blank", func(s model.Status) bool {
		return len(s.Members) == 1 && s.Members[0].Answers && !s.Members[0].HasData
	})

	n.Stop()
	f.unmount()
	f = mountNew(t, f.point)
	n.Start()
	n.Await(blank)

	f.unmount()
	advice := regexp.MustCompile("`(.*)`").FindStringSubmatch(f.awaitNamed(n).Current.Reason)
	loopdev.Run(t, "sh", "-c", advice[1])
	n.Await(blank)
}

func TestAnUpgradedNodeLearnsItsMount(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1)
	n, current := c.Nodes[0], c.Binary
	n.DataDir, c.Binary = t.TempDir(), rig.Release(t)
	f := mountNew(t, n.DataDir)
	c.Form(1)
	n.Stop()
	c.Binary = current
	n.Start()
	c.Await(rig.Healthy())
	n.Stop()
	f.unmount()
	n.Start()
	f.awaitNamed(n)
}

func TestAStoreWhoseMountIsMissingIsNotAnEmptyOne(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1, "--backup-interval=1s")
	n, f := c.Nodes[0], mountNew(t, t.TempDir())
	c.Store = filepath.Join(f.point, "backups")
	first := c.Form(1).Generation
	c.Run("backup", "--wait")
	f.unmount()
	f.awaitNamed(n)

	// With the disk lost too, an empty store would let an empty cluster be founded.
	n.Stop()
	n.Wipe()
	n.Start()
	if s := f.awaitNamed(n); s.Generation != "" {
		t.Fatalf("generation %s was founded", s.Generation)
	}
	f.mount()
	n.Await(rig.That("it knows the old generation", func(s model.Status) bool { return s.Generation == first }))
}
