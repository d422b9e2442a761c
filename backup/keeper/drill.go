package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/restore"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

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
	c, err := k.repo.Catalog(ctx)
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
	if err := k.runDrill(ctx, d, c, s); errors.Is(err, backup.ErrNoIdentity) {
		klog.FromContext(ctx).Info("Skipping the restore drill: backups are encrypted, and there is no --backup-identity-file")
	} else if err != nil {
		return 0, err
	}
	return interval, nil
}

func (k *Keeper) runDrill(ctx context.Context, d Duty, c *catalog.Catalog, s catalog.Snapshot) error {
	point := model.RestorePoint{Backup: s.Name}
	point.Revision, _ = c.Reach(s)
	began := time.Now()
	v, err := restore.Verify(ctx, k.repo, point, restore.Workspace{Dir: k.opts.WorkDir, Binary: d.Binary(), Env: k.opts.Env})
	record := backup.Drill{Time: time.Now().UTC(), Backup: s.Name, Seconds: time.Since(began).Round(time.Millisecond).Seconds()}
	log := klog.FromContext(ctx)
	if errors.Is(err, backup.ErrNoIdentity) || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	} else if err != nil {
		record.Error = fmt.Sprintf("%.1000s", err)
		if err := k.repo.PutDrill(ctx, record); err != nil {
			log.Error(err, "Cannot record a drill that failed")
		}
		return err
	}
	record.Passed, record.Revision, record.Keys, record.Objects = record.Time, v.Revision, v.Keys, v.Objects
	if err := k.repo.PutDrill(ctx, record); err != nil {
		return fmt.Errorf("recording a drill that passed: %w", err)
	}
	k.locked(func() { k.drill = record })
	k.succeeded(ctx, opVerify)
	log.Info("A restore drill passed", "backup", s.Name, "revision", v.Revision, "keys", v.Keys)
	if v.Objects.Undecodable > 0 {
		log.Error(nil, "The backup holds objects that cannot be decoded", "objects", v.Objects.Undecodable, "examples", v.Objects.Examples)
	}
	return nil
}
