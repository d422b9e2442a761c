//go:build linux

package machines

import "testing"

// Bare makes a network of machines that run nothing, and belong to no Fleet.
func Bare(t testing.TB) (n *Network, add func(name string) *Machine) {
	t.Helper()
	n = newNetwork(t)
	return n, func(name string) *Machine { return n.newMachine(name, n.NewAddress()) }
}
