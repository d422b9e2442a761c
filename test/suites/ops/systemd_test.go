package ops

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const unitFile = "deploy/systemd/etcd-manager.service"

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	unit := read(t, checkout(unitFile))
	if found := regexp.MustCompile(`(?m)^(Protect\w+|Private\w+|\w+Paths|Device\w+|DynamicUser|MountFlags)=`).FindString(unit); found != "" {
		t.Errorf("%s hides disks from the daemon, or its mounts from the host", found)
	}
	// systemd-analyze wants the program to exist.
	file := write(t, filepath.Join(t.TempDir(), "etcd-manager.service"), strings.Replace(unit, "/usr/bin/etcd-manager", rig.Binary(t), 1))
	if out, err := exec.Command(need.Program(t, "systemd-analyze"), "verify", file).CombinedOutput(); err != nil || strings.Contains(string(out), "etcd-manager.service") {
		t.Errorf("systemd-analyze verify: %v\n%s", err, out)
	}
}

func TestSystemdIsToldOfReadinessHealthAndLife(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1, "--member-count=1")
	n := c.Nodes[0]
	socket, err := net.ListenPacket("unixgram", filepath.Join(t.TempDir(), "notify"))
	need.NoError(t, err)
	defer socket.Close()
	expect := func(prefix string) {
		t.Helper()
		need.NoError(t, socket.SetReadDeadline(time.Now().Add(rig.Patience)))
		for buffer := make([]byte, 4096); ; {
			size, _, err := socket.ReadFrom(buffer)
			if err != nil {
				t.Fatalf("waiting for %s: %v", prefix, err)
			}
			if strings.HasPrefix(string(buffer[:size]), prefix) {
				return
			}
		}
	}
	n.Env = []string{"NOTIFY_SOCKET=" + socket.LocalAddr().String(), "WATCHDOG_USEC=1500000"}
	n.Start()
	for _, message := range []string{"READY=1", "STATUS=etcd is healthy (1 of 1 voters", "WATCHDOG=1", "WATCHDOG=1"} {
		expect(message)
	}
	if env := read(t, fmt.Sprintf("/proc/%d/environ", n.EtcdPID())); strings.Contains(env, "NOTIFY_SOCKET") || strings.Contains(env, "WATCHDOG") {
		t.Errorf("etcd could speak to systemd: %q", env)
	}
	n.Signal(syscall.SIGTERM)
	expect("STOPPING=1")
	if code := n.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestTheUnitsCapabilitiesFormatMountAndWriteHosts(t *testing.T) {
	t.Parallel()
	disk, mounts, c := loopdev.New(t, 1<<30), loopdev.MountRoot(t), rig.NewCluster(t, 0)
	n := newCloudNode(t, c, c.Address(11), "etcd")
	n.sim.OnAttach(func(_, volume string) {
		if err := fakecloud.Link(scalewaysim.DevicePath(n.devices, volume), disk.Path); err != nil {
			t.Error(err)
		}
	})
	capabilities := regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.*)$`).FindStringSubmatch(read(t, checkout(unitFile)))[1]
	bound := "--bounding-set=-all," + strings.ToLower(strings.NewReplacer("CAP_", "+", " ", ",").Replace(capabilities))
	hosts := write(t, filepath.Join(t.TempDir(), "hosts"), "127.0.0.1 localhost\n")
	daemon := rig.Start(t, filepath.Join(rig.Logs(t), "daemon.log"), n.env, slices.Concat(
		[]string{need.Program(t, "setpriv"), "--no-new-privs", "--inh-caps=-all", bound}, n.argv,
		[]string{"--backup-verify-interval=3s", "--mount-root=" + mounts, "--hosts-file=" + hosts, "--dns-suffix=.internal.test", "--client-urls=https://__name__:4001"})...)
	s := rig.Await(t, func(ctx context.Context) (model.Status, error) { return rig.StatusOf(ctx, n.stateDir, "etcd") }, rig.Healthy(),
		rig.That("a restore drill has passed", func(s model.Status) bool { return !s.Backup.Verified.IsZero() }))
	daemon.Stop()
	if !strings.Contains(read(t, hosts), string(s.ReportedBy)+".internal.test") {
		t.Errorf("the hosts file is:\n%s", read(t, hosts))
	}
	if _, err := os.Stat(filepath.Join(mounts, "scw-"+s.Members[0].Volume, "lost+found")); err != nil {
		t.Errorf("the volume did not stay mounted: %v", err)
	}
}
