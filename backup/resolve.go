package backup

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/backup/internal/segment"
	"etcd-manager/internal/model"
)

// QuietLimit is how long after a generation's last record a time is still taken
// for a quiet spell. An idle cluster writes no log, only a snapshot every 15
// minutes by default; a longer silence may hide changes.
const QuietLimit = 20 * time.Minute

// Request is a state to restore, as an operator names it. A Name alone means that
// snapshot without the log. Set at most one of ToTime and ToRevision; with "latest"
// they pick the snapshot to start from.
type Request struct {
	Name       string
	ToTime     time.Time
	ToRevision int64
}

// Resolved is the exact state that a Request means.
type Resolved struct {
	Point model.RestorePoint
	// Time is when the state was recorded. Revision is zero if it is not known. With
	// Point.Until they are the time asked for, and the lowest that the revision can be.
	Time        time.Time
	Revision    int64
	EtcdVersion model.Version
	// Warning says how the state may fall short of what was asked for.
	Warning string
}

// Resolve pins a request to an exact point, and checks what it can without
// reading the whole backup. It needs no identity file.
func (r *Repository) Resolve(ctx context.Context, req Request) (Resolved, error) {
	if err := req.tidy(); err != nil {
		return Resolved{}, err
	}
	c, err := r.Catalog(ctx)
	if err != nil {
		return Resolved{}, err
	}
	return r.ResolveIn(ctx, c, req)
}

// ResolveIn is Resolve for a store that is already listed.
func (r *Repository) ResolveIn(ctx context.Context, c *catalog.Catalog, req Request) (Resolved, error) {
	if err := req.tidy(); err != nil {
		return Resolved{}, err
	}
	// This machine's clock may be behind, so the store's records count too.
	if latest, _ := c.Latest(); req.ToTime.After(time.Now()) {
		if _, end := c.Reach(latest); req.ToTime.After(end) {
			return Resolved{}, Refuse("%s is in the future, outside the span that can be restored: restore %s for the newest state", show(req.ToTime), model.LatestBackup)
		}
	}
	return r.resolve(ctx, c, req)
}

func (r *Repository) resolve(ctx context.Context, c *catalog.Catalog, req Request) (Resolved, error) {
	s, err := r.base(c, req)
	if err != nil {
		return Resolved{}, err
	}
	res := Resolved{Time: s.Time, Revision: s.Revision}
	if res.EtcdVersion, err = r.check(ctx, s); err != nil {
		return Resolved{}, err
	}
	if err := r.checkStart(ctx, s); err != nil {
		return Resolved{}, err
	}
	switch {
	case req.ToRevision != 0:
		err = r.toRevision(ctx, c, s, req.ToRevision, &res)
	case !req.ToTime.IsZero():
		err = r.toTime(ctx, c, s, req.ToTime, &res)
	case req.Name == model.LatestBackup:
		res.Revision, res.Time = c.Reach(s)
		if max(c.LogEnd(s.Token), c.DamagedLogEnd(s.Token)) > res.Revision {
			err = gapError(res.Revision, res.Time)
		}
	}
	if err != nil {
		return Resolved{}, err
	}
	res.Point.Backup = s.Name
	if !res.Point.Until.IsZero() {
		res.Time = res.Point.Until
	} else if res.Revision != s.Revision {
		res.Point.Revision = res.Revision
	}
	if fork := c.Forks()[s.Token]; req.Name == model.LatestBackup && fork != nil && !fork.Unproven {
		res.Warning = strings.TrimSuffix("this state is of a history that the cluster has left, since it went back in time; "+res.Warning, "; ")
	}
	if req.Name == model.LatestBackup && req.ToRevision == 0 {
		res.Warning = strings.Trim(passedOver(c, s, req, res)+"; "+res.Warning, "; ")
	}
	return res, nil
}

// passedOver tells of a damaged backup that would have restored a later state.
func passedOver(c *catalog.Catalog, base catalog.Snapshot, req Request, res Resolved) string {
	for _, s := range slices.Backward(c.Damaged) {
		later := s.Order.After(base.Order)
		if s.Token != "" && s.Token == base.Token {
			later = s.Revision > res.Revision
		}
		if later && (req.ToTime.IsZero() || !s.Time.After(req.ToTime)) {
			return fmt.Sprintf("backup %s holds a later state, but is damaged", s.Name)
		}
	}
	return ""
}

func (req *Request) tidy() error {
	req.Name = strings.TrimSuffix(strings.TrimSpace(req.Name), "/") // As copied from a listing of the store.
	switch {
	case req.ToRevision < 0:
		return Refuse("revision %d is not positive", req.ToRevision)
	case req.ToRevision != 0 && !req.ToTime.IsZero():
		return Refuse("give --to-time or --to-revision, not both")
	case req.Name == model.LatestBackup, model.CheckKeptName(req.Name) == nil:
		return nil
	}
	return checkName(req.Name)
}

func checkName(name string) error {
	if _, ok := catalog.ParseName(name); !ok {
		return Refuse("%.80q is not a backup's name: give %s, or a name like 2026-01-02T15:04:05Z-000001 from list-backups", name, model.LatestBackup)
	}
	return nil
}

