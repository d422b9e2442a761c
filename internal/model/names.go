// Package model holds the types that several packages share, and the transitions of a
// member's state. It does no I/O, reads no clock and imports nothing of ours.
package model

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Name is a member's name. It follows the volume, never the machine.
type Name string

const maxNameLength = 128

// Validate refuses a name that is unsafe in a path, a URL, a hosts file or
// etcd's --initial-cluster.
func (n Name) Validate() error {
	if !isPlain(string(n)) || n[0] == '-' {
		return fmt.Errorf("member name %.140q must be 1 to %d letters, digits, '-', '_' or '.', and not start with '-' or '.'", n, maxNameLength)
	}
	return nil
}

// Token is etcd's cluster token. It names one generation.
type Token string

// Validate refuses a token that is unsafe as a path element.
func (t Token) Validate() error {
	if !isPlain(string(t)) {
		return fmt.Errorf("cluster token %.140q must be 1 to %d letters, digits, '-', '_' or '.', and not start with '.'", t, maxNameLength)
	}
	return nil
}

func isPlain(s string) bool {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return s != "" && len(s) <= maxNameLength && s[0] != '.' && strings.Trim(s, plain) == ""
}

// JoinNames lists names for a person to read.
func JoinNames(names []Name) string {
	parts := make([]string, len(names))
	for i, n := range names {
		parts[i] = string(n)
	}
	return strings.Join(parts, ", ")
}

// MemberID is etcd's own ID of a member. JSON carries it as a string, since
// many readers lose the low bits of a 64-bit number.
type MemberID uint64

func (id MemberID) String() string { return fmt.Sprintf("%x", uint64(id)) }

// MarshalText writes the ID in hexadecimal, as etcdctl prints it.
func (id MemberID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads what MarshalText writes.
func (id *MemberID) UnmarshalText(text []byte) error {
	if _, err := fmt.Sscanf(string(text), "%x", (*uint64)(id)); err != nil {
		return fmt.Errorf("member ID %.20q: %w", text, err)
	}
	return nil
}

// Peer is where a member's manager listens.
type Peer struct {
	Name     Name           `json:"name,omitempty"` // Empty for a seed that has not answered yet.
	Endpoint netip.AddrPort `json:"endpoint"`
}

// Union returns the names in any of the lists, sorted and once each.
func Union(lists ...[]Name) []Name {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}

// URLs are one member's addresses, as etcd and its certificates need them.
type URLs struct {
	Peer, Client             []string
	ListenPeer, ListenClient []string
	Metrics                  []string
	// Quarantine is only recorded, for kOps' etcd-manager. Nothing listens there.
	Quarantine []string
	// Local is the client URL by which this node's manager reaches its etcd.
	Local                  string
	PeerHosts, ClientHosts []string
}
