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
