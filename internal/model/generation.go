package model

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

// Origin says where a generation's first data came from.
type Origin string

// The origins of a generation.
const (
	FromNothing  Origin = "nothing"
	FromBackup   Origin = "backup"
	FromSurvivor Origin = "survivor"
	FromUpstream Origin = "upstream" // Founded by kOps' etcd-manager or by kubeadm, and adopted.
)

// DiskID names one life of a member's data. It changes whenever that data is
// wiped or given up, so a member can never take its old place by mistake.
type DiskID string

// Founder is one of a generation's first voters.
type Founder struct {
	Name     Name       `json:"name"`
	Disk     DiskID     `json:"disk"`
	Address  netip.Addr `json:"address,omitzero"`
	PeerURLs []string   `json:"peerURLs"`
}

// Snapshot describes a plain etcd snapshot file from which a generation starts.
type Snapshot struct {
	SHA256   string `json:"sha256"` // Of the whole file, in hexadecimal.
	Size     int64  `json:"size"`
	Revision int64  `json:"revision"`
	// HighestRevision is the highest that its source knows any client to have seen.
	HighestRevision int64 `json:"highestRevision"`
	// Time is the moment whose state it holds.
	Time time.Time `json:"time"`
	// EtcdVersion was proved to open it.
	EtcdVersion Version `json:"etcdVersion"`
}

// Generation is one life of the etcd cluster: first a proposal, then a record.
type Generation struct {
	Token     Token     `json:"token"`
	Ancestors []Token   `json:"ancestors,omitempty"` // Oldest first.
	Created   time.Time `json:"created,omitzero"`
	Founders  []Founder `json:"founders,omitempty"`
	Origin    Origin    `json:"origin"`
	// Source is the backup's or the survivor's name.
	Source      string    `json:"source,omitempty"`
	Snapshot    *Snapshot `json:"snapshot,omitempty"`
	StartAbove  int64     `json:"startAbove,omitempty"`
	EtcdVersion Version   `json:"etcdVersion,omitzero"`
	Command     CommandID `json:"command,omitempty"`
	// PriorRevision is the highest known of the ancestors of a generation that
	// starts empty, so that a later restore can still start above it.
	PriorRevision int64 `json:"priorRevision,omitempty"`
}

// Number is the generation's place in its lineage, from 1.
func (g *Generation) Number() int { return len(g.Ancestors) + 1 }

// Lineage lists the ancestors and then g itself. It is empty for nil.
func (g *Generation) Lineage() []Token {
	if g == nil {
		return nil
	}
	return append(slices.Clone(g.Ancestors), g.Token)
}

// Awaits reports whether the disk is a founder's. Such a member looks blank until
// it hears the outcome, and may then still start. It is false for nil.
func (g *Generation) Awaits(disk DiskID) bool {
	return g != nil && slices.ContainsFunc(g.Founders, func(f Founder) bool { return f.Disk == disk })
}

// Related reports whether one of the two is, or descends from, the other.
// Nil, the time before any generation, is related to all.
func (g *Generation) Related(o *Generation) bool {
	return g == nil || o == nil || slices.Contains(g.Lineage(), o.Token) || slices.Contains(o.Lineage(), g.Token)
}

// Outcome is the result of one agreement: a new generation, or the old one
// carried on. It also names the next agreement, which starts from it.
type Outcome struct {
	Generation *Generation `json:"generation,omitempty"`
	// Round counts how often this generation was carried on.
	Round int `json:"round,omitempty"`
}

// Token is the generation's token, or empty before the first.
func (o Outcome) Token() Token {
	if o.Generation == nil {
		return ""
	}
	return o.Generation.Token
}

// Same reports whether both are the same outcome.
func (o Outcome) Same(p Outcome) bool { return o.Token() == p.Token() && o.Round == p.Round }

// After reports whether o was decided later than p, in the same lineage.
func (o Outcome) After(p Outcome) bool {
	switch {
	case o.Token() == p.Token():
		return o.Round > p.Round
	case o.Generation == nil:
		return false
	}
	return p.Generation == nil || slices.Contains(o.Generation.Ancestors, p.Token())
}

// LogPosition is the last entry of a member's write-ahead log.
type LogPosition struct {
	Term  uint64 `json:"term"`
	Index uint64 `json:"index"`
}

// Compare orders logs as Raft does.
func (p LogPosition) Compare(o LogPosition) int {
	return cmp.Or(cmp.Compare(p.Term, o.Term), cmp.Compare(p.Index, o.Index))
}
