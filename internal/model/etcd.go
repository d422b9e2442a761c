package model

// EtcdMember is one entry of etcd's member list.
type EtcdMember struct {
	ID         MemberID `json:"id"`
	Name       Name     `json:"name,omitempty"` // Empty until it has started once.
	PeerURLs   []string `json:"peerURLs"`
	ClientURLs []string `json:"clientURLs,omitempty"`
	Learner    bool     `json:"learner,omitempty"`
}

// AlarmKind is one of etcd's alarms.
type AlarmKind string

// etcd's alarms.
const (
	AlarmNoSpace AlarmKind = "NOSPACE"
	AlarmCorrupt AlarmKind = "CORRUPT"
)

// KVHash is etcd's hash of a member's keyspace.
type KVHash struct {
	Revision  int64  `json:"revision"`
	Compacted int64  `json:"compacted"`
	Hash      uint32 `json:"hash"`
}

// EtcdStatus is what a member's etcd says of itself.
type EtcdStatus struct {
	ID        MemberID `json:"id"`
	ClusterID MemberID `json:"clusterID"`
	Leader    MemberID `json:"leader,omitzero"`
	Learner   bool     `json:"learner,omitempty"`
	Term      uint64   `json:"term"`
	Committed uint64   `json:"committed"`
	Applied   uint64   `json:"applied"`
	Revision  int64    `json:"revision"`

	// Quorum is true if a linearizable read of the member list succeeded.
	// Members is that list, read after Applied was; it is empty otherwise.
	Quorum  bool         `json:"quorum"`
	Members []EtcdMember `json:"members,omitempty"`
	// QuorumError is why that read failed, if it was tried.
	QuorumError string `json:"quorumError,omitempty"`

	Version Version `json:"version"`
	// StorageVersion is zero on 3.5. DowngradeTo is zero unless one is enabled; 3.5
	// takes another call to tell, which is made only while there is a learner.
	StorageVersion Version `json:"storageVersion,omitzero"`
	DowngradeTo    Version `json:"downgradeTo,omitzero"`

	DBSize  int64       `json:"dbSize"`
	DBInUse int64       `json:"dbInUse"`
	Alarms  []AlarmKind `json:"alarms,omitempty"`
}

// IsLeader reports whether this member leads a quorum. It is false for nil.
func (s *EtcdStatus) IsLeader() bool { return s != nil && s.Quorum && s.Leader == s.ID }

// Fault says why a member's data can no longer serve.
type Fault string

// The faults that make a disk unusable.
const (
	FaultCorrupt    Fault = "corrupt"
	FaultRemoved    Fault = "removed"
	FaultRolledBack Fault = "rolled back"
	FaultCloned     Fault = "cloned"   // The volume is a copy of another member's.
	FaultReplaced   Fault = "replaced" // An operator asked for it.
)

// VoterNames lists the voters of the member list, sorted.
func (s *EtcdStatus) VoterNames() []Name {
	var names []Name
	for _, m := range s.Members {
		if !m.Learner {
			names = append(names, m.Label())
		}
	}
	return Union(names)
}

// Label is the member's name, or its ID while it has none.
func (m EtcdMember) Label() Name {
	if m.Name == "" {
		return Name(m.ID.String())
	}
	return m.Name
}
