package pool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/store"
)

const (
	journalKey   = "control/etcd-manager/pool.json"
	journalLimit = 64 << 10
)

// journal is the last change, kept in the store of the first cluster by name.
// A second run finds all else in the cloud and the statuses; these do not tell
// it whether the pool is one too large because of the first run.
type journal struct {
	Pool string `json:"pool"`
	// SizeBefore is the pool's size when the change began.
	SizeBefore int `json:"sizeBefore"`
	// Size is what scale was given. The next three are what evict was.
	Size         int    `json:"size,omitempty"`
	Instance     string `json:"instance,omitempty"`
	InstanceName string `json:"instanceName,omitempty"`
	Replace      bool   `json:"replace,omitempty"`
	// Volumes are the voters' volumes that another machine is to take over.
	Volumes []string `json:"volumes,omitempty"`
	Done    bool     `json:"done,omitempty"`
}

func (j journal) isFor(r Request) bool {
	if j.Pool == "" {
		return false
	}
	if r.Instance == "" {
		return j.Instance == "" && j.Size == r.Size
	}
	return j.Replace == r.Replace && (strings.EqualFold(j.Instance, r.Instance) || j.InstanceName == r.Instance)
}

func (m *Manager) readJournal(ctx context.Context) (journal, error) {
	s := m.clusters[0].Store
	r, err := s.Get(ctx, journalKey)
	if errors.Is(err, store.ErrNotFound) {
		return journal{}, nil
	} else if err != nil {
		return journal{}, fmt.Errorf("reading the store of cluster %s: %w", m.clusters[0].Name, err)
	}
	defer r.Close()
	data, err := fsutil.ReadAll(r, "it", journalLimit)
	if err != nil {
		return journal{}, fmt.Errorf("reading %s: %w", journalKey, err)
	}
	j, err := fsutil.DecodeJSON[journal](journalKey, data)
	if err != nil {
		return journal{}, fmt.Errorf("%w (deleting it from %s only forgets the last pool command)", err, s)
	}
	return j, nil
}

func (m *Manager) writeJournal(ctx context.Context, j journal) error {
	data, err := fsutil.EncodeJSON(j)
	if err == nil {
		err = m.clusters[0].Store.Put(ctx, journalKey, bytes.NewReader(data))
	}
	if err != nil {
		return fmt.Errorf("noting the change in the store of cluster %s: %w", m.clusters[0].Name, err)
	}
	return nil
}

// command is what was typed after "pool".
func (j journal) command() string {
	switch {
	case j.Instance == "":
		return fmt.Sprintf("scale %d", j.Size)
	case j.Replace:
		return "evict " + j.Instance + " --replace"
	}
	return "evict " + j.Instance
}
