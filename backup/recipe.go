package backup

import (
	"context"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/model"
)

// Recipe is what makes up one restore point: a snapshot, and the segments that lead to a revision.
type Recipe struct {
	Catalog  *catalog.Catalog
	Base     catalog.Snapshot
	Revision int64
	Segments []catalog.Segment
}

// Recipe finds the parts of a point, and refuses one that the target etcd could not open.
func (r *Repository) Recipe(ctx context.Context, point model.RestorePoint, target model.Version) (rec Recipe, err error) {
	if point.Backup == model.LatestBackup { // kOps' etcd-manager-ctl queues whatever was typed.
		resolved, err := r.Resolve(ctx, Request{Name: model.LatestBackup, ToRevision: point.Revision, ToTime: point.Until})
		if err != nil {
			return rec, err
		}
		point = resolved.Point
	}
	if err := checkName(point.Backup); err != nil {
		return rec, err
	}
	if rec.Catalog, err = r.Catalog(ctx); err != nil {
		return rec, err
	}
	if rec.Base, err = r.Find(rec.Catalog, point.Backup); err != nil {
		return rec, err
	}
	version, err := r.check(ctx, rec.Base)
	if err != nil {
		return rec, err
	}
	if err := offline.CheckVersion(version, target); err != nil {
		return rec, Refuse("backup %s cannot be used: %w", point.Backup, err)
	}
	if !point.Until.IsZero() {
		resolved, err := r.resolve(ctx, rec.Catalog, Request{Name: point.Backup, ToTime: point.Until})
		if err != nil {
			return rec, err
		}
		point = resolved.Point
		if !point.Until.IsZero() {
			return rec, Refuse("the change log of backup %s cannot be used: %w", point.Backup, ErrNoIdentity)
		}
	}
	rec.Revision = point.Revision
	if rec.Revision != 0 {
		rec.Segments, err = Cover(rec.Catalog, rec.Base, rec.Revision)
	}
	return rec, err
}
