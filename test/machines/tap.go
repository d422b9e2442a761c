//go:build linux

package machines

import (
	"slices"
	"strconv"
	"testing"
)

// NewBridge makes a network for machines that are not namespaces.
func NewBridge(t testing.TB) *Network {
	t.Helper()
	return newNetwork(t)
}

// AddTap adds a port to the bridge, for an emulator that runs OnBridge.
func (n *Network) AddTap(name string) {
	n.T.Helper()
	n.script(n.hub, "ip -batch -", "tuntap add dev "+name+" mode tap", "link set "+name+" master br0 up")
}

// OnBridge turns a command line into one that runs in the bridge's namespace, as the
// same process.
func (n *Network) OnBridge(argv ...string) []string {
	return slices.Concat([]string{"nsenter", "--net", "--target", strconv.Itoa(n.hub.PID()), "--"}, argv)
}
