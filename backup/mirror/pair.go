package mirror

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

// Destination is the store that is copied into.
type Destination struct {
	Store store.Store
	// Parents opens the folders that it lies in.
	Parents func() ([]store.Store, error)
}

// side is one of the two stores.
type side struct {
	store.Store
	control *controlfile.Files
	backups *backup.Repository
}

func newSide(s store.Store) side {
	backups, _ := backup.Open(s, backup.Encryption{}) // Only keys can fail.
	return side{s, controlfile.New(s), backups}
}

// records are the small files of a store that are no backups.
func (s side) records(ctx context.Context) (controlfile.Lasting, error) {
	l, err := s.control.Lasting(ctx)
	if err != nil {
		return l, err
	}
	switch file, err := s.backups.RecipientsFile(ctx); {
	case backup.IsRefusal(err):
		l.Damaged = append(l.Damaged, err)
	case err != nil:
		return l, err
	case file != nil: // Before the spec, so that no cluster runs there unencrypted.
		l.Files = slices.Insert(l.Files, max(len(l.Files)-1, 0), *file)
	}
	return l, nil
}

// list goes against the order of writes, so that what a listed file needs is listed too.
func (s side) list(ctx context.Context) (l listing, err error) {
	if l.log, err = s.List(ctx, catalog.LogPrefix); err == nil {
		l.snapshots, err = s.List(ctx, catalog.SnapshotPrefix)
	}
	if err == nil {
		l.sets, err = s.List(ctx, catalog.FilesPrefix)
	}
	return l, err
}

// pair is a store and its copy.
type pair struct {
	from, to side
	parents  func() ([]store.Store, error)
}

func newPair(from store.Store, to Destination) pair {
	return pair{newSide(from), newSide(to.Store), to.Parents}
}

// Check fails, with a refusal or a store's error, unless one store may be copied into the other. It only reads.
func Check(ctx context.Context, from store.Store, to Destination) error {
	p := newPair(from, to)
	err := p.checkPlace(ctx)
	if err == nil {
		_, _, err = p.checkOwner(ctx)
	}
	return err
}

// checkUnused fails once a cluster has the copy as its --backup-store.
func (p pair) checkUnused(ctx context.Context) error {
	used, err := p.to.control.Reported(ctx)
	if used {
		return backup.Refuse("a cluster reports to %s, so it is the store itself or has become one, and is left untouched: "+
			"copy to another place or, if no cluster uses it any more, delete its %s", p.to, reportKeys)
	}
	return err
}

const reportKeys = controlfile.OwnPrefix + "status.json, reports/ and any queued requests"

// checkPlace goes by what the stores hold, so no spelling of a URL or an endpoint gets past it.
func (p pair) checkPlace(ctx context.Context) error {
	if err := p.checkUnused(ctx); err != nil {
		return err
	}
	parents, err := p.parents()
	if err != nil {
		return err
	}
	for _, parent := range parents {
		// A key may well be limited to the copy's own folder.
		found, err := p.isStore(ctx, parent)
		if err != nil && !errors.Is(err, store.ErrDenied) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
		if found {
			return backup.Refuse("%s lies inside the store %s, and is left untouched: give the copy a place of its own", p.to, parent)
		}
	}
	return nil
}

// isStore is true of any store of ours, and of the source even if only kOps has used it. Another
// of kOps' is no bar, since on bare metal the clusters' folders lie in one.
func (p pair) isStore(ctx context.Context, s store.Store) (bool, error) {
	if own, err := s.List(ctx, controlfile.OwnPrefix); err != nil || len(own) > 0 {
		return len(own) > 0, err
	}
	shared, err := s.List(ctx, controlfile.SharedPrefix)
	if err != nil || len(shared) == 0 {
		return false, err
	}
	source, err := p.from.List(ctx, controlfile.SharedPrefix)
	return identical(shared, source), err
}

