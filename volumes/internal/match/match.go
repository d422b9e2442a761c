// Package match holds the tests of tags and addresses that providers share.
package match

import (
	"fmt"
	"net/netip"
	"slices"
)

// Tags reports whether have holds every wanted tag, each as a whole.
func Tags(have, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(tag string) bool { return !slices.Contains(have, tag) })
}

// Address reports whether a is valid and, if any networks are given, in one of them.
func Address(a netip.Addr, networks []netip.Prefix) bool {
	return a.IsValid() && (len(networks) == 0 || slices.ContainsFunc(networks, func(n netip.Prefix) bool { return n.Contains(a) }))
}

// Within names the networks, if there are any, for the middle of a sentence.
func Within(networks []netip.Prefix) string {
	if len(networks) == 0 {
		return ""
	}
	return fmt.Sprintf(" within %v", networks)
}
