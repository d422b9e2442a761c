package model

import (
	"net/netip"
	"slices"
	"time"
)

// Verdict is a cluster's health in one word.
type Verdict string

// The verdicts, best first.
const (
	Healthy  Verdict = "healthy"  // Serving, at its spec, with nothing to mend.
	Degraded Verdict = "degraded" // Serving, but something needs time or a person.
	Down     Verdict = "down"     // Not serving.
)

// Role is a member's place in the cluster.
type Role string

// The roles of a member.
const (
	RoleLeader  Role = "leader"
	RoleVoter   Role = "voter"
	RoleLearner Role = "learner"
	RoleSpare   Role = "spare"
)

// Votes reports whether the role counts towards quorum.
func (r Role) Votes() bool { return r == RoleLeader || r == RoleVoter }

// Location is where a member lives at present.
type Location struct {
	Machine   string     `json:"machine,omitempty"`   // For people: the host's name.
	MachineID string     `json:"machineID,omitempty"` // The provider's.
	Zone      string     `json:"zone,omitempty"`
	Address   netip.Addr `json:"address,omitzero"`
	Volume    string     `json:"volume,omitempty"` // The provider's ID.
}

// SamePlace reports whether nothing tells the two apart as homes of one member.
func (l Location) SamePlace(o Location) bool {
	return !l.Address.IsValid() || !o.Address.IsValid() || l.Address == o.Address || l.Volume != "" && l.Volume == o.Volume
}

// MemberStatus is one row of a cluster's status.
type MemberStatus struct {
	Name Name     `json:"name"`
	ID   MemberID `json:"id,omitzero"`
	Location
	Role Role `json:"role"`
	// Answers is true if its manager does, and Healthy if it also fills its role.
	Answers    bool      `json:"answers"`
	Healthy    bool      `json:"healthy"`
	HasData    bool      `json:"hasData"`
	Version    Version   `json:"version,omitzero"`
	Binaries   []Binary  `json:"binaries,omitempty"`
	Revision   int64     `json:"revision,omitempty"`
	DBSize     int64     `json:"dbSize,omitempty"`
	Lag        uint64    `json:"lag"` // Raft entries behind the leader.
	CertExpiry time.Time `json:"certExpiry,omitzero"`
	Problem    string    `json:"problem,omitempty"`
	// Busy is the restart or defragmentation under way.
	Busy      StepKind `json:"busy,omitempty"`
	Quota     int64    `json:"quota,omitempty"`
	FreeBytes int64    `json:"freeBytes,omitempty"`
	// SyncSeconds and PeerSeconds are its Latency. SlowDisk marks one that is steadily slow.
	SyncSeconds float64 `json:"syncSeconds,omitempty"`
	PeerSeconds float64 `json:"peerSeconds,omitempty"`
	SlowDisk    bool    `json:"slowDisk,omitempty"`
	// Protocol is its manager's, as last heard.
	Protocol Protocol `json:"protocol,omitempty"`
}

// Activity is a step, or a wait, with its reason.
type Activity struct {
	Time   time.Time `json:"time"` // When it began.
	Step   StepKind  `json:"step"`
	Rule   Rule      `json:"rule"`
	Reason string    `json:"reason"`
	Error  string    `json:"error,omitempty"`
}

// Status is one manager's account of its cluster. The coordinator keeps its own
// in the store, where it also serves as the member list.
type Status struct {
	Cluster    string    `json:"cluster"`
	Time       time.Time `json:"time"`
	ReportedBy Name      `json:"reportedBy,omitempty"`
	Protocol   Protocol  `json:"protocol,omitempty"` // Of the manager that reports.
	Verdict    Verdict   `json:"verdict"`
	Summary    string    `json:"summary"`          // The verdict's reason, in one line.
	Flaws      []Flaw    `json:"causes,omitempty"` // Of a verdict other than healthy: see Degrade.
	Generation Token     `json:"generation,omitempty"`
	ClusterID  MemberID  `json:"clusterID,omitzero"`
	Spec       Spec      `json:"spec,omitzero"`
	Paused     bool      `json:"paused,omitempty"`
	// Resting is true of a stored report that is renewed only every RestingReportInterval, unless a reader asks.
	Resting bool `json:"resting,omitempty"`
	// Roster is the last known list of voters.
	Roster Roster `json:"roster,omitzero"`
	// Expected names, while there is no quorum, all who have a say in the next generation.
	Expected []Name         `json:"expected,omitempty"`
	Members  []MemberStatus `json:"members"`
	Current  Activity       `json:"current"`
	Recent   []Activity     `json:"recent,omitempty"` // Oldest first.
	Space    Space          `json:"space,omitzero"`
	Alarms   []AlarmKind    `json:"alarms,omitempty"`
	Backup   BackupStatus   `json:"backup"`
	Warnings []string       `json:"warnings,omitempty"`
}

// OlderVoters names the voters whose manager is of the first release. Beside a quorum it
// also names those that have not said.
func (s Status) OlderVoters() (names []Name) {
	for _, m := range s.Members {
		if m.Role.Votes() && m.Protocol < ProtocolSecondRelease && (m.Answers || s.Verdict != Down) {
			names = append(names, m.Name)
		}
	}
	return names
}

// HasOlderManager reports whether any member's manager is of the first release, or a voter's may be.
func (s Status) HasOlderManager() bool {
	return len(s.OlderVoters()) > 0 || slices.ContainsFunc(s.Members, func(m MemberStatus) bool { return m.Answers && m.Protocol < ProtocolSecondRelease })
}
