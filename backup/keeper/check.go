package keeper

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/wait"
)

// checkInterval is the time between the checks of two shares of the stored files.
const checkInterval = 24 * time.Hour

func (k *Keeper) keepChecking(ctx context.Context, _ *session) {
	retry := wait.Backoff{Min: 5 * time.Minute, Max: checkInterval}
	for pause := time.Duration(0); wait.For(ctx, pause) == nil; {
		if k.attempt(ctx, opCheck, func() (err error) { pause, err = k.checkIfDue(ctx); return err }) != nil {
			pause = retry.Next()
		} else {
			retry.Reset()
		}
	}
}

// checkIfDue returns how long it need not be called again. Shares follow each other by the
// records, so a day on which no manager ran skips none.
func (k *Keeper) checkIfDue(ctx context.Context) (time.Duration, error) {
	var last backup.DailyCheck
	var oldest time.Time
	k.locked(func() { last, oldest = k.check, k.oldest })
	if left := remaining(checkInterval, cmp.Or(last.Time, oldest)); left > 0 {
		return left, nil
	}
	share := max(last.Share, 0)%backup.Shares + 1
	found, err := k.repo.Check(ctx, backup.CheckOptions{Share: share})
	if err != nil {
		return 0, err
	}
	log := klog.FromContext(ctx)
	for _, f := range found.Damaged {
		log.Error(errors.New(f.Problem), "A stored file is damaged", "file", f.File)
	}
	if len(found.Unread) > 0 {
		log.Error(errors.New(found.Unread[0].Problem), "Stored files could not be checked", "first", found.Unread[0].File, "files", len(found.Unread))
	}
	if len(found.Damaged)+len(found.Mended) > 0 {
		c, err := k.repo.Catalog(ctx)
		if err != nil {
			return 0, err
		}
		k.noteDamage(ctx, c)
	}
	if found.MarkError != "" {
		return 0, errors.New(found.MarkError)
	}
	record := backup.DailyCheck{
		Time: time.Now().UTC(), Share: share, Files: found.Files(), Bytes: found.Bytes, Partly: found.Partly, Damaged: len(found.Damaged), Unread: len(found.Unread),
	}
	if err := k.repo.PutCheck(ctx, record); err != nil {
		return 0, err
	}
	k.locked(func() { k.check = record })
	k.succeeded(ctx, opCheck)
	log.Info("Checked a share of the stored files", "share", share, "of", backup.Shares, "files", record.Files, "damaged", record.Damaged)
	if err := errors.Join(k.repo.RemoveOldRecords(ctx), k.removeUnusedFiles(ctx)); err != nil {
		log.Error(err, "Old records and files stay until the next check")
	}
	return checkInterval, nil
}

// noteDamage counts what is missing, or marked as damaged by whichever check, and has a new snapshot
// taken if the latest state can no longer be restored.
func (k *Keeper) noteDamage(ctx context.Context, c *catalog.Catalog) {
	losses, err := k.repo.Losses(ctx, c)
	if err != nil {
		klog.FromContext(ctx).Error(err, "The count of damaged files stays as it was")
		return
	}
	count := len(losses)
	var needed bool
	k.locked(func() {
		lost := c.DamagedLogEnd(k.newest.Token) > k.newest.Revision || slices.ContainsFunc(c.Damaged, func(s catalog.Snapshot) bool { return s.Name == k.newest.Name })
		needed, k.damaged = lost && count != k.damaged, count
	})
	if needed {
		k.askForSnapshot()
	}
}
