package model

import (
	"slices"
	"time"
)

// Report is what a manager says of its member.
type Report struct {
	Name Name      `json:"name"`
	Time time.Time `json:"time"`
	Boot BootID    `json:"boot"`
	// Protocol is what this manager understands.
	Protocol Protocol `json:"protocol,omitempty"`
	// StoreDigest sums up the control files as this manager knows them, while no request is queued.
	StoreDigest string `json:"storeDigest,omitempty"`
	// BootCounter is the counter that this boot found on the disk.
	BootCounter uint64   `json:"bootCounter"`
	Location    Location `json:"location"`
	PeerURLs    []string `json:"peerURLs"`
	ClientURLs  []string `json:"clientURLs"`
	Binaries    []Binary `json:"binaries"`

	State State `json:"state"`
	// HasData is true if the data folder holds anything of etcd's, or cannot be
	// read. SetAside is true if older data lies beside it.
	HasData  bool `json:"hasData,omitempty"`
	SetAside bool `json:"setAside,omitempty"`
	// Prunable lists the folders set aside that are known to be ours.
	Prunable []SetAsideData `json:"prunable,omitempty"`
	// MayCreate is true if the operator's order to create a cluster is present.
	MayCreate bool `json:"mayCreate,omitempty"`
	// Position is set while a promise holds etcd stopped and its log is readable.
	Position *LogPosition `json:"position,omitempty"`
	// Staged lists the checksums of the snapshots that the member holds.
	Staged []string `json:"staged,omitempty"`

	Process Process     `json:"process"`
	Etcd    *EtcdStatus `json:"etcd,omitempty"` // Nil unless etcd answered just now.
	Hash    *KVHash     `json:"hash,omitempty"` // Set while a CORRUPT alarm is.
	// Busy is the restart or defragmentation under way.
	Busy       StepKind  `json:"busy,omitempty"`
	Quota      int64     `json:"quota"` // That of the running etcd, or else of the next.
	FreeBytes  int64     `json:"freeBytes"`
	DiskBytes  int64     `json:"diskBytes,omitempty"`
	DataBytes  int64     `json:"dataBytes,omitempty"` // Measured only while joining.
	TrustStale bool      `json:"trustStale,omitempty"`
	CertExpiry time.Time `json:"certExpiry,omitzero"`

	Stage  Job `json:"stage,omitzero"`
	Defrag Job `json:"defrag,omitzero"`
	Backup Job `json:"backup,omitzero"`
	// Request is a restore-objects, or the flush of the log before it.
	Request    Job        `json:"request,omitzero"`
	Compaction Compaction `json:"compaction,omitzero"`

	// Growth is that of the database's size in use, in bytes an hour.
	Growth    int64      `json:"growth,omitempty"`
	Inventory *Inventory `json:"inventory,omitempty"`
	Latency   Latency    `json:"latency,omitzero"`
	// Yielded is when it last gave up leadership for its slow disk.
	Yielded time.Time `json:"yielded,omitzero"`

	// Backups is set by the manager whose duty they are.
	Backups  *BackupStatus `json:"backups,omitempty"`
	Current  Activity      `json:"current,omitzero"`
	Warnings []string      `json:"warnings,omitempty"`
	Told     Told          `json:"told,omitzero"`
}

// SetAsideData is one folder of etcd's data that a member has moved out of the way.
type SetAsideData struct {
	Folder string    `json:"folder"`
	Token  Token     `json:"token"`
	Time   time.Time `json:"time"`
}

// Blank reports whether the member has no data, and no claim to any.
func (r *Report) Blank() bool { return r.State.Membership == nil && !r.HasData && !r.State.Founding() }

// Serves reports whether the member's etcd is part of a quorum of the generation.
func (r *Report) Serves(token Token) bool {
	return r.Etcd != nil && r.Etcd.Quorum && r.State.Runs() && r.State.Known.Token() == token
}

// Holds reports whether the member has the snapshot staged. All hold nil.
func (r *Report) Holds(s *Snapshot) bool { return s == nil || slices.Contains(r.Staged, s.SHA256) }

// CanRun reports whether the member has a binary for the version.
func (r *Report) CanRun(v Version) bool {
	_, ok := Resolve(r.Binaries, v)
	return ok
}

// SharesURL reports whether two lists of peer URLs overlap.
func SharesURL(a, b []string) bool {
	return slices.ContainsFunc(a, func(u string) bool { return slices.Contains(b, u) })
}

// Names lists the reports' names.
func Names(reports []*Report) []Name {
	names := make([]Name, len(reports))
	for i, r := range reports {
		names[i] = r.Name
	}
	return names
}
