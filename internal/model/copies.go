package model

import "time"

// CopyStatus says how far one --backup-copy trails the store.
type CopyStatus struct {
	// Store is the copy's URL.
	Store string `json:"store"`
	// BehindSince is the time of the oldest write that the copy may lack, the Backlog aside.
	BehindSince time.Time `json:"behindSince,omitzero"`
	// Backlog counts the older backups and segments that are still to be copied.
	Backlog int    `json:"backlog,omitempty"`
	Error   string `json:"error,omitempty"`
}

// Lag is how far the copy trails at a time.
func (c CopyStatus) Lag(now time.Time) time.Duration {
	if c.BehindSince.IsZero() {
		return 0
	}
	return max(now.Sub(c.BehindSince), 0)
}

// OwnVariables marks an Env that holds all of one store's variables, so that nothing may be
// added from the process's. Its value is the prefix under which the operator gives them.
const OwnVariables = "ETCD_MANAGER_OWN_VARIABLES"

// CopyVariables starts the names of the variables of every --backup-copy.
const CopyVariables = "BACKUP_COPY_"