// identical is true of two listings of one place. A copy's files are younger than the originals.
func identical(a, b []store.Object) bool {
	return slices.EqualFunc(a, b, func(a, b store.Object) bool { return a.Key == b.Key && a.Modified.Equal(b.Modified) })
}

// checkOwner fails unless the copy is new or is shown to be this store's, and returns the records of both.
func (p pair) checkOwner(ctx context.Context) (from, to controlfile.Lasting, err error) {
	if to, err = p.to.records(ctx); err != nil {
		return from, to, err
	}
	if from, err = p.from.records(ctx); err != nil {
		return from, to, err
	}
	var reason string
	switch {
	case to.Anonymous:
		reason = fmt.Sprintf("may belong to another cluster (%v)", to.Damaged[0])
	case to.Owner != "" && from.Owner != "" && to.Owner != from.Owner:
		reason = fmt.Sprintf("belongs to the cluster %.80q", to.Owner)
	case to.Latest != nil && !slices.Contains(from.Latest.Lineage(), to.Latest.Token):
		reason = fmt.Sprintf("holds generation %s, of another cluster or a later life of this one", to.Latest.Token)
	case to.Latest == nil && (to.Marker == "" || to.Marker != from.Marker):
		reason, err = p.checkUnnamed(ctx, to)
	}
	if reason != "" {
		err = backup.Refuse("%s %s, and is left untouched: give the copy a place of its own", p.to, reason)
	}
	return from, to, err
}

// checkUnnamed judges a place that no record ties to the source, such as a new one.
func (p pair) checkUnnamed(ctx context.Context, to controlfile.Lasting) (reason string, err error) {
	all, err := p.to.List(ctx, "")
	if err != nil {
		return "", err
	}
	for _, o := range all {
		if folder, _, found := strings.Cut(o.Key, "/"+controlfile.SharedPrefix); found {
			return fmt.Sprintf("has a store inside it, in %.200q", folder), nil
		}
		if folder, _, found := strings.Cut(o.Key, "/"+controlfile.OwnPrefix); found {
			return fmt.Sprintf("has a store inside it, in %.200q", folder), nil
		}
	}
	backups := slices.DeleteFunc(all, func(o store.Object) bool { return !catalog.IsMetaKey(o.Key) })
	if len(backups) == 0 && to.Marker == "" {
		return "", nil
	}
	ours, err := p.from.List(ctx, catalog.SnapshotPrefix)
	shared := func(o store.Object) bool { _, found := find(ours, o.Key); return found }
	if err != nil || to.Marker == "" && slices.ContainsFunc(backups, shared) {
		return "", err
	}
	return "holds another cluster's files", nil
}

// copyRecords writes the records that the copy lacks, and the settings that have changed.
func (p pair) copyRecords(ctx context.Context, from, to controlfile.Lasting) (written []controlfile.File, err error) {
	for _, file := range from.Files {
		switch i := slices.IndexFunc(to.Files, func(f controlfile.File) bool { return f.Key == file.Key }); {
		case i >= 0 && (!file.Replaced || bytes.Equal(file.Data, to.Files[i].Data)):
			continue
		case file.Replaced:
			err = p.to.Put(ctx, file.Key, bytes.NewReader(file.Data))
		default:
			if err = p.to.Create(ctx, file.Key, file.Data); errors.Is(err, store.ErrExists) {
				_, _, err = p.checkOwner(ctx) // Another writer was first, which may be another cluster.
			}
		}
		if err != nil {
			return written, err
		}
		written = append(written, file)
	}
	return written, nil
}

// list reads both stores at once.
func (p pair) list(ctx context.Context) (from, to listing, err error) {
	done := make(chan error, 1)
	go func() { done <- wait.Contain(func() (err error) { to, err = p.to.list(ctx); return err }) }()
	from, err = p.from.list(ctx)
	err = cmp.Or(<-done, err)
	return from, to, err
}
