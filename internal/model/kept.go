package model

import (
	"fmt"
	"strings"

	"etcd-manager/internal/text"
)

// CheckKeptName accepts a name for a kept backup. It starts with a letter, so it is never a snapshot's own.
func CheckKeptName(name string) error {
	const letters, longest = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", 63
	if name == "" || len(name) > longest || !strings.Contains(letters, name[:1]) ||
		strings.Trim(name, letters+"0123456789.-_") != "" || strings.EqualFold(name, LatestBackup) {
		return fmt.Errorf("%.80q cannot name a kept backup: start with a letter, use up to %d letters, digits, dots, dashes and underscores, and not %s", name, longest, LatestBackup)
	}
	return nil
}

// Evidence is what the checks of the backups have found that needs a person, and stops no backup.
type Evidence struct {
	// Damaged counts the snapshots and segments that are marked so, and Unread the files that the last check could not read.
	Damaged int `json:"damaged,omitempty"`
	Unread  int `json:"unread,omitempty"`
	// Undecodable counts the objects that the last drill could not decode.
	Undecodable int64 `json:"undecodable,omitempty"`
	// FilesProblem says which paths of --backup-include are not stored, and why.
	FilesProblem string `json:"filesProblem,omitempty"`
}

// Warnings puts the findings in words.
func (e Evidence) Warnings() (all []string) {
	if e.FilesProblem != "" {
		all = append(all, "--backup-include: "+e.FilesProblem)
	}
	if e.Damaged > 0 {
		all = append(all, fmt.Sprintf("the store has %s, which no restore uses: see `etcd-manager verify-backup --all`", text.Count(e.Damaged, "damaged file")))
	}
	if e.Unread > 0 {
		all = append(all, fmt.Sprintf("the daily check could not read %s: see `etcd-manager verify-backup --all`", text.Count(e.Unread, "stored file")))
	}
	if e.Undecodable > 0 {
		all = append(all, fmt.Sprintf("the last drill could not decode %s: see `etcd-manager verify-backup`", text.Count(int(e.Undecodable), "object")))
	}
	return all
}

// Decoding counts the Kubernetes objects of a restored database.
type Decoding struct {
	Decoded int64 `json:"decoded"`
	// Encrypted objects are encrypted at rest, so only their header was read.
	Encrypted   int64 `json:"encrypted"`
	Undecodable int64 `json:"undecodable"`
	// Examples names the first few undecodable ones. It is never stored.
	Examples []string `json:"examples,omitempty"`
}
