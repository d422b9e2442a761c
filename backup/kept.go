package backup

import (
	"context"
	"strings"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
)

// keepRecord is the content of a keep's mark.
type keepRecord struct {
	Request model.CommandID `json:"request"`
}

// KeptAs returns the backup that is kept under a label, or "".
func (r *Repository) KeptAs(ctx context.Context, label string) (string, error) {
	kept, err := r.keptAs(ctx, label)
	if err != nil || len(kept) == 0 {
		return "", err
	}
	return kept[len(kept)-1].Name, nil
}

func (r *Repository) keptAs(ctx context.Context, label string) ([]catalog.Snapshot, error) {
	if err := model.CheckKeptName(label); err != nil {
		return nil, refusal{err}
	}
	c, err := r.Snapshots(ctx, catalog.SnapshotPrefix)
	return c.KeptAs(label), err
}

// LabelTaken is the refusal of a label that a backup has.
func LabelTaken(label, backup string) error {
	return Refuse("backup %s is kept as %s already: choose another name, or first run `etcd-manager release-backup %[2]s`", backup, label)
}

// Keep has take make a backup, and marks it so that retention leaves it alone. A request
// that is repeated finds the backup that it made before.
func (r *Repository) Keep(ctx context.Context, label string, request model.CommandID, take func() (string, error)) (name string, err error) {
	if name, err = r.KeptAs(ctx, label); err != nil {
		return "", err
	}
	if name != "" {
		record, err := getJSON[keepRecord](ctx, r, catalog.Snapshot{Name: name}.KeepKey(label))
		if record.Request != request && (err == nil || IsRefusal(err)) {
			err = LabelTaken(label, name)
		}
		return name, err
	}
	if name, err = take(); err != nil {
		return "", err
	}
	return name, putJSON(ctx, r, catalog.Snapshot{Name: name}.KeepKey(label), keepRecord{request})
}

// Release gives the backup that is kept under a label back to retention. It deletes nothing.
func (r *Repository) Release(ctx context.Context, label string) error {
	kept, err := r.keptAs(ctx, label)
	for _, s := range kept {
		if err == nil {
			err = r.put(ctx, s.ReleasedKey(), strings.NewReader(""))
		}
	}
	return err
}
