//go:build linux

package machines

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	"etcd-manager/test/need"
)

// The rules are the bridge's, so they outlast reboots, and never touch traffic to
// or from the Gateway: the simulator and the test's clients.
const (
	cutTable = "add table bridge cuts"
	cutChain = "add chain bridge cuts forward { type filter hook forward priority 0; }"
)

// Block drops every packet from one machine to another. With ports, it drops only
// what goes to those TCP ports, so that calls in the other direction still work.
func (n *Network) Block(from, to *Machine, ports ...int) {
	n.T.Helper()
	n.nft(dropRule(from, to, ports))
}

// partition blocks both directions between two sides, on all ports or those given.
func (n *Network) partition(side, other []*Machine, ports ...int) {
	n.T.Helper()
	var rules []string
	for _, a := range side {
		for _, b := range other {
			if a != b {
				rules = append(rules, dropRule(a, b, ports), dropRule(b, a, ports))
			}
		}
	}
	n.nft(rules...)
}

// Heal ends every Block and partition.
func (n *Network) Heal() {
	n.T.Helper()
	n.nft("flush chain bridge cuts forward")
}

func dropRule(from, to *Machine, ports []int) string {
	rule := fmt.Sprintf("add rule bridge cuts forward ip saddr %s ip daddr %s", from.Address, to.Address)
	if len(ports) > 0 {
		var list []string
		for _, port := range ports {
			list = append(list, strconv.Itoa(port))
		}
		rule += " tcp dport { " + strings.Join(list, ", ") + " }"
	}
	return rule + " drop"
}

func (n *Network) nft(rules ...string) {
	n.T.Helper()
	need.Program(n.T, "nft")
	n.script(n.hub, "nft -f -", append([]string{cutTable, cutChain}, rules...)...)
}

func feed(input, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s\n%s", cmd, err, out, input)
	}
	return nil
}
