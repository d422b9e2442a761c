package model

// FlawCode names one cause of a verdict other than healthy. Scripts match on it, so
// a code never changes its meaning. Each has a row in docs/reference/status.md.
type FlawCode string

// The causes of a cluster being down.
const (
	FlawNoQuorum      FlawCode = "no-quorum"
	FlawNotCreated    FlawCode = "not-created"
	FlawCutOff        FlawCode = "cut-off"
	FlawNoMember      FlawCode = "no-member"
	FlawManagerDown   FlawCode = "manager-not-running"
	FlawManagerSilent FlawCode = "manager-not-answering"
)

// The causes of a cluster being degraded.
const (
	FlawEtcdRefuses     FlawCode = "etcd-refuses-manager"
	FlawNoSpace         FlawCode = "no-space-alarm"
	FlawCorrupt         FlawCode = "corrupt-alarm"
	FlawNearQuota       FlawCode = "near-quota"
	FlawJoining         FlawCode = "member-joining"
	FlawCertExpired     FlawCode = "certificate-expired"
	FlawForeignStore    FlawCode = "foreign-store"
	FlawStoreUnreadable FlawCode = "store-unreadable"
	FlawSpecUnreadable  FlawCode = "spec-unreadable"
	FlawNoSpec          FlawCode = "no-spec"
	FlawBackupsFailing  FlawCode = "backups-failing"
	FlawTooManyVoters   FlawCode = "too-many-voters"
	FlawTooFewVoters    FlawCode = "too-few-voters"
	FlawSlowDisk        FlawCode = "slow-disk"
	FlawUnreachable     FlawCode = "member-unreachable"
	FlawUnhealthy       FlawCode = "member-unhealthy"
	FlawBusy            FlawCode = "member-busy"
	FlawVersionChange   FlawCode = "version-change"
	FlawQuotaChange     FlawCode = "quota-change"
	FlawCAChange        FlawCode = "ca-change"
	FlawFragmented      FlawCode = "fragmented"
	FlawReplacingData   FlawCode = "replacing-data"
	FlawKopsManager     FlawCode = "kops-manager"
	FlawUpkeep          FlawCode = "upkeep"
	FlawStaleReport     FlawCode = "stale-report"
	FlawUnstated        FlawCode = "unstated"
)

// Flaw is one cause of a verdict other than healthy.
type Flaw struct {
	Code    FlawCode `json:"code"`
	Message string   `json:"message"`
}

// Degrade records a cause. The first makes a healthy cluster degraded, and joins the summary.
func (s *Status) Degrade(code FlawCode, message string) {
	s.Flaws = append(s.Flaws, Flaw{Code: code, Message: message})
	if s.Verdict == Healthy {
		s.Verdict, s.Summary = Degraded, s.Summary+"; "+message
	}
}

// AsDown returns the status of a cluster that does not serve, for this one cause.
func (s Status) AsDown(code FlawCode, message string) Status { return s.judged(Down, code, message) }

// AsDegraded returns the status of a cluster that serves, and of which only this cause is known.
func (s Status) AsDegraded(code FlawCode, message string) Status {
	return s.judged(Degraded, code, message)
}

func (s Status) judged(verdict Verdict, code FlawCode, message string) Status {
	s.Verdict, s.Summary, s.Flaws = verdict, message, []Flaw{{Code: code, Message: message}}
	return s
}
