//go:build linux

package machines

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// Gateway is the test's own address on every Network.
const Gateway = "10.77.0.1"

// Network is a bridge in a namespace of its own. Its methods, and those of what it
// makes, are for the test's goroutine unless they say otherwise.
type Network struct {
	T testing.TB
	// HTTP makes requests from the Gateway.
	HTTP *http.Client

	logs      string
	hub       *rig.Process
	namespace *os.File
	hosts     byte
	links     int
	disks     []*Disk
}

// newNetwork makes a network with no machines.
func newNetwork(t testing.TB) *Network {
	t.Helper()
	need.Root(t)
	for _, program := range []string{"ip", "unshare", "nsenter", "mount", "mkfs.ext4"} {
		need.Program(t, program)
	}
	if _, err := os.Stat(loopControl); err != nil {
		need.Missing(t, "loop devices")
	}
	if _, err := rig.Command(context.Background(), rig.Env(), "unshare", "--net", "--mount", "true"); err != nil {
		need.Missing(t, "network and mount namespaces")
	}
	n := &Network{T: t, logs: rig.Logs(t), hosts: 10}
	n.hub = n.hold("--net")
	var err error
	n.namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/net", n.hub.PID()))
	need.NoError(n.T, err)
	t.Cleanup(func() {
		_ = n.namespace.Close()
		for _, d := range n.disks {
			_ = d.file.Close()
		}
	})
	n.HTTP = &http.Client{Transport: &http.Transport{DialContext: n.DialContext, DisableKeepAlives: true}}
	n.script(n.hub, "ip -batch -", "link set lo up", "link add name br0 address "+mac(netip.MustParseAddr(Gateway))+" type bridge",
		"address add "+Gateway+"/24 dev br0", fmt.Sprintf("address add %s/64 dev br0 nodad", sixOf(netip.MustParseAddr(Gateway))), "link set br0 up")
	return n
}

// hold starts a process that only keeps new namespaces alive.
func (n *Network) hold(namespaces ...string) *rig.Process {
	n.T.Helper()
	argv := append(append([]string{"unshare"}, namespaces...), "sleep", "infinity")
	p := rig.Start(n.T, filepath.Join(n.logs, "namespaces.txt"), rig.Env(), argv...)
	need.Eventually(n.T, rig.Patience, "new namespaces", func(context.Context) error {
		if !p.Running() {
			n.T.Fatalf("unshare failed: %s", p.Log())
		}
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.PID())); string(name) != "sleep\n" {
			return fmt.Errorf("the holder is still %q", name)
		}
		return nil
	})
	return p
}

// script feeds lines to a command in a holder's network namespace.
func (n *Network) script(holder *rig.Process, command string, lines ...string) {
	n.T.Helper()
	if !holder.Running() {
		n.T.Fatal("the namespace is gone")
	}
	argv := append([]string{"--net", "--target", strconv.Itoa(holder.PID())}, strings.Fields(command)...)
	need.NoError(n.T, feed(strings.Join(lines, "\n")+"\n", "nsenter", argv...))
}

// mac follows the address, so that no neighbour cache is stale after a reboot.
func mac(address netip.Addr) string {
	return net.HardwareAddr(append([]byte{2, 0}, address.AsSlice()...)).String()
}

// sixOf is the IPv6 address of the machine that has an IPv4 address.
func sixOf(address netip.Addr) netip.Addr {
	return netip.AddrFrom16([16]byte{0: 0xfd, 1: 0x77, 15: address.As4()[3]})
}

// NewAddress returns an address that was never used.
func (n *Network) NewAddress() netip.Addr {
	n.hosts++
	b := netip.MustParseAddr(Gateway).As4()
	b[3] = n.hosts
	return netip.AddrFrom4(b)
}

// enter runs f in the bridge's namespace. A socket stays where it was made.
func (n *Network) enter(f func() error) error {
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err == nil {
		defer home.Close()
		err = setns(n.namespace)
	}
	if err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("entering the test's network: %w", err)
	}
	err = f()
	if back := setns(home); back != nil {
		panic(fmt.Sprintf("a thread cannot leave the test's network: %v", back))
	}
	runtime.UnlockOSThread()
	return err
}

func setns(namespace *os.File) error {
	raw, err := namespace.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) }); closed != nil {
		return closed
	}
	return err
}

// Listen listens on a port of the Gateway, or on a free one for 0.
func (n *Network) Listen(port int) (l net.Listener) {
	n.T.Helper()
	need.NoError(n.T, n.enter(func() (err error) {
		l, err = net.Listen("tcp4", net.JoinHostPort(Gateway, strconv.Itoa(port)))
		return err
	}))
	n.T.Cleanup(func() { _ = l.Close() })
	return l
}

// Serve serves HTTP on the Gateway, and returns the base URL.
func (n *Network) Serve(handler http.Handler) string {
	n.T.Helper()
	l, server := n.Listen(0), &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(l) }()
	n.T.Cleanup(func() { _ = server.Close() })
	return "http://" + l.Addr().String()
}

// DialContext connects from the Gateway, for any goroutine. It takes no host
// names: other threads would look them up, outside the namespace.
func (n *Network) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, err
	}
	err = n.enter(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
