package model

// StepKind says what a step does.
type StepKind string

// StepWait does nothing.
const StepWait StepKind = "wait"

// Steps that change one member's own state. Step.On names who carries them out.
const (
	StepLearn   StepKind = "learn"   // Take Outcome as decided.
	StepInstall StepKind = "install" // Start as a founder of the known generation.
	StepJoin    StepKind = "join"    // Take Seat, as a learner.
	StepCondemn StepKind = "condemn" // Stop using the data, for Fault.
	StepRetire  StepKind = "retire"  // Set the data aside and become a spare.
	StepStage   StepKind = "stage"   // Make or fetch a snapshot, beside the loop.
	StepPromise StepKind = "promise" // Paxos, first phase.
	StepAccept  StepKind = "accept"  // Paxos, second phase.
	StepRestart StepKind = "restart" // Restart etcd, at Version if one is given.
	StepRevive  StepKind = "revive"  // Kill an etcd that hangs.
	StepDefrag  StepKind = "defragment"
)

// Steps that the coordinator takes through etcd.
const (
	StepAddLearner      StepKind = "add-learner"
	StepPromote         StepKind = "promote"
	StepRemove          StepKind = "remove"
	StepUpdateURLs      StepKind = "update-peer-urls"
	StepMoveLeader      StepKind = "move-leader"
	StepDisarm          StepKind = "clear-alarm"
	StepEnableDowngrade StepKind = "enable-downgrade"
	StepCancelDowngrade StepKind = "cancel-downgrade"
)

// Steps that the coordinator takes in the store.
const (
	StepClaim     StepKind = "claim-store" // Give a store without an owner this cluster's name.
	StepRecord    StepKind = "record"      // Write Outcome's generation and the marker, then learn it.
	StepWriteSpec StepKind = "write-spec"  // Create the spec; for a command, replace it.
	StepQueue     StepKind = "queue"       // Queue Command.
	StepReport    StepKind = "report"      // Write Result, which begins or ends Command.
	StepBackup    StepKind = "backup"      // Take a snapshot, beside the loop.
)

// BusyWith says that a member is out of service for a restart or a defragmentation.
func BusyWith(name Name, kind StepKind) string {
	if kind == StepDefrag {
		return string(name) + " is being defragmented"
	}
	return string(name) + " is restarting"
}

// Rule names the rule that chose a step. Rules are few, so they can label a metric.
type Rule string

// The rules.
const (
	RuleSteady     Rule = "steady"
	RuleFollow     Rule = "follow"
	RuleVolume     Rule = "volume"
	RuleOwnData    Rule = "own-data"
	RuleGeneration Rule = "generation"
	RuleJoin       Rule = "join"
	RuleHung       Rule = "hung"
	RuleCreate     Rule = "create"
	RuleRestore    Rule = "restore"
	RuleRecover    Rule = "recover"
	RuleReset      Rule = "reset"
	RuleCarryOn    Rule = "carry-on"
	RuleQuorum     Rule = "quorum"
	RuleStore      Rule = "store"
	RuleCommand    Rule = "command"
	RuleUpstream   Rule = "upstream"
	RulePaused     Rule = "paused"
	RuleAddress    Rule = "address"
	RuleReplace    Rule = "replace"
	RuleLearner    Rule = "learner"
	RuleGrow       Rule = "grow"
	RuleShrink     Rule = "shrink"
	RuleNoSpace    Rule = "no-space"
	RuleCorrupt    Rule = "corrupt"
	RuleVersion    Rule = "version"
	RuleTrust      Rule = "trust"
	RuleDefrag     Rule = "defragment"
	RuleHealth     Rule = "health"
)

// Step is one thing to do, with the reason for it. Its kind says which of the
// other fields count.
type Step struct {
	Kind   StepKind `json:"kind"`
	Rule   Rule     `json:"rule"`
	Reason string   `json:"reason"`

	// On names the managers that carry the step out; empty means the planner's own.
	On []Name `json:"on,omitempty"`
	// Base and Term are what the planner saw, so that a stale step is refused.
	Base Outcome `json:"base,omitzero"`
	Term uint64  `json:"term,omitempty"`
	// Repair needs only that a quorum survives it. Upkeep needs full health.
	Repair bool `json:"repair,omitempty"`

	Member   MemberID  `json:"member,omitzero"`
	PeerURLs []string  `json:"peerURLs,omitempty"`
	Version  Version   `json:"version,omitzero"`
	Alarm    AlarmKind `json:"alarm,omitempty"`
	Fault    Fault     `json:"fault,omitempty"`
	Seat     *Seat     `json:"seat,omitempty"`
	Spec     Spec      `json:"spec,omitzero"`

	Outcome Outcome `json:"outcome,omitzero"`
	Ballot  Ballot  `json:"ballot,omitzero"`
	Terms   Terms   `json:"terms,omitzero"`
	Source  Source  `json:"source,omitzero"`
	// Job names work that runs beside the loop, so that its end can be told.
	Job JobID `json:"job,omitempty"`

	// Command is the request that the step serves, and Percent how far that is.
	Command *Command       `json:"command,omitempty"`
	Percent int            `json:"percent,omitempty"`
	Result  *CommandResult `json:"result,omitempty"`
}

// Source says where a staged snapshot comes from: the store if Restore is set,
// a peer if Peer is, and else the member's own data.
type Source struct {
	Restore  RestorePoint `json:"restore,omitzero"`
	Peer     Name         `json:"peer,omitempty"`
	Snapshot *Snapshot    `json:"snapshot,omitempty"` // What to fetch from Peer.
	// WithStore adds the store's further writes to the member's own data.
	WithStore bool `json:"withStore,omitempty"`
}
