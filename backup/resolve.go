package backup

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"etcd-manager/backup/internal/catalog"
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
