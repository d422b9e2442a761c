//go:build linux

package machines

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// Machine is a network and a mount namespace. Its directories have the same paths
// inside and outside, and outlast reboots; what it mounts shows only through Path.
type Machine struct {
	Name    string
	Address netip.Addr
	// Dir is for the test's own files, and holds all the rest.
	Dir string
	// HostsFile is what the machine sees as /etc/hosts. Write it in place.
	HostsFile, DeviceDir, MountRoot, StateDir string

	net      *Network
	holder   *rig.Process
	link     string
	programs []*rig.Process

	mu      sync.Mutex
	powered bool
	sockets map[*Disk]*socket
	plugged time.Time
	loops   []*os.File
}

// newMachine makes a machine, and powers it on. It runs nothing yet.
func (n *Network) newMachine(name string, address netip.Addr) *Machine {
	n.T.Helper()
	dir := n.T.TempDir()
	m := &Machine{
		Name: name, Address: address, Dir: dir, HostsFile: filepath.Join(dir, "hosts"), DeviceDir: filepath.Join(dir, "dev"),
		MountRoot: filepath.Join(dir, "mnt"), StateDir: filepath.Join(dir, "state"), net: n, sockets: map[*Disk]*socket{},
	}
	need.NoError(n.T, errors.Join(os.WriteFile(m.HostsFile, []byte("127.0.0.1\tlocalhost\n"), 0o644), os.Mkdir(m.DeviceDir, 0o755), os.Mkdir(m.MountRoot, 0o755)))
	n.T.Cleanup(func() { m.powerDisks(false) })
	m.PowerOn()
	return m
}

// On reports whether the machine has power.
func (m *Machine) On() bool { return m.holder.Running() }

// PowerOn gives the machine new namespaces, with its address and its disks, and
// nothing mounted.
func (m *Machine) PowerOn() {
	n := m.net
	n.T.Helper()
	if m.On() {
		return
	}
	m.holder = n.hold("--net", "--mount", "--propagation=private")
	m.dropForeignMounts()
	m.Run("mount", "--bind", m.HostsFile, "/etc/hosts")
	n.links++
	m.link = fmt.Sprintf("veth%d", n.links)
	n.script(n.hub, "ip -batch -",
		fmt.Sprintf("link add name %s type veth peer name eth0 address %s netns %d", m.link, mac(m.Address), m.holder.PID()),
		"link set "+m.link+" master br0 up")
	n.script(m.holder, "ip -batch -", "link set lo up", fmt.Sprintf("address add %s/24 dev eth0", m.Address),
		fmt.Sprintf("address add %s/64 dev eth0 nodad", sixOf(m.Address)), "link set eth0 up")
	m.powerDisks(true)
}

// dropForeignMounts lets go of other tests' disks, which a new mount namespace
// copies and would keep busy.
func (m *Machine) dropForeignMounts() {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/mounts", m.holder.PID()))
	need.NoError(m.net.T, err)
	for line := range strings.Lines(string(table)) {
		f := strings.Fields(line)
		if strings.HasPrefix(f[0], "/dev/loop") && strings.HasPrefix(f[1], os.TempDir()+"/") && !strings.HasPrefix(m.Dir, f[1]+"/") {
			_, _ = m.Try(context.Background(), rig.Env(), "umount", "--lazy", "--no-mtab", f[1]) // It may be gone already.
		}
	}
}

// PowerOff cuts the power. Peers hear nothing, not even a reset; every program is
// killed; what was not synced to a Disk is lost; and the mounts are gone.
func (m *Machine) PowerOff() {
	m.net.T.Helper()
	if !m.On() {
		return
	}
	m.net.script(m.net.hub, "ip -batch -", "link set "+m.link+" nomaster")
	// Stopped first, so that none sees another die.
	for _, p := range m.programs {
		p.Signal(syscall.SIGSTOP)
	}
	for _, p := range m.programs {
		p.Kill()
	}
	m.programs = nil
	m.powerDisks(false)
	m.holder.Kill()
}

// Command turns a command line into one that runs on the machine, as the same
// process.
func (m *Machine) Command(argv ...string) []string {
	return slices.Concat([]string{"nsenter", "--net", "--mount", "--target", strconv.Itoa(m.holder.PID()), "--"}, argv)
}

// Exec starts a program on the machine. The label names its log.
func (m *Machine) Exec(label string, env []string, argv ...string) *rig.Process {
	m.net.T.Helper()
	if !m.On() {
		m.net.T.Fatalf("%s is off", m.Name)
	}
	p := rig.Start(m.net.T, filepath.Join(m.net.logs, m.Name+"-"+label+".log"), env, m.Command(argv...)...)
	m.programs = append(m.programs, p)
	return p
}

// Try runs a command on the machine to its end, and returns its standard output.
func (m *Machine) Try(ctx context.Context, env []string, argv ...string) (string, error) {
	if !m.On() {
		return "", fmt.Errorf("%s is off", m.Name)
	}
	return rig.Command(ctx, env, m.Command(argv...)...)
}

// Run is Try for a command that must succeed.
func (m *Machine) Run(argv ...string) string {
	m.net.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	out, err := m.Try(ctx, rig.Env(), argv...)
	return rig.Succeeded(m.net.T, out, err)
}

// Path is how the test reaches what the running machine sees at a path.
func (m *Machine) Path(path string) string {
	return fmt.Sprintf("/proc/%d/root%s", m.holder.PID(), path)
}

// HostPort is one of the machine's ports, as an address to dial.
func (m *Machine) HostPort(port int) string {
	return netip.AddrPortFrom(m.Address, uint16(port)).String()
}
