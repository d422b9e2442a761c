package undelete

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"etcd-manager/backup"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/text"
)

// The coordinator holds a request's values in memory.
const (
	maxObjects = 100_000
	maxBytes   = 256 << 20
)

// Script is what the coordinator is to write. It is stored, so it only gains fields.
type Script struct {
	// Base is the state from which the guards were read, and Revision is how far that reaches.
	Base     model.RestorePoint `json:"base"`
	Revision int64              `json:"revision"`
	// Sources are the points that hold the versions to put back.
	Sources    []model.RestorePoint `json:"sources,omitempty"`
	EtcdPrefix string               `json:"etcdPrefix"`
	Groups     []Group              `json:"groups"`
}

// Group is written whole or not at all.
type Group struct {
	Writes []Write `json:"writes"`
	// After lists earlier groups, without which this one is not written.
	After []int  `json:"after,omitempty"`
	Needs []Need `json:"needs,omitempty"`
	// Addresses must not belong to another Service.
	Addresses []string `json:"addresses,omitempty"`
	// Pause lets Kubernetes notice the groups before this one.
	Pause time.Duration `json:"pause,omitempty"`
	// Follows asks for the transaction of the group before, so that an owner's
	// controller finds its dependents and does not make new ones.
	Follows bool `json:"follows,omitempty"`
}

// Write puts one version of a key back, or removes the key.
type Write struct {
	Key Key `json:"key"`
	// Guard is the mod_revision that the key must have, and zero if it must be absent.
	Guard  int64 `json:"guard,omitempty"`
	Remove bool  `json:"remove,omitempty"`
	// Source indexes the script's sources, where the key has the mod_revision Version.
	Source  int   `json:"source,omitempty"`
	Version int64 `json:"version,omitempty"`
}

// Need is a key that a group relies on and does not write.
type Need struct {
	Key Key `json:"key"`
	// Created is the create_revision that it must have. If that is zero, Modified is its mod_revision.
	Created  int64 `json:"created,omitempty"`
	Modified int64 `json:"modified,omitempty"`
}

// Key is stored with Go's escapes, since JSON would mangle one that is not UTF-8.
type Key string

// MarshalText escapes the key.
func (k Key) MarshalText() ([]byte, error) {
	quoted := strconv.AppendQuoteToASCII(nil, string(k))
	return quoted[1 : len(quoted)-1], nil
}

// UnmarshalText reads what MarshalText wrote.
func (k *Key) UnmarshalText(escaped []byte) error {
	key, err := strconv.Unquote(`"` + string(escaped) + `"`)
	*k = Key(key)
	return err
}

// Count is the number of keys that the script writes.
func (s *Script) Count() (n int) {
	for _, g := range s.Groups {
		n += len(g.Writes)
	}
	return n
}

// Digest is equal for scripts that write the same.
func (s *Script) Digest() (string, error) {
	data, err := json.Marshal(s.Groups)
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8]), err
}

// Encode makes the stored file. It names keys, so it is encrypted if the backups are.
func (s *Script) Encode(ctx context.Context, repo *backup.Repository) ([]byte, error) {
	data, err := fsutil.EncodeJSON(s)
	if err != nil {
		return nil, err
	}
	return repo.Seal(ctx, data)
}

// LoadScript reads a request's script. One that is missing or cannot be used is a refusal.
func LoadScript(ctx context.Context, repo *backup.Repository, files *controlfile.Files, id model.CommandID) (*Script, error) {
	data, err := files.Script(ctx, id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, backup.Refuse("the store has no plan of a restore-objects with the ID %s: `etcd-manager list-commands` shows the IDs", id)
	case errors.Is(err, controlfile.ErrInvalid):
		return nil, backup.Refuse("%w", err)
	case err != nil:
		return nil, err
	}
	if data, err = repo.Unseal(data); err != nil {
		return nil, backup.Refuse("the plan of %s cannot be used: %w", id, err)
	}
	s, err := decodeScript(data)
	if err != nil {
		return nil, backup.Refuse("the plan of %s cannot be used: %w", id, err)
	}
	return s, nil
}

func decodeScript(data []byte) (*Script, error) {
	s, err := fsutil.DecodeJSON[Script]("it", data)
	if err != nil {
		return nil, err
	}
	for i, g := range s.Groups {
		unsound := func(w Write) bool { return w.Key == "" || !w.Remove && (w.Source < 0 || w.Source >= len(s.Sources)) }
		if len(g.Writes) == 0 || g.Pause > time.Minute || slices.ContainsFunc(g.Writes, unsound) ||
			slices.ContainsFunc(g.After, func(j int) bool { return j < 0 || j >= i }) {
			return nil, fmt.Errorf("it is damaged in group %d", i)
		}
	}
	return &s, nil
}

// Cause is why the coordinator left a group out.
type Cause string

// The causes.
const (
	Raced        Cause = "raced"
	NeedsChanged Cause = "needs-changed"
	NeedsMissed  Cause = "needs-missed"
	AddressTaken Cause = "address-taken"
	TooLarge     Cause = "too-large"
	Stopped      Cause = "stopped"
)

func (c Cause) String() string {
	switch c {
	case Raced:
		return "it was written since the plan was made"
	case NeedsChanged:
		return "its namespace, CRD, owner, volume or claim has changed since the plan was made"
	case NeedsMissed:
		return "it depends on an object that was left out"
	case AddressTaken:
		return "another Service has taken its address or node port since the plan was made"
	case TooLarge:
		return "it exceeds etcd's limits on a request: raise ETCD_MAX_REQUEST_BYTES or ETCD_MAX_TXN_OPS"
	case Stopped:
		return "the request ended before its turn"
	}
	return text.Clean(string(c))
}

// Progress is how far a script has been written. In etcd it changes with each
// transaction, and in the store it is the outcome.
type Progress struct {
	// Next is the first group that has not had its turn.
	Next   int    `json:"next"`
	Missed []Miss `json:"missed,omitempty"`
}

// Miss is a run of groups that were left out.
type Miss struct {
	First int   `json:"first"`
	Last  int   `json:"last"`
	Cause Cause `json:"cause"`
}

// Why is empty for a group that was written.
func (p Progress) Why(group int) Cause {
	if group >= p.Next {
		return Stopped
	}
	i, _ := slices.BinarySearchFunc(p.Missed, group, func(m Miss, group int) int { return m.Last - group })
	if i < len(p.Missed) && p.Missed[i].First <= group {
		return p.Missed[i].Cause
	}
	return ""
}

// pass gives the next group its turn. The cause is empty if it is written.
func (p *Progress) pass(cause Cause) {
	switch last := len(p.Missed) - 1; {
	case cause == "":
	case last >= 0 && p.Missed[last].Last == p.Next-1 && p.Missed[last].Cause == cause:
		p.Missed[last].Last = p.Next
	default:
		p.Missed = append(p.Missed, Miss{p.Next, p.Next, cause})
	}
	p.Next++
}

// LoadOutcome returns nil if the request has left none.
func LoadOutcome(ctx context.Context, files *controlfile.Files, id model.CommandID) (*Progress, error) {
	data, err := files.Outcome(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p, err := fsutil.DecodeJSON[Progress]("the outcome of "+string(id), data)
	if err != nil {
		return nil, backup.Refuse("%w", err)
	}
	return &p, nil
}