func show(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func gapError(revision int64, at time.Time) error {
	return Refuse("the change log has a gap after revision %d (%s): --to-revision %[1]d restores what precedes it", revision, show(at))
}

// NoBackup is the refusal for a store that holds none.
func (r *Repository) NoBackup() error {
	return Refuse("there is no backup in %s: check --backup-store", r.store)
}

// Find looks a backup up by its own name or the one that it is kept under. It refuses one that is missing or damaged.
func (r *Repository) Find(c *catalog.Catalog, name string) (catalog.Snapshot, error) {
	if kept := c.KeptAs(name); len(kept) > 0 {
		name = kept[len(kept)-1].Name
	}
	s, ok := c.Find(name)
	switch {
	case ok:
		return s, nil
	case checkName(name) != nil:
		return s, checkName(name)
	case slices.ContainsFunc(c.Damaged, func(s catalog.Snapshot) bool { return s.Name == name }):
		return s, Refuse("backup %s is damaged: choose another from list-backups; if its files were put back, run `etcd-manager verify-backup --all`", name)
	case slices.Contains(c.Hollow, name):
		return s, Refuse("backup %s has metadata, but its snapshot is missing: choose another from list-backups", name)
	}
	return s, Refuse("there is no backup %s in %s: choose one from list-backups", name, r.store)
}

// holdsUntil is a time that no change in the snapshot is later than. kOps names
// a backup after the whole second.
func holdsUntil(s catalog.Snapshot) time.Time {
	if s.Foreign() {
		return s.Time.Add(time.Second)
	}
	return s.Time
}

// datedEarly reports whether the log says that a snapshot holds a change from after a
// time, whatever its own date says, and an earlier snapshot can take its place.
func datedEarly(c *catalog.Catalog, s catalog.Snapshot, to time.Time) bool {
	segments, whole := c.Cover(s.Token, s.Revision-1, s.Revision)
	if !whole || len(segments) == 0 || !segments[0].FirstTime.After(to) || segments[0].FirstTime.Sub(s.Time) < ClockSlack {
		return false
	}
	run, _ := c.RunAt(s.Token, s.Revision)
	return slices.ContainsFunc(c.Snapshots, func(o catalog.Snapshot) bool {
		return o.Token == s.Token && o.Revision >= run.First-1 && o.Revision < s.Revision && !o.Time.After(to)
	})
}

// base picks the snapshot to start from.
func (r *Repository) base(c *catalog.Catalog, req Request) (catalog.Snapshot, error) {
	if req.Name != model.LatestBackup {
		return r.Find(c, req.Name)
	}
	s, ok := c.Latest()
	switch {
	case !ok && len(c.Damaged) > 0:
		return s, Refuse("every backup in %s is damaged: use a copy of the store; `etcd-manager verify-backup --all` gives the causes", r.store)
	case !ok:
		return s, r.NoBackup()
	case !req.ToTime.IsZero():
		// An imported snapshot is dated by its import, and is no moment of this cluster's past.
		if s, ok = c.Freshest(func(s catalog.Snapshot) bool {
			return !holdsUntil(s).After(req.ToTime) && (s.Token != "" || s.Foreign()) && !datedEarly(c, s, req.ToTime)
		}); !ok {
			return s, Refuse("%s is outside the span that can be restored: the oldest backup is of %s", show(req.ToTime), show(holdsUntil(c.Snapshots[0])))
		}
	case req.ToRevision != 0:
		below := func(s catalog.Snapshot) bool { return !s.Foreign() && s.Revision <= req.ToRevision }
		if s, ok = c.NewestWhere(func(s catalog.Snapshot) bool {
			end, _ := c.Reach(s)
			return below(s) && end >= req.ToRevision
		}); ok {
			break
		}
		if s, ok = c.NewestWhere(below); !ok {
			return s, Refuse("revision %d is outside the span that can be restored: no backup is known to be that old; see list-backups", req.ToRevision)
		}
	}
	return s, nil
}

// check reads a backup's small files, and returns its etcd version.
func (r *Repository) check(ctx context.Context, s catalog.Snapshot) (model.Version, error) {
	version, err := r.readMeta(ctx, s)
	if err != nil {
		return version, err
	}
	if err := version.Supported(); err != nil && version.Compare(model.Version{Major: 3, Minor: 5}) > 0 {
		return version, Refuse("backup %s is from etcd %s, which is too new for this release: run a newer etcd-manager", s.Name, version)
	}
	if s.Foreign() {
		return version, nil
	}
	f, err := getJSON[facts](ctx, r, s.FactsKey())
	switch {
	case err != nil:
		return version, err
	case s.Size < f.StoredSize:
		return version, Refuse("backup %s cannot be used: it is truncated, to %d of %d bytes", s.Name, s.Size, f.StoredSize)
	}
	return version, nil
}

// checkStart proves that the backup decrypts, and starts as a snapshot does.
func (r *Repository) checkStart(ctx context.Context, s catalog.Snapshot) error {
	if !r.CanRead(s.Encrypted) {
		return nil // The nodes may have the key that this machine lacks.
	}
	d, err := r.Download(ctx, s)
	if err == nil {
		d.Close()
	}
	return err
}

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
