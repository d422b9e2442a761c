package undelete

import (
	"etcd-manager/backup/history"
	"etcd-manager/internal/kube"
)

// Facts are all that a plan rests on.
type Facts struct {
	Catalog *kube.Catalog
	// Past has the versions that may go back, and Live the keys that bear on them as they are at Now.
	Past, Live map[string]*Object
	Now        history.Point
	// Undone is nil but for an undo. It has what the request put at each key, and nil where it removed one.
	Undone map[string]*Object

	Overwrite bool
	// Timed means that the operator chose the moment, and Configured that Object.Unserved is known.
	Timed, Configured bool
	// Newest is the newest encrypted value in etcd or the log, and NewestOf each resource's newest value in etcd.
	Newest   Stamp
	NewestOf map[kube.Resource]Stamp
}

// Stamp says how a value was encrypted, if at all, and when.
type Stamp struct {
	Seal     kube.Seal
	Revision int64
}

// Action is what a plan does with a key.
type Action string

// The actions.
const (
	Create    Action = "create"
	Overwrite Action = "overwrite"
	Remove    Action = "remove"
	// Unchanged is a key that already is as wanted, and Leave one that needs no help or that the operator must choose to overwrite.
	Unchanged Action = "unchanged"
	Leave     Action = "leave"
	// Skip is a key that cannot be written safely.
	Skip Action = "skip"
)

// Writes reports whether the action changes etcd.
func (a Action) Writes() bool { return a == Create || a == Overwrite || a == Remove }

// Entry is one line of a plan.
type Entry struct {
	Key Key `json:"key"`
	// Name is as kubectl would say it, or else the key.
	Name   string `json:"name"`
	UID    string `json:"uid,omitempty"`
	Action Action `json:"action"`
	// Reason says why it is not written, or why it is although it was not asked for.
	Reason string   `json:"reason,omitempty"`
	Notes  []string `json:"notes,omitempty"`
	// Group indexes the script's groups, if the action writes.
	Group int `json:"-"`
}

// Plan lists what is written, in order, and then what is not.
type Plan struct {
	Entries []Entry
	Script  Script
	// Sources are the script's, with their times.
	Sources []history.Point
	// Terminating names the namespaces and CRDs that hold the plan up until they are gone.
	Terminating []string
}
