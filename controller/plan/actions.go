package plan

import "etcd-manager/internal/model"

// Action is what a step does. Each kind is a type with only its own fields.
type Action interface{ Kind() model.StepKind }

// Order is an action that one manager may ask of another.
type Order interface {
	Action
	Recipients() []model.Name
}

// To names the managers that carry an order out.
type To struct {
	On []model.Name `json:"on"`
}

// Recipients makes the action that embeds it an Order.
func (t To) Recipients() []model.Name { return t.On }

// Outage is the part of an order that takes one member out of service for a moment.
type Outage struct {
	To
	Member model.MemberID `json:"member"`
	// Repair needs only that a quorum survives it. Upkeep needs full health.
	Repair bool `json:"repair,omitempty"`
}

// Wait does nothing.
type Wait struct {
	// Deferred is the reason of a step that is due and held back, if there is one.
	Deferred string
}

// A manager takes these for its own member.
type (
	// Learn takes an outcome as decided.
	Learn struct{ Outcome model.Outcome }
	// Install starts the member as a founder of the known generation.
	Install struct{}
	// Join starts the member as a learner.
	Join struct{ Membership model.Membership }
	// Condemn stops using the member's data.
	Condemn struct{ Fault model.Fault }
	// Retire sets the data aside, which makes the member a spare.
	Retire struct{}
	// Revive kills an etcd that hangs.
	Revive struct{}
	// Prune deletes one folder of data that was set aside.
	Prune struct{ Folder string }
)

// The coordinator orders these, and the managers that they name carry them out. The JSON
// names are part of the peer API.
type (
	// Stage makes or fetches a snapshot, beside the loop.
	Stage struct {
		To
		Job    model.JobID  `json:"job"`
		Source model.Source `json:"source,omitzero"`
		// Version is the etcd that must be able to open it.
		Version model.Version `json:"version,omitzero"`
	}
	// Promise is the first phase of Paxos.
	Promise struct {
		To
		Ballot model.Ballot `json:"ballot"`
		Terms  model.Terms  `json:"terms"`
	}
	// Accept is the second phase of Paxos.
	Accept struct {
		To
		Ballot  model.Ballot  `json:"ballot"`
		Terms   model.Terms   `json:"terms"`
		Outcome model.Outcome `json:"outcome"`
	}
	// Restart restarts etcd, at Version and with Quota if they are given.
	Restart struct {
		Outage
		Version model.Version `json:"version,omitzero"`
		Quota   int64         `json:"quota,omitempty"`
	}
	// Defragment rewrites the member's database file.
	Defragment struct {
		Outage
		Job model.JobID `json:"job"`
		// Full means that writes have stopped, so a leader gains nothing by handing over.
		Full bool `json:"full,omitempty"`
	}
)

// The coordinator takes these through etcd.
type (
	// AddLearner lists a spare as a learner.
	AddLearner struct{ PeerURLs []string }
	// Promote makes a learner a voter.
	Promote struct{ Member model.MemberID }
	// Remove takes a member out of the list.
	Remove struct {
		Member model.MemberID
		// Repair needs only that a quorum survives it. Upkeep needs full health.
		Repair bool
	}
	// UpdatePeerURLs tells etcd where a member has moved.
	UpdatePeerURLs struct {
		Member   model.MemberID
		PeerURLs []string
	}
	// MoveLeader hands leadership to a member.
	MoveLeader struct{ Member model.MemberID }
	// Compact drops the history before a revision, beside the loop.
	Compact struct {
		Job      model.JobID
		Revision int64
	}
	// ClearAlarm ends one of etcd's alarms.
	ClearAlarm struct{ Alarm model.AlarmKind }
	// EnableDowngrade lets members run the previous minor version.
	EnableDowngrade struct{ Version model.Version }
	// CancelDowngrade ends that.
	CancelDowngrade struct{}
)

// These write to the store.
type (
	// ClaimStore gives a store without an owner this cluster's name.
	ClaimStore struct{}
	// Record writes a generation and the marker, and then learns it.
	Record struct{ Outcome model.Outcome }
	// WriteSpec creates the spec, or replaces it.
	WriteSpec struct {
		Spec    model.Spec
		Replace bool
	}
	// WriteQuota creates the file of the cluster's quota.
	WriteQuota struct{ Bytes int64 }
	// Queue asks for a command, as an operator would.
	Queue struct{ Command model.Command }
	// ReportResult begins or ends the step's command.
	ReportResult struct{ Result model.CommandResult }
	// Backup takes a snapshot, beside the loop. One with a name in Keep is kept from retention.
	Backup struct {
		Job  model.JobID
		Keep string
	}
)

func (Wait) Kind() model.StepKind            { return model.StepWait }
func (Learn) Kind() model.StepKind           { return model.StepLearn }
func (Install) Kind() model.StepKind         { return model.StepInstall }
func (Join) Kind() model.StepKind            { return model.StepJoin }
func (Condemn) Kind() model.StepKind         { return model.StepCondemn }
func (Retire) Kind() model.StepKind          { return model.StepRetire }
func (Revive) Kind() model.StepKind          { return model.StepRevive }
func (Prune) Kind() model.StepKind           { return model.StepPrune }
func (Stage) Kind() model.StepKind           { return model.StepStage }
func (Promise) Kind() model.StepKind         { return model.StepPromise }
func (Accept) Kind() model.StepKind          { return model.StepAccept }
func (Restart) Kind() model.StepKind         { return model.StepRestart }
func (Defragment) Kind() model.StepKind      { return model.StepDefrag }
func (AddLearner) Kind() model.StepKind      { return model.StepAddLearner }
func (Promote) Kind() model.StepKind         { return model.StepPromote }
func (Remove) Kind() model.StepKind          { return model.StepRemove }
func (UpdatePeerURLs) Kind() model.StepKind  { return model.StepUpdateURLs }
func (MoveLeader) Kind() model.StepKind      { return model.StepMoveLeader }
func (Compact) Kind() model.StepKind         { return model.StepCompact }
func (ClearAlarm) Kind() model.StepKind      { return model.StepDisarm }
func (EnableDowngrade) Kind() model.StepKind { return model.StepEnableDowngrade }
func (CancelDowngrade) Kind() model.StepKind { return model.StepCancelDowngrade }
func (ClaimStore) Kind() model.StepKind      { return model.StepClaim }
func (Record) Kind() model.StepKind          { return model.StepRecord }
func (WriteSpec) Kind() model.StepKind       { return model.StepWriteSpec }
func (WriteQuota) Kind() model.StepKind      { return model.StepWriteQuota }
func (Queue) Kind() model.StepKind           { return model.StepQueue }
func (ReportResult) Kind() model.StepKind    { return model.StepReport }
func (Backup) Kind() model.StepKind          { return model.StepBackup }
