package backup

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
)

const revisionLimit = 10 * time.Second

// history returns the token under which the cluster's backups are filed. That is the
// generation's own, until the whole cluster goes back in time: it then uses revisions
// for a second time, and a replay must never mix those with the first.
func (k *Keeper) history(ctx context.Context, d Duty, c *catalog.Catalog) (model.Token, error) {
	current, next := c.History(d.Token)
	newest, _ := c.NewestOf(current)
	end := max(newest.Revision, c.LogEnd(current))
	revision, err := d.revision(ctx, end)
	if err != nil {
		return "", err
	}
	if revision < end {
		klog.FromContext(ctx).Error(nil, "etcd has gone back in time, so its backups start a new history; restore-backup with the name and --to-revision below brings the later changes back",
			"etcdRevision", revision, "backup", newest.Name, "toRevision", end, "history", next)
		current = next
	}
	k.locked(func() { k.generation, k.filedUnder = d.Token, current })
	return current, nil
}

// knownHistory is history, from memory where it can be.
func (k *Keeper) knownHistory(ctx context.Context, d Duty) (token model.Token, err error) {
	k.locked(func() {
		if k.generation == d.Token {
			token = k.filedUnder
		}
	})
	if token != "" {
		return token, nil
	}
	c, err := k.repo.catalog(ctx)
	if err != nil {
		return "", err
	}
	return k.history(ctx, d, c)
}

// revision is the member's own if that has reached expected. Else it is a quorum's,
// since the member may merely lag.
func (d Duty) revision(ctx context.Context, expected int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, revisionLimit)
	defer cancel()
	status, err := d.status(ctx)
	if err != nil || status.Header.Revision >= expected {
		return status.GetHeader().GetRevision(), err
	}
	read, err := d.Client.Get(ctx, "\x00", clientv3.WithCountOnly())
	if err != nil {
		return 0, fmt.Errorf("asking a quorum for its revision: %w", err)
	}
	return read.Header.Revision, nil
}

func (d Duty) status(ctx context.Context) (*etcdserverpb.StatusResponse, error) {
	return etcdserverpb.NewMaintenanceClient(d.Client.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
}
