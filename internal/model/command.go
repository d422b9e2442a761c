package model

import "time"

// CommandLifetime is how long one of our commands may wait to start.
const CommandLifetime = 24 * time.Hour

// CommandID names a request in the store. IDs sort by age.
type CommandID string

// CommandKind says what an operator asked for.
type CommandKind string

// The kinds of command.
const (
	CommandRestore        CommandKind = "restore-backup"
	CommandRecover        CommandKind = "recover"
	CommandReset          CommandKind = "reset"
	CommandBackup         CommandKind = "backup"
	CommandDefrag         CommandKind = "defrag"
	CommandReplaceMember  CommandKind = "replace-member"
	CommandRemoveMembers  CommandKind = "remove-members"
	CommandRestoreObjects CommandKind = "restore-objects"
	CommandCompact        CommandKind = "compact"
	CommandMoveLeader     CommandKind = "move-leader"
	// CommandKeep is a backup that retention leaves alone. An older manager would take a field for a plain backup.
	CommandKeep CommandKind = "keep-backup"
	// CommandFlush has the store catch up with etcd, so that a restore-objects can be planned.
	CommandFlush CommandKind = "flush-log"
)

// Founds reports whether the command starts a new generation.
func (k CommandKind) Founds() bool {
	return k == CommandRestore || k == CommandRecover || k == CommandReset
}

// Command is a request that reaches the coordinator through the store.
type Command struct {
	ID      CommandID   `json:"id"`
	Kind    CommandKind `json:"kind"`
	Created time.Time   `json:"created"`
	By      Asker       `json:"by,omitzero"`
	// Cluster is the name of the cluster that it was meant for, if the operator's side knew.
	Cluster string `json:"cluster,omitempty"`
	// Generation is the one it was meant for; empty if the store knew of none.
	Generation Token `json:"generation,omitempty"`
	// Upstream marks a request of kOps' etcd-manager-ctl, which never expires.
	Upstream bool `json:"upstream,omitempty"`

	Restore RestorePoint `json:"restore,omitzero"`
	// Lost names members that the operator declares gone for good.
	Lost []Name `json:"lost,omitempty"`
	// LostAll has a restore take every last known voter that does not answer for lost.
	LostAll bool `json:"lostAll,omitempty"`
	// Keep is the name of a kept backup.
	Keep string `json:"keep,omitempty"`
	// SurvivorOnly has a recovery give up the writes that only the store holds.
	SurvivorOnly bool `json:"survivorOnly,omitempty"`
	// Members are those to replace (one) or to remove.
	Members []Name `json:"members,omitempty"`
	// MemberCount is what the spec becomes once Members are removed.
	MemberCount int `json:"memberCount,omitempty"`
	// Objects describes a restore-objects, whose plan is a file of its own.
	Objects Objects `json:"objects,omitzero"`

	// Result is nil until a coordinator takes the command up.
	Result *CommandResult `json:"result,omitempty"`
}

// Objects tells one restore-objects from another.
type Objects struct {
	// What is the selection as it was typed, or the undo.
	What string `json:"what"`
	// Digest is equal for plans that write the same.
	Digest string `json:"digest"`
}

// IsFor reports whether the command may be meant for the named cluster.
func (c Command) IsFor(cluster string) bool { return c.Cluster == "" || c.Cluster == cluster }

// CommandState is how far a command has come.
type CommandState string

// The states of a command that was taken up.
const (
	CommandRunning   CommandState = "running"
	CommandSucceeded CommandState = "succeeded"
	CommandFailed    CommandState = "failed"
)

// CommandResult is what a command leaves in the store.
type CommandResult struct {
	State   CommandState `json:"state"`
	Message string       `json:"message"`
	Updated time.Time    `json:"updated"`
	// Percent runs from 0 to 100.
	Percent int `json:"percent"`
	// Target pins replace-member to the member that it found, so that the
	// replacement is not replaced in turn.
	Target MemberID `json:"target,omitzero"`
	// Revision pins compact to the last write before it began.
	Revision int64 `json:"revision,omitzero"`
	// Cause is set if a recovery failed on the data that it found, and Tried then
	// names the members that had any.
	Cause Cause  `json:"cause,omitempty"`
	Tried []Name `json:"tried,omitempty"`
}

// Cause says why a recovery failed, so that advice does not send anyone there again.
type Cause string

// The causes.
const (
	// CauseMustChoose means that the survivor's writes and the store's cannot both be kept.
	CauseMustChoose Cause = "must-choose"
	// CauseNoSurvivor means that no member has data that can be read.
	CauseNoSurvivor Cause = "no-survivor"
	// CauseRefused is any other refusal, such as a full disk, which a person may mend.
	CauseRefused Cause = "refused"
)

// Done reports whether the command has ended. It is false for nil.
func (r *CommandResult) Done() bool { return r != nil && r.State != CommandRunning }
