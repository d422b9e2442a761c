package controlfile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/store"
)

const (
	// tidyEvery is after how many reports their versions are removed, and unfreedLimit
	// after how many the reports move on, should that fail for a reason that we do not know.
	tidyEvery    = 25
	unfreedLimit = 100
	// refusalRest is how long a lock, or a key without the right, is left in peace.
	refusalRest = 6 * time.Hour
	// requestTrail is how long the versions of requests stay. They tell who did what.
	requestTrail = 30 * 24 * time.Hour
	// supersededAfter is how far a report must be behind the newest for its writer to count as gone.
	supersededAfter = 10 * time.Minute
)

// Tidy removes old versions of the status and of requests, if that is due, and so finds out
// where reports must go. A refusal is no error. It leaves alone all that a restore needs.
func (r *Reporter) Tidy(ctx context.Context) error {
	bucket, versioned := r.f.store.(store.Versioner)
	if !versioned || !r.due() {
		return nil
	}
	err := r.f.purge(ctx, bucket, ours, disposable)
	// A bucket without versions needs none of these rights.
	plain := errors.Is(err, errors.ErrUnsupported) || err != nil && !errors.Is(err, store.ErrLocked) && store.Unversioned(ctx, r.f.store)
	unlisted := plain && err != nil
	if plain {
		err = nil
	}
	if dropped := r.f.dropReports(ctx, bucket); !plain {
		err = cmp.Or(err, dropped)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.untidied, r.tidied, r.resting = 0, r.f.now(), store.Refused(err) || unlisted
	if err == nil {
		r.unfreed = 0
	}
	r.apart = store.Refused(err) || err != nil && (r.apart || r.unfreed >= unfreedLimit)
	if store.Refused(err) {
		return nil
	}
	return err
}

func (r *Reporter) due() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.resting {
		return r.f.now().Sub(r.tidied) >= refusalRest || !r.apart && r.untidied >= versionsPerKey
	}
	return r.untidied >= tidyEvery || r.untidied > 0 && r.tidied.IsZero()
}

// disposable picks among the versions of our control files, given the store's time.
func disposable(v store.Version, now time.Time) bool {
	if v.Current && !v.Marker {
		return false
	}
	ofRequest := slices.ContainsFunc([]string{commandsDir, progressDir, resultsDir, scriptsDir, pausedKey}, func(prefix string) bool { return strings.HasPrefix(v.Key, prefix) })
	return v.Key == statusKey || ofRequest && now.Sub(v.Modified) >= requestTrail
}

// purge deletes versions from the oldest on, and stops at the first that stays. So a lock costs
// one request, and no marker goes before what it hides, which would bring a request back.
func (f *Files) purge(ctx context.Context, bucket store.Versioner, prefix string, pick func(v store.Version, now time.Time) bool) error {
	all, err := bucket.Versions(ctx, prefix)
	if err != nil || len(all) == 0 {
		return err
	}
	for i := 1; i < len(all); i++ {
		if before := all[i-1]; before.Key == all[i].Key && before.Modified.After(all[i].Modified) {
			all[i].Modified = before.Modified // A key's own order holds, whatever the store's clock did.
		}
	}
	slices.SortStableFunc(all, func(a, b store.Version) int { return a.Modified.Compare(b.Modified) })
	for _, v := range all {
		if pick(v, all[len(all)-1].Modified) {
			if err := bucket.DeleteVersion(ctx, v.Key, v.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

// dropReports removes what it can of reportsDir, but for the reports that may be the last.
func (f *Files) dropReports(ctx context.Context, bucket store.Versioner) (err error) {
	files, err := f.reportFiles(ctx)
	for _, o := range files {
		if o.Key == statusKey {
			continue
		}
		superseded := files[len(files)-1].Modified.Sub(o.Modified) >= supersededAfter
		if err == nil {
			err = f.purge(ctx, bucket, o.Key, func(v store.Version, _ time.Time) bool { return superseded || !v.Current })
		}
		if err == nil {
			continue
		}
		if !superseded || !store.LacksVersions(err) {
			return err
		}
		// Once it is hidden, a lifecycle rule can free it, and readers need not list it.
		if err := f.store.Delete(ctx, o.Key); err != nil {
			return err
		}
	}
	return err
}
