package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"etcd-manager/backup"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/store"
)

// past reads a versioned store as it was. Nothing writes through it.
type past struct {
	store.Store
	versions store.Versioner
	at       time.Time

	mu  sync.Mutex
	ids map[string]string // By key, of what has been listed.
}

func newPast(ctx context.Context, s store.Store, at time.Time) (*past, error) {
	unversioned := backup.Refuse("%s keeps no versions, so it cannot be read as it was: leave --as-of out, and restore with --to-time", s)
	versions, ok := s.(store.Versioner)
	if !ok {
		return nil, unversioned
	}
	// A bucket may hold years of pruned versions, and the only backups among them.
	versions.SetMaxListed(math.MaxInt)
	all, err := versions.Versions(ctx, controlfile.SharedPrefix)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, unversioned
	} else if err != nil {
		return nil, err
	}
	// A bucket whose versioning was suspended still has what it kept until then.
	if !slices.ContainsFunc(all, func(v store.Version) bool { return !v.Current }) && store.Unversioned(ctx, s) {
		return nil, unversioned
	}
	return &past{Store: s, versions: versions, at: at, ids: map[string]string{}}, nil
}

// currentAt picks, from a listing of versions, those that a plain read would have found at a time.
func currentAt(all []store.Version, at time.Time) (current []store.Version) {
	for _, v := range all {
		if v.Modified.After(at) {
			continue
		}
		if last := len(current) - 1; last >= 0 && current[last].Key == v.Key {
			current = current[:last]
		}
		if !v.Marker && (v.Ended.IsZero() || v.Ended.After(at)) {
			current = append(current, v)
		}
	}
	return current
}

func (p *past) List(ctx context.Context, prefix string) (objects []store.Object, err error) {
	all, err := p.versions.Versions(ctx, prefix)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, v := range currentAt(all, p.at) {
		objects, p.ids[v.Key] = append(objects, v.Object), v.ID
	}
	return objects, nil
}

func (p *past) id(key string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ids[key]
}

func (p *past) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if p.id(key) == "" {
		if _, err := p.List(ctx, key); err != nil {
			return nil, err
		}
	}
	id := p.id(key)
	if id == "" {
		return nil, fmt.Errorf("%s/%s: %w", p, key, store.ErrNotFound)
	}
	return p.versions.GetVersion(ctx, key, id)
}

// checkApart knows the source by its versions, since a store in which everything was deleted
// looks like any empty place.
func (p *past) checkApart(ctx context.Context, to Destination) error {
	own, err := p.versions.Versions(ctx, controlfile.SharedPrefix)
	if err != nil || len(own) == 0 {
		return err
	}
	parents, err := to.Parents()
	if err != nil {
		return err
	}
	for _, place := range append(parents, to.Store) {
		other, ok := place.(store.Versioner)
		if !ok {
			return nil
		}
		theirs, err := other.Versions(ctx, controlfile.SharedPrefix)
		if err != nil && !store.LacksVersions(err) {
			return err
		}
		if slices.EqualFunc(own, theirs, func(a, b store.Version) bool { return a.ID == b.ID && a.Modified.Equal(b.Modified) }) {
			return backup.Refuse("%s is the source itself or lies inside it, and is left untouched: give the copy a place of its own", to.Store)
		}
	}
	return nil
}
