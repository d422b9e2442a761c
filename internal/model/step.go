package model

// StepKind says what a step does.
type StepKind string

// The kinds of step. The planner's actions say what each does.
const (
	StepWait            StepKind = "wait"
	StepLearn           StepKind = "learn"
	StepInstall         StepKind = "install"
	StepJoin            StepKind = "join"
	StepCondemn         StepKind = "condemn"
	StepRetire          StepKind = "retire"
	StepRevive          StepKind = "revive"
	StepPrune           StepKind = "prune"
	StepStage           StepKind = "stage"
	StepPromise         StepKind = "promise"
	StepAccept          StepKind = "accept"
	StepRestart         StepKind = "restart"
	StepDefrag          StepKind = "defragment"
	StepAddLearner      StepKind = "add-learner"
	StepPromote         StepKind = "promote"
	StepRemove          StepKind = "remove"
	StepUpdateURLs      StepKind = "update-peer-urls"
	StepMoveLeader      StepKind = "move-leader"
	StepDisarm          StepKind = "clear-alarm"
	StepEnableDowngrade StepKind = "enable-downgrade"
	StepCancelDowngrade StepKind = "cancel-downgrade"
	StepClaim           StepKind = "claim-store"
	StepRecord          StepKind = "record"
	StepWriteSpec       StepKind = "write-spec"
	StepQueue           StepKind = "queue"
	StepReport          StepKind = "report"
	StepBackup          StepKind = "backup"
	StepServe           StepKind = "serve-request"
	StepCompact         StepKind = "compact"
	StepWriteQuota      StepKind = "write-quota"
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
	RuleHistory    Rule = "history"
	RuleQuota      Rule = "quota"
	RuleSlowDisk   Rule = "slow-disk"
	RuleCorrupt    Rule = "corrupt"
	RuleVersion    Rule = "version"
	RuleTrust      Rule = "trust"
	RuleDefrag     Rule = "defragment"
	RuleSetAside   Rule = "set-aside"
	RuleHealth     Rule = "health"
)

// Source says where a staged snapshot comes from: the store if Restore is set,
// a peer if Peer is, and else the member's own data.
type Source struct {
	Restore  RestorePoint `json:"restore,omitzero"`
	Peer     Name         `json:"peer,omitempty"`
	Snapshot *Snapshot    `json:"snapshot,omitempty"` // What to fetch from Peer.
	// WithStore adds the store's further writes to the member's own data.
	WithStore bool `json:"withStore,omitempty"`
}
