//go:build linux

// Package vm runs Debian guests under qemu's software emulation, on a bridge with no
// route out. They have a real kernel, udev, systemd and kubelet, and can lose power.
package vm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"

	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// Guest is one machine, on a network of its own.
type Guest struct {
	*machines.Network
	Address netip.Addr

	kernel, sockets, log string
	qemu                 *rig.Process
	// powered ends with the power, and with it every call to the agent.
	powered  context.Context
	cut      context.CancelFunc
	serving  sync.WaitGroup
	accounts uint64

	mu      sync.Mutex
	monitor *monitor // Nil while the power is off.
	drives  []drive
	names   int
}

type drive struct {
	disk   *Disk
	device Device
}

// New makes a guest, and leaves it off. The test is skipped unless `make vm-test` runs it.
func New(t testing.TB) *Guest {
	t.Helper()
	if os.Getenv("VM_TEST") == "" {
		t.Skip("boots an emulated machine: run `make vm-test`")
	}
	if runtime.GOARCH != "amd64" {
		need.Missing(t, "an amd64 machine")
	}
	need.Program(t, "qemu-system-x86_64")
	g := &Guest{Network: machines.NewBridge(t), log: filepath.Join(rig.Logs(t), "console.log")}
	g.Address = g.NewAddress()
	g.AddTap("tap0")

	dir := image(t)
	base, err := os.Open(filepath.Join(dir, "disk"))
	need.NoError(t, err)
	info, err := base.Stat()
	need.NoError(t, err)
	root := NewDisk(info.Size())
	g.kernel, root.base = filepath.Join(dir, "kernel"), base
	// The kernel has NVMe and ext4 built in, so it needs no initrd.
	g.drives = []drive{{root, nvme("root")}}
	g.sockets, err = os.MkdirTemp("", "vm") // A test's own directory is too long for a socket.
	need.NoError(t, err)
	t.Cleanup(func() {
		g.PowerOff()
		need.NoError(t, errors.Join(base.Close(), os.RemoveAll(g.sockets)))
	})
	return g
}

// PowerOn starts the machine with the disks that it has, and does not wait for the boot.
func (g *Guest) PowerOn() {
	g.T.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	socket := g.newSocket()
	g.powered, g.cut = context.WithCancel(context.Background())
	g.qemu = rig.Start(g.T, g.log, rig.Env(), g.OnBridge("qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64,+rdrand", "-smp", "1", "-m", "2048",
		// The guest's clock counts instructions, so a busy host slows it down and trips none of its time limits.
		"-icount", "shift=1",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot", "-S", "-qmp", "unix:"+socket+",server=on,wait=off",
		"-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-scsi-pci",
		"-kernel", g.kernel, "-append", "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 net.ifnames=0 mitigations=off cryptomgr.notests "+
			"no_timer_check tsc=reliable nosoftlockup apparmor=0 selinux=0 audit=0 systemd.unit=multi-user.target systemd.show_status=no systemd.setenv=ADDRESS="+g.Address.String())...)
	g.Await("qemu's monitor", func(context.Context) error {
		conn, err := net.Dial("unix", socket)
		if err == nil {
			g.monitor, err = newMonitor(conn)
		}
		return err
	})
	for _, d := range g.drives {
		need.NoError(g.T, g.connect(d))
	}
	need.NoError(g.T, g.monitor.execute("cont", struct{}{}))
}

// Boot is PowerOn, and waits until commands can be run.
func (g *Guest) Boot() {
	g.T.Helper()
	g.PowerOn()
	g.Await("the guest to boot", func(ctx context.Context) error {
		_, err := g.Try(ctx, "")
		return err
	})
}

// PowerOff cuts the power. The guest's memory and the disks' caches are lost.
func (g *Guest) PowerOff() { g.PowerOffKeeping(func() bool { return false }) }

// PowerOffKeeping is PowerOff, but written is asked of each block in a disk's cache
// whether it had reached the medium. It returns how many had not.
func (g *Guest) PowerOffKeeping(written func() bool) (lost int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.qemu == nil {
		return 0
	}
	g.qemu.Kill()
	g.cut()
	g.serving.Wait()
	if g.monitor != nil {
		_ = g.monitor.conn.Close()
		g.monitor = nil
	}
	for _, d := range g.drives {
		lost += d.disk.losePower(written)
	}
	return lost
}

// CutAt kills the running machine at the first request to a disk for which now is true,
// and before that is carried out. The channel is closed then, and PowerOff must follow.
func (g *Guest) CutAt(d *Disk, now func(Request) bool) <-chan struct{} {
	qemu, cut := g.qemu, g.cut
	d.Intercept(func(r Request) bool {
		if !now(r) {
			return false
		}
		qemu.Signal(syscall.SIGKILL)
		cut()
		return true
	})
	return g.powered.Done()
}

// Plug connects a disk, which stays through reboots. Any goroutine may call this.
func (g *Guest) Plug(d *Disk, as Device) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.drives = append(g.drives, drive{d, as})
	if g.monitor == nil {
		return
	}
	if err := g.connect(drive{d, as}); err != nil && g.powered.Err() == nil {
		g.T.Errorf("plugging in %v: %v", as, err)
	}
}

// Unplug takes a disk out of a machine that is off.
func (g *Guest) Unplug(d *Disk) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.drives = slices.DeleteFunc(g.drives, func(other drive) bool { return other.disk == d })
}

func (g *Guest) connect(d drive) error {
	socket := g.newSocket()
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	g.serving.Go(func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_ = d.disk.serve(conn) // It always ends with qemu's death. Any other failure shows in the guest.
		}
	})
	node := filepath.Base(socket)
	if err := g.monitor.execute("blockdev-add", map[string]any{"driver": "nbd", "node-name": node, "server": map[string]string{"type": "unix", "path": socket}}); err != nil {
		return err
	}
	device := maps.Clone(d.device)
	device["drive"] = node
	return g.monitor.execute("device_add", device)
}

func (g *Guest) newSocket() string {
	g.names++
	return filepath.Join(g.sockets, fmt.Sprint("s", g.names))
}

// Console is what the guest has logged, in all its boots.
func (g *Guest) Console() string { return g.qemu.Log() }
