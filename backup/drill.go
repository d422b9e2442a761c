package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const drillKey = "drill/last.json"

// drillRecord keeps drills to their interval across restarts and leaders.
type drillRecord struct {
	// Passed is when the last drill passed, and Backup is what it restored.
	Passed time.Time `json:"passed,omitzero"`
	Backup string    `json:"backup,omitempty"`
}

// readDrill takes a missing or damaged record for none.
func (r *Repository) readDrill(ctx context.Context) (drillRecord, error) {
	data, err := r.get(ctx, drillKey, maxSmallFile)
	if err != nil && !IsRefusal(err) {
		return drillRecord{}, err
	}
	if record, err := fsutil.DecodeJSON[drillRecord](drillKey, data); err == nil {
		return record, nil
	}
	return drillRecord{}, nil
}

func (k *Keeper) keepDrilling(ctx context.Context, s *session) {
	interval := k.opts.VerifyInterval
	retry := wait.Backoff{Min: min(interval, 5*time.Minute), Max: interval}
	for pause := time.Duration(0); wait.For(ctx, pause) == nil; {
		err := k.attempt(ctx, opVerify, func() (err error) { pause, err = k.drillIfDue(ctx, s.Duty, s.history); return err })
		if err != nil {
			pause = retry.Next()
		} else {
			retry.Reset()
		}
	}
}

// drillIfDue returns how long it need not be called again.
func (k *Keeper) drillIfDue(ctx context.Context, d Duty, history model.Token) (time.Duration, error) {
	interval := k.opts.VerifyInterval
	var last time.Time
	k.locked(func() { last = k.drill.Passed })
	if left := remaining(interval, last); left > 0 {
		return left, nil
	}
	c, err := k.repo.catalog(ctx)
	if err != nil {
		return 0, err
	}
	s, ok := c.NewestOf(history)
	if !ok {
		return min(interval, lookInterval), nil
	}
	// The first drill comes an interval after the first backup, not while the cluster forms.
	if left := remaining(interval, c.Snapshots[0].Time); last.IsZero() && left > 0 {
		return left, nil
	}
	if err := k.runDrill(ctx, d, c, s); errors.Is(err, errNoIdentity) {
		klog.FromContext(ctx).Info("Skipping the restore drill: backups are encrypted, and there is no --backup-identity-file")
	} else if err != nil {
		return 0, err
	}
	return interval, nil
}

func (k *Keeper) runDrill(ctx context.Context, d Duty, c *catalog.Catalog, s catalog.Snapshot) error {
	point := model.RestorePoint{Backup: s.Name}
	point.Revision, _ = c.Reach(s)
	v, err := k.repo.Verify(ctx, point, Workspace{Dir: k.opts.WorkDir, Binary: d.Binary(), Env: k.opts.Env})
	if err != nil {
		return err
	}
	record := drillRecord{Passed: time.Now().UTC(), Backup: s.Name}
	data, err := fsutil.EncodeJSON(record)
	if err == nil {
		err = k.repo.put(ctx, drillKey, bytes.NewReader(data))
	}
	if err != nil {
		return fmt.Errorf("recording a drill that passed: %w", err)
	}
	k.locked(func() { k.drill = record })
	k.succeeded(ctx, opVerify)
	klog.FromContext(ctx).Info("A restore drill passed", "backup", s.Name, "revision", v.Revision, "keys", v.Keys)
	return nil
}
