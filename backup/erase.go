package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/store"
)

// An eraser frees the space of files in a bucket that keeps versions. A backup's file is
// written once, and the eraser deletes that very version. So a second version or a marker
// is another party's work, and what lies under it may be the last good copy: that is only
// ever hidden. This takes no memory or record, which a new keeper would lack or an intruder forge.
type eraser struct {
	r      *Repository
	bucket store.Versioner
	// hides is set once it is known that versions are not ours to list or delete.
	hides atomic.Bool
}

// versions are those of each key, oldest first. Nil means that they are not known.
type versions map[string][]store.Version

func (v versions) of(key string) versions {
	if v == nil {
		return nil
	}
	return versions{key: v[key]}
}

// untouched reports whether each file is as it was first written.
func (v versions) untouched(except string) bool {
	for key, all := range v {
		if key != except && (len(all) > 1 || len(all) == 1 && (all[0].Marker || !all[0].Current)) {
			return false
		}
	}
	return v != nil
}

func (r *Repository) newEraser() *eraser {
	bucket, ok := r.store.(store.Versioner)
	e := &eraser{r: r, bucket: bucket}
	e.hides.Store(!ok)
	return e
}

func (e *eraser) list(ctx context.Context, prefix string) (versions, error) {
	if e.hides.Load() {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, listLimit)
	defer cancel()
	all, err := e.bucket.Versions(ctx, prefix)
	if errors.Is(err, store.ErrTooMany) {
		return nil, nil // The same files would be due again and again, so they are only hidden.
	} else if err != nil {
		return nil, e.fallBack(ctx, fmt.Errorf("listing versions: %w", err))
	}
	listed := versions{}
	for _, v := range all {
		listed[v.Key] = append(listed[v.Key], v)
	}
	return listed, nil
}

// fallBack turns to plain deletes, and returns nil, if err shows that nothing better can be had.
func (e *eraser) fallBack(ctx context.Context, err error) error {
	if errors.Is(err, store.ErrLocked) || !store.LacksVersions(err) && !store.Unversioned(ctx, e.r.store) {
		return err
	}
	e.hides.Store(true)
	return nil
}

// eraseInFolder removes files of one backup, in order, and stops at the first that stays.
func (e *eraser) eraseInFolder(ctx context.Context, name string, keys ...string) error {
	listed, err := e.list(ctx, name+"/")
	if err != nil {
		return err
	}
	// The mark holds nothing, and is the one file that we hide ourselves.
	mark := catalog.Snapshot{Name: name}.PendingKey()
	if !listed.untouched(mark) {
		return e.r.delete(ctx, keys...)
	}
	if last := len(keys) - 1; !slices.Contains(keys, mark) {
		return e.purge(ctx, listed, slices.Concat(keys[:last], []string{mark}, keys[last:]))
	}
	return e.purge(ctx, listed, keys)
}

// erase removes one file.
func (e *eraser) erase(ctx context.Context, listed versions, key string) error {
	if !listed.untouched("") {
		return e.r.delete(ctx, key)
	}
	return e.purge(ctx, listed, []string{key})
}

// purge never hides what is locked: it could not tell that from an intruder's deletion later.
func (e *eraser) purge(ctx context.Context, listed versions, keys []string) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	for _, key := range keys {
		for _, v := range listed[key] {
			var err error
			if !e.hides.Load() {
				if err = e.bucket.DeleteVersion(ctx, key, v.ID); err == nil {
					continue
				}
				err = e.fallBack(ctx, fmt.Errorf("deleting %s: %w", key, err))
			}
			if err == nil && v.Current && !v.Marker {
				err = e.r.delete(ctx, key)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
