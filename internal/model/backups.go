package model

import "time"

// BackupStatus is what the manager that takes backups knows of them.
type BackupStatus struct {
	// Newest is the latest snapshot; Taken and Size describe it.
	Newest string    `json:"newest,omitempty"`
	Taken  time.Time `json:"taken,omitzero"`
	Size   int64     `json:"size,omitempty"`
	// From and To bound the unbroken span that can be restored.
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
	// LogPendingSince is the time of the oldest change that the store lacks.
	LogPendingSince time.Time `json:"logPendingSince,omitzero"`
	// Logged is the revision up to which the store has the change log; zero while that is not known.
	Logged int64 `json:"logged,omitempty"`
	// LogOff is true if no change log is kept, and LogFailing while the store does not take it.
	LogOff     bool `json:"logOff,omitempty"`
	LogFailing bool `json:"logFailing,omitempty"`
	// Verified is when a restore drill last passed.
	Verified time.Time `json:"verified,omitzero"`
	Evidence
	// Error is the current failure of snapshots, log, retention or drill.
	Error string `json:"error,omitempty"`
	// Unpruned is the refusal by which a lock, or a key that may not delete, keeps expired backups. It is no failure.
	Unpruned string `json:"unpruned,omitempty"`
	// Fork is set for a week after the cluster was found to have gone back in time.
	Fork *Fork `json:"fork,omitempty"`
	// Copies has an entry for each --backup-copy.
	Copies []CopyStatus `json:"copies,omitempty"`
}

// Fork is the end of a history that the cluster has left behind. Restoring Backup to
// Revision brings it back.
type Fork struct {
	Backup   string    `json:"backup"`
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
	// Unproven is true if the cluster may well have gone on from there, but nothing was left to show it.
	Unproven bool `json:"unproven,omitempty"`
}

// Holdings is how far the backups in a store reach.
type Holdings struct {
	// Newest names the latest backup, and is empty if there is none.
	Newest string `json:"newest,omitempty"`
	// Spans has an entry for each generation that was ever backed up.
	Spans map[Token]Span `json:"spans,omitempty"`
}

// Span is the end of a generation's latest history, as the store has it.
type Span struct {
	// The change log holds every revision after From, up to To.
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// Time is when To was recorded.
	Time time.Time `json:"time"`
}
