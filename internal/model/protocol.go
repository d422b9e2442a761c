package model

import "time"

// Protocol says what a manager understands of requests and steps. A manager ignores
// fields that it does not know, so it is never sent what it would misread.
type Protocol int

// The protocols. A report without one is of the first release.
const (
	// ProtocolSecondRelease is all that came after the first release: the time of a
	// restore, the store's part in a recovery, frequent reports while a voter is missing,
	// the cluster's quota, and the requests restore-objects, compact and move-leader.
	ProtocolSecondRelease Protocol = 1
	CurrentProtocol                = ProtocolSecondRelease
)

// A coordinator with a quorum stores its report at least this often.
const (
	ReportInterval = 25 * time.Second
	// UrgentReportInterval holds while a voter is missing, which may be watching.
	UrgentReportInterval = 5 * time.Second
	// RestingReportInterval holds instead for a report that is marked as resting, until a reader asks.
	RestingReportInterval = 100 * time.Second
	// RenewalLimit is the longest wait for a report that is not resting, with room for a slow store.
	RenewalLimit = ReportInterval + 10*time.Second
)

// QuorumSilence is how long a stored report of a quorum must stay unchanged before
// that quorum is taken to be gone. Whoever watches measures it by its own clock.
func (p Protocol) QuorumSilence() time.Duration {
	if p < ProtocolSecondRelease {
		return RenewalLimit
	}
	return UrgentReportInterval + 10*time.Second
}
