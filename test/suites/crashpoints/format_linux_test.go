package crashpoints

import (
	"context"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func TestMain(m *testing.M) { os.Exit(loopdev.InOwnMounts(m.Run)) }

// A death before the mark is removed leaves its removal to the next start. So the
// point after an unbroken format takes a second disk, which inherits the journal.
func TestEveryCrashPointOfFormatting(t *testing.T) {
	t.Parallel()
	need.Program(t, "mkfs.ext4")
	var points []string
	for range 2 {
		points = walkFormat(t, points)
	}
	for _, write := range []string{"format<", "unmark<format", "unmark<readyOffline"} {
		for _, when := range []string{"before ", "after "} {
			if !slices.ContainsFunc(points, func(p string) bool {
				return strings.HasPrefix(p, when) && strings.Contains(p, " in writeLastBlock<"+write)
			}) {
				t.Errorf("no crash point was met %s%s among:\n%s", when, write, strings.Join(points, "\n"))
			}
		}
	}
}

// walkFormat claims a blank disk, dying at every point but those passed already,
// and then has a member use it. It returns all the points so far.
func walkFormat(t *testing.T, passed []string) []string {
	w := newWalk(t)
	n, client := w.Nodes[0], w.Client()
	disk := w.giveDisk(n)
	need.NoError(t, os.WriteFile(w.journal(n), []byte(strings.Join(passed, "\n")+"\n"), 0o600))
	w.running = append(w.running, n)
	w.start(n, "new")
	w.until("the claim", func(context.Context) error {
		_, err := os.Stat(filepath.Join(n.DataDir, "volume-identity.json"))
		return err
	})
	n.Kill()
	points := w.points(n)
	t.Logf("%d deaths on %s", w.deaths, disk.Path)

	// A mark that stayed would let later damage pass for a format that was cut off.
	need.NoError(t, unix.Unmount(n.DataDir, 0))
	if strings.Contains(loopdev.Run(t, "tail", "-c", "4096", disk.Path), "etcd-manager: formatting") {
		t.Error("the disk is in use, and still has the formatting mark")
	}
	loopdev.Run(t, "e2fsck", "-f", "-n", disk.Path)

	w.start(n, "")
	w.await(n, rig.Voters(1), rig.Healthy())
	w.put(client, "/kept", "/kept")
	n.Kill()
	// etcd dies a moment after its daemon.
	need.Eventually(t, rig.Patience, "the unmount", func(context.Context) error { return unix.Unmount(n.DataDir, 0) })
	w.start(n, "")
	w.holds(client, "/", []string{"/kept"})
	n.Stop()
	return points
}

// giveDisk puts a node on a simulated Scaleway, whose one volume is a loop device.
func (w *walk) giveDisk(n *rig.Node) *loopdev.Device {
	disk, links, mounts := loopdev.New(w.t, 512<<20), w.t.TempDir(), loopdev.MountRoot(w.t)
	sim := scalewaysim.New(1)
	api := httptest.NewServer(sim)
	w.t.Cleanup(func() { sim.Close(); api.Close() })
	server := sim.AddMachine(fakecloud.Machine{Name: string(n.Name), Private: n.Address})
	volume := sim.AddVolume(fakecloud.Volume{Name: "main", Tags: []string{"etcd=main"}})
	sim.Attach(server, volume)
	need.NoError(w.t, fakecloud.Link(scalewaysim.DevicePath(links, volume), disk.Path))
	n.DataDir, n.Env = filepath.Join(mounts, "scw-"+volume), scalewaysim.Env(api.URL)
	n.Args = []string{"--volume-provider=scaleway", "--metadata-url=" + fakecloud.MetadataURL(api.URL, server), "--device-dir=" + links, "--mount-root=" + mounts}
	return disk
}
