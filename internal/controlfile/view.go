package controlfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// A listing's size and time can hide a change, since S3 keeps whole seconds. So
// even a file that looks the same is fetched again after a while. Once that was
// done in a later second, any further write shows, and a bucket is spared the requests.
const (
	specMaxAge = 8 * time.Second // Every other Read.
	fileMaxAge = 10 * time.Minute

	settledAfter  = 2 * time.Second
	settledMaxAge = 6 * time.Hour
)

// View is everything that the control files say, from one listing.
type View struct {
	// Owner is the name of the cluster to which the store belongs. It is empty for a
	// new store, and for one that only kOps or the first release has used.
	Owner string
	// Spec is zero if it is missing or broken.
	Spec        model.Spec
	SpecMissing bool
	SpecError   error
	// Quota is zero if none is configured, or its file is broken, of which Warnings tell.
	Quota        int64
	QuotaMissing bool
	// Created is true if the marker exists, even an empty one.
	Created     bool
	MarkerEmpty bool
	Paused      bool
	// Latest is the record with the highest number, or nil.
	Latest *model.Generation
	// Commands are those queued, oldest first. One whose Result is Done has
	// ended, and only waits for SetResult to take it off the queue.
	Commands []model.Command
	// Asked is when a reader last called AskForReports, by the store's clock.
	Asked time.Time
	// Warnings name the files that were passed over.
	Warnings []string
}

// Read lists control/ and fetches what changed. It fails unless its answer is
// complete, so what a View lacks is known to be absent.
func (f *Files) Read(ctx context.Context) (View, error) {
	objects, err := f.store.List(ctx, root)
	if err != nil {
		return View{}, err
	}
	whole := slices.Clone(objects)
	objects = slices.DeleteFunc(objects, isTombstone)
	var v View
	listed := make(map[string]store.Object, len(objects))
	latest := 0
	for _, o := range objects {
		listed[o.Key] = o
		latest = max(latest, generationNumber(o.Key))
		if isAsk(o.Key) && o.Modified.After(v.Asked) {
			v.Asked = o.Modified
		}
	}
	f.forgetUnlisted(listed)

	marker, created := listed[markerKey]
	v.Created, v.MarkerEmpty = created, created && marker.Size == 0
	_, v.Paused = listed[pausedKey]
	if v.Owner, err = f.readOwner(ctx, listed); err != nil {
		return View{}, err
	}
	if err := f.readSpec(ctx, &v, listed); err != nil {
		return View{}, err
	}
	if err := f.readQuota(ctx, &v, listed); err != nil {
		return View{}, err
	}
	if latest > 0 {
		if v.Latest, err = f.readGeneration(ctx, listed[generationKey(latest)]); err != nil {
			return View{}, err
		}
	}
	for _, o := range objects {
		if err := f.readCommand(ctx, &v, o, listed); err != nil {
			return View{}, err
		}
	}
	slices.SortFunc(v.Commands, func(a, b model.Command) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
	})
	f.noteRequests(whole)
	return v, nil
}

func (f *Files) readSpec(ctx context.Context, v *View, listed map[string]store.Object) error {
	o, ok := listed[specKey]
	if !ok {
		v.SpecMissing = true
		return nil
	}
	data, err := f.fetch(ctx, o, specMaxAge)
	if err == nil {
		v.Spec, err = f.decodeSpec(data)
	}
	if errors.Is(err, ErrInvalid) {
		v.SpecError, err = err, nil
	}
	return err
}

func (f *Files) readGeneration(ctx context.Context, o store.Object) (*model.Generation, error) {
	data, err := f.fetch(ctx, o, fileMaxAge)
	if err != nil {
		return nil, err
	}
	g, err := f.decodeGeneration(o.Key, data)
	return &g, err
}

// readCommand adds o to v if it is a command. One with an unreadable result is
// passed over too, since it may have run.
func (f *Files) readCommand(ctx context.Context, v *View, o store.Object, listed map[string]store.Object) error {
	maxAge := fileMaxAge
	if isUpstreamCommand(o.Key) {
		maxAge = specMaxAge // Its name is only a second, so it can be written over.
	} else if commandID(commandsDir, o.Key) == "" {
		return nil
	}
	c, err := f.command(ctx, o, maxAge)
	_, started := listed[commandKey(progressDir, c.ID)]
	_, ended := listed[commandKey(resultsDir, c.ID)]
	if err == nil && (started || ended) {
		c.Result, err = f.Result(ctx, c.ID)
	}
	switch {
	case err == nil:
		v.Commands = append(v.Commands, c)
	case errors.Is(err, ErrInvalid):
		v.Warnings = append(v.Warnings, fmt.Sprintf("%v; the command does not run: delete %s to silence this", err, o.Key))
	case !errors.Is(err, store.ErrNotFound): // Else it ended, or was withdrawn, meanwhile.
		return err
	}
	return nil
}

type cached struct {
	object  store.Object
	data    []byte
	fetched time.Time
	// seen is when the file was first found to look like this.
	seen time.Time
}

// fetch returns a listed file, from memory if it looks the same and was
// fetched within maxAge.
func (f *Files) fetch(ctx context.Context, o store.Object, maxAge time.Duration) ([]byte, error) {
	if o.Size > sizeLimit(o.Key) {
		return nil, f.tooLarge(o.Key)
	}
	now := f.now()
	f.mu.Lock()
	c, ok := f.cache[o.Key]
	writes := f.writes
	f.mu.Unlock()
	if !ok || !looksSame(c.object, o) {
		c = cached{seen: now}
	} else if maxAge > 0 && c.fetched.Sub(c.seen) >= settledAfter && !o.Modified.IsZero() && f.Paid() {
		maxAge = settledMaxAge
	}
	if !c.fetched.IsZero() && now.Sub(c.fetched) < maxAge {
		return c.data, nil
	}
	data, err := f.get(ctx, o.Key)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if writes == f.writes {
		f.cache[o.Key] = cached{o, data, now, c.seen}
	}
	return data, nil
}

func (f *Files) forget(key string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writes++
	delete(f.cache, key)
}

func (f *Files) forgetUnlisted(listed map[string]store.Object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.cache, func(key string, _ cached) bool {
		_, ok := listed[key]
		return !ok
	})
}
