package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
)

// Point is one state: a snapshot, and its log up to a revision.
type Point struct {
	Backup string `json:"backup"`
	// Revision is zero for a backup of kOps' etcd-manager.
	Revision int64     `json:"revision,omitempty"`
	Time     time.Time `json:"time"`
	// Warning says how the state may fall short of what was asked for.
	Warning string `json:"warning,omitempty"`
}

func pointOf(s catalog.Snapshot) Point {
	return Point{Backup: s.Name, Revision: s.Revision, Time: s.Time}
}

// RestorePoint names the point in a request.
func (p Point) RestorePoint() model.RestorePoint {
	return model.RestorePoint{Backup: p.Backup, Revision: p.Revision}
}

func (p Point) String() string {
	if p.Revision == 0 {
		return "backup " + p.Backup
	}
	return fmt.Sprintf("revision %d, of %s", p.Revision, Stamp(p.Time))
}

// Stamp writes a time to the millisecond. It rounds up, so that given back as a time to read
// at, it takes in what happened then.
func Stamp(t time.Time) string {
	return t.Add(time.Millisecond - 1).UTC().Format("2006-01-02T15:04:05.000Z")
}

// Flags names a point on a command line. Side is "to" or "from".
func (t *Timeline) Flags(p Point, side string) string {
	name, revision := fmt.Sprintf("--%s-backup %s", side, p.Backup), fmt.Sprintf("--%s-revision %d", side, p.Revision)
	switch i, placed := t.place[p.Backup]; {
	case p.Revision == 0 || !placed:
		return name
	case t.holder(p.Revision) != i:
		return name + " " + revision
	}
	return revision
}

// holder is the last stretch that has a revision, or -1. Forks and resets use revisions again.
func (t *Timeline) holder(revision int64) int {
	for i, s := range slices.Backward(t.stretches) {
		if s.start().Revision <= revision && revision <= s.end.Revision {
			return i
		}
	}
	return -1
}

// At finds the state that a request means, as a restore would. It differs in two ways: no name
// means the latest, and a time of which only snapshots are kept means the snapshot before it.
func (t *Timeline) At(ctx context.Context, req backup.Request) (Point, error) {
	switch req.Name = cmp.Or(req.Name, model.LatestBackup); {
	case req.Name != model.LatestBackup, req.ToRevision != 0 && !req.ToTime.IsZero():
		return t.resolve(ctx, req)
	case req.ToRevision != 0:
		return t.atRevision(ctx, req.ToRevision)
	case !req.ToTime.IsZero():
		return t.atTime(ctx, req.ToTime)
	}
	newest := t.Newest()
	if end := t.catalog.DamagedEnd(t.stretches[len(t.stretches)-1].snapshots[0].Token); end > newest.Revision {
		newest.Warning = fmt.Sprintf("a later backup, of revision %d, is damaged, so this is %s", end, newest)
	}
	return newest, t.Whole()
}

func (t *Timeline) resolve(ctx context.Context, req backup.Request) (Point, error) {
	r, err := t.repo.ResolveIn(ctx, t.catalog, req)
	if err == nil && !r.Point.Until.IsZero() {
		err = backup.Refuse("the change log cannot be read: %w", backup.ErrNoIdentity)
	}
	return Point{Backup: r.Point.Backup, Revision: r.Revision, Time: r.Time, Warning: r.Warning}, err
}

func (t *Timeline) atRevision(ctx context.Context, revision int64) (Point, error) {
	if i := t.holder(revision); i >= 0 {
		return t.resolve(ctx, backup.Request{Name: t.stretches[i].at(revision, time.Time{}).Backup, ToRevision: revision})
	}
	for i := len(t.stretches) - 2; i >= 0; i-- {
		if b := t.breakAfter(i); b.From.Revision != 0 && b.From.Revision < revision && revision < b.To.Revision {
			return Point{}, backup.Refuse("revision %d is not kept, since %s: ask for one of those two", revision, b)
		}
	}
	if err := t.Whole(); err != nil && revision > t.Newest().Revision {
		return Point{}, err
	}
	return Point{}, t.outside(fmt.Sprint("revision ", revision))
}

func (t *Timeline) outside(what string) error {
	return backup.Refuse("%s is outside what is kept, which runs from %s, to %s", what, t.Oldest(), t.Newest())
}

// started is the last stretch that had begun by a time, or -1.
func (t *Timeline) started(by time.Time) int {
	for i, s := range slices.Backward(t.stretches) {
		if !s.start().Time.After(by) {
			return i
		}
	}
	return -1
}

func (t *Timeline) atTime(ctx context.Context, at time.Time) (Point, error) {
	p, err := t.Near(ctx, at)
	i := t.started(at)
	switch {
	case err != nil || !at.After(t.stretches[i].end.Time):
		return p, err
	case i < len(t.stretches)-1:
		b := t.breakAfter(i)
		if b.Kind == Gap {
			return Point{}, backup.Refuse("the state of %s is not known, since %s: ask for one of those two", Stamp(at), b)
		}
		p.Warning = fmt.Sprintf("%s, so the earlier state is used", b)
	case at.Sub(p.Time) > backup.QuietLimit:
		return Point{}, fmt.Errorf("%w: give no time for the latest state", t.outside(Stamp(at)))
	default:
		p.Warning = fmt.Sprintf("no change is recorded after %s, so the state of that time is used", Stamp(p.Time))
		err = t.Whole()
	}
	return p, err
}

// Near is the last state that is known by a time, however long before. It refuses a time before
// Oldest, or in the future.
func (t *Timeline) Near(ctx context.Context, at time.Time) (Point, error) {
	i := t.started(at)
	switch {
	case i < 0:
		return Point{}, t.outside(Stamp(at))
	case at.After(time.Now()) && at.After(t.Newest().Time): // This machine's clock may be behind.
		return Point{}, t.outside(Stamp(at) + " is in the future, and so")
	case !at.Before(t.stretches[i].end.Time) || !t.stretches[i].logged():
		return t.stretches[i].end, nil
	}
	return t.resolve(ctx, backup.Request{Name: model.LatestBackup, ToTime: at})
}
