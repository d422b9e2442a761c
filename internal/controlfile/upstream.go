package controlfile

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// upstreamCommandFile is read and deleted, but never written: two managers of
// kOps that find one set their data aside.
const upstreamCommandFile = "_command.json"

func isUpstreamCommand(key string) bool { return path.Base(key) == upstreamCommandFile }

// parseUpstreamCommand derives the ID from the file's place and meaning, so
// that every manager finds the same one.
func parseUpstreamCommand(key string, data []byte) (c model.Command, err error) {
	m, err := parseMessage(data, "timestamp", "restoreBackup")
	if err != nil {
		return c, err
	}
	nanos, err := m.integer("timestamp")
	if err != nil {
		return c, err
	}
	if m["restoreBackup"] == nil {
		return c, errors.New("restoreBackup is missing")
	}
	restore, err := parseMessage(m["restoreBackup"], "clusterSpec", "backup")
	if err != nil {
		return c, fmt.Errorf("restoreBackup: %w", err)
	}
	backup, err := restore.text("backup")
	if err != nil {
		return c, err
	}
	created := time.Unix(0, nanos).UTC()
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\n%d\n%s", key, nanos, backup))
	c = model.Command{
		ID: newID(created, sum[:4]), Kind: model.CommandRestore, Created: created,
		Upstream: true, Restore: model.RestorePoint{Backup: backup},
	}
	return c, checkCommand(c)
}

// upstreamKey finds the file of one of upstream's commands, or returns "".
func (f *Files) upstreamKey(ctx context.Context, id model.CommandID) (string, error) {
	objects, err := f.store.List(ctx, root)
	if err != nil {
		return "", err
	}
	for _, o := range objects {
		if !isUpstreamCommand(o.Key) || isTombstone(o) {
			continue
		}
		c, err := f.command(ctx, o, 0)
		if err == nil && c.ID == id {
			return o.Key, nil
		}
		if err != nil && !errors.Is(err, ErrInvalid) && !errors.Is(err, store.ErrNotFound) {
			return "", err
		}
	}
	return "", nil
}
