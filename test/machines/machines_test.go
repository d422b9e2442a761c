//go:build linux

package machines

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func TestPowerLossKeepsOnlyWhatWasSynced(t *testing.T) {
	t.Parallel()
	n := newNetwork(t)
	m, disk := n.newMachine("a", n.NewAddress()), n.NewDisk(64<<20)
	link := filepath.Join(m.DeviceDir, "disk")
	m.Plug(disk, link)
	if !disk.Untouched() {
		t.Error("a new disk counts as written")
	}
	m.Run("mkfs.ext4", "-q", link)
	m.Run("mount", link, m.MountRoot)
	m.Run("sh", "-c", `cd "$0" && echo kept >synced && sync synced . && echo lost >unsynced`, m.MountRoot)
	if outside, _ := os.ReadDir(m.MountRoot); len(outside) > 0 || disk.Untouched() {
		t.Errorf("the mount shows outside the machine (%v), or the disk counts as blank", outside)
	}
	program := m.Exec("sleep", rig.Env(), "sleep", "infinity")
	m.PowerOff()
	if program.Running() {
		t.Error("a program outlived the power")
	}
	m.unplug(disk)
	m.Plug(disk.Clone(), link)
	m.PowerOn()
	m.Run("mount", link, m.MountRoot)
	synced, _ := os.ReadFile(m.Path(m.MountRoot + "/synced"))
	unsynced, _ := os.ReadFile(m.Path(m.MountRoot + "/unsynced"))
	if string(synced) != "kept\n" || len(unsynced) > 0 {
		t.Errorf("the disk has %q and %q", synced, unsynced)
	}
}

// listenVariable makes this test binary a server, for TestBlocksAndPartitionsDropOnlyWhatTheyName.
const listenVariable = "MACHINES_TEST_LISTEN"

func TestMain(m *testing.M) {
	if address := os.Getenv(listenVariable); address != "" {
		panic(http.ListenAndServe(address, http.NotFoundHandler()))
	}
	os.Exit(m.Run())
}

func TestBlocksAndPartitionsDropOnlyWhatTheyName(t *testing.T) {
	t.Parallel()
	need.Program(t, "bash")
	n := newNetwork(t)
	a, b := n.newMachine("a", n.NewAddress()), n.newMachine("b", n.NewAddress())
	self, err := os.Executable()
	need.NoError(n.T, err)
	for _, m := range []*Machine{a, b} {
		for _, port := range []int{80, 81} {
			m.Exec("server", rig.Env(listenVariable+"="+m.HostPort(port)), self)
		}
	}
	connect := func(from *Machine, to string) error {
		_, err := from.Try(context.Background(), rig.Env(), "timeout", "0.5", "bash", "-c", `: <"/dev/tcp/$0"`, strings.Replace(to, ":", "/", 1))
		return err
	}
	open := func(from *Machine, to string) {
		t.Helper()
		rig.Try(t, fmt.Sprintf("%s to reach %s", from.Name, to), func(context.Context) error { return connect(from, to) })
	}
	shut := func(from *Machine, to string) {
		t.Helper()
		if connect(from, to) == nil {
			t.Errorf("%s reaches %s", from.Name, to)
		}
	}
	open(a, b.HostPort(80))
	n.Block(a, b, 80)
	open(a, b.HostPort(81))
	open(b, a.HostPort(80))
	shut(a, b.HostPort(80))
	n.partition([]*Machine{a}, []*Machine{b})
	shut(b, a.HostPort(80))
	open(a, n.Listen(0).Addr().String())
	conn, err := n.DialContext(t.Context(), "tcp", b.HostPort(80))
	need.NoError(n.T, err)
	need.NoError(n.T, conn.Close())
	n.Heal()
	open(a, b.HostPort(80))
}
