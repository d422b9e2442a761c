package model

import "fmt"

// MaxMembers is the largest cluster that a spec may ask for.
const MaxMembers = 9

// Spec is the wanted shape of a cluster. The zero value means "not known".
type Spec struct {
	MemberCount int     `json:"memberCount"`
	EtcdVersion Version `json:"etcdVersion,omitzero"` // Zero means the built-in etcd.
}

// Validate refuses a spec that no cluster can follow.
func (s Spec) Validate() error {
	if s.MemberCount < 1 || s.MemberCount > MaxMembers {
		return fmt.Errorf("member count %d is out of range: choose 1 to %d, usually 3 or 5", s.MemberCount, MaxMembers)
	}
	if s.EtcdVersion.IsZero() {
		return nil
	}
	return s.EtcdVersion.Supported()
}

// Warning says what is unwise about a valid spec, or nothing.
func (s Spec) Warning() string {
	if s.MemberCount == 0 || s.MemberCount%2 == 1 {
		return ""
	}
	return fmt.Sprintf("%d members survive no more failures than %d do: prefer an odd count", s.MemberCount, s.MemberCount-1)
}

// Quorum is the majority of n.
func Quorum(n int) int { return n/2 + 1 }
