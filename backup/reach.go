package backup

import (
	"context"
	"fmt"
	"time"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/backup/internal/segment"
	"etcd-manager/internal/model"
)

// Cover finds the segments that lead from a snapshot to a revision.
func Cover(c *catalog.Catalog, s catalog.Snapshot, revision int64) ([]catalog.Segment, error) {
	end, endTime := c.Reach(s)
	switch segments, whole := c.Cover(s.Token, s.Revision, revision); {
	case s.Foreign():
		return nil, Refuse("backup %s has no change log: restore it without --to-revision", s.Name)
	case revision < s.Revision:
		return nil, Refuse("revision %d is outside the span of backup %s, which starts at %d: choose an older backup, or %s", revision, s.Name, s.Revision, model.LatestBackup)
	case whole:
		return segments, nil
	case max(c.LogEnd(s.Token), c.DamagedLogEnd(s.Token)) >= revision:
		return nil, gapError(end, endTime)
	}
	return nil, Refuse("revision %d is outside the span that can be restored: from backup %s it ends at revision %d", revision, s.Name, end)
}

func (r *Repository) toRevision(ctx context.Context, c *catalog.Catalog, s catalog.Snapshot, revision int64, res *Resolved) error {
	segments, err := Cover(c, s, revision)
	if err != nil || len(segments) == 0 {
		return err
	}
	last := segments[len(segments)-1]
	res.Revision, res.Time = revision, last.LastTime
	if !r.CanRead(last.Encrypted) {
		return nil
	}
	txns, err := r.ReadSegment(ctx, last)
	if err == nil {
		res.Time = txns[revision-last.First].Time
	}
	return err
}

// toTime finds the last revision that was observed by a time. Changes are observed
// after they are made, so none that was made later can be included.
func (r *Repository) toTime(ctx context.Context, c *catalog.Catalog, s catalog.Snapshot, to time.Time, res *Resolved) error {
	if to.Before(holdsUntil(s)) {
		return Refuse("%s is outside the span of backup %s, which starts at %s: choose an older backup, or %s", show(to), s.Name, show(holdsUntil(s)), model.LatestBackup)
	}
	if s.Token == "" {
		return Refuse("%s is outside the span that can be restored: backup %s has no change log, so restore it by name alone", show(to), s.Name)
	}
	run, _ := c.RunAt(s.Token, s.Revision)
	// Segments overlap, so this takes each that starts within what is reached so far.
	for _, seg := range run.Segments {
		if seg.First <= res.Revision+1 && seg.Last > res.Revision && !seg.LastTime.After(to) {
			res.Revision, res.Time = seg.Last, seg.LastTime
		}
	}
	if res.Revision >= run.Last {
		return afterLastChange(c, s, to, res)
	}
	for _, seg := range run.Segments {
		switch {
		case seg.Last <= res.Revision:
		case seg.First <= res.Revision+1:
			if err := r.within(ctx, seg, to, res); err != nil {
				return err
			}
		case to.Sub(seg.LastTime) > ClockSlack && res.Point.Until.IsZero():
			return Refuse("a wrong clock has dated the change log, so %s is after revision %d, but may be after %d too: give --to-revision", show(to), res.Revision, seg.Last)
		}
	}
	return nil
}

// within moves on through a segment that ends after the time. Without the key it leaves
// that to whoever has it.
func (r *Repository) within(ctx context.Context, seg catalog.Segment, to time.Time, res *Resolved) error {
	if !r.CanRead(seg.Encrypted) {
		if !seg.FirstTime.After(to) {
			res.Point.Until = to.UTC()
		}
		return nil
	}
	txns, err := r.ReadSegment(ctx, seg)
	if err != nil {
		return err
	}
	for _, txn := range txns[res.Revision+1-seg.First:] {
		if txn.Time.After(to) {
			res.Warning = ""
			if txn.Late {
				res.Warning = fmt.Sprintf("changes from revision %d on were recorded late, at %s, and are left out though some may precede the time asked for: --to-revision is exact", txn.Revision, show(txn.Time))
			}
			break
		}
		res.Revision, res.Time = txn.Revision, txn.Time
	}
	return nil
}

// afterLastChange judges a time past the end of the log: either nothing changed
// since, or changes went unrecorded.
func afterLastChange(c *catalog.Catalog, s catalog.Snapshot, to time.Time, res *Resolved) error {
	quietUntil := res.Time
	for _, later := range c.Snapshots {
		if later.Token == s.Token && later.Revision == res.Revision && later.Time.After(quietUntil) {
			quietUntil = later.Time
		}
	}
	newest, _ := c.NewestOf(s.Token)
	switch {
	case !to.After(quietUntil):
		return nil
	case max(newest.Revision, c.LogEnd(s.Token), c.DamagedEnd(s.Token)) > res.Revision:
		return gapError(res.Revision, quietUntil)
	case to.Sub(quietUntil) > QuietLimit:
		return Refuse("%s is outside the span that can be restored, which ends at %s: --to-revision %d restores that state", show(to), show(quietUntil), res.Revision)
	}
	res.Warning = fmt.Sprintf("no change is recorded after %s, so the state of that time is used", show(quietUntil))
	return nil
}

// ReadSegment returns the transactions of one segment of the change log.
func (r *Repository) ReadSegment(ctx context.Context, s catalog.Segment) ([]segment.Txn, error) {
	data, err := r.fetchSegment(ctx, s)
	if err != nil {
		return nil, err
	}
	decoded, err := offline.DecodeSegment(s.Key(), data)
	if err != nil {
		return nil, refusal{err}
	}
	return decoded.Txns, nil
}
