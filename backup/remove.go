package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

// removalBatch is how many segments share one listing of their versions.
const removalBatch = 500

// Remove deletes what retention gives up. Segments go first, so that none is left
// without the snapshot that it needs. What a lock or the key keeps stays as it is, a
// backup like any other, and store.Refused is then true of the error.
func (r *Repository) Remove(ctx context.Context, plan catalog.Plan) error {
	e := r.newEraser()
	segments := slices.SortedStableFunc(slices.Values(plan.Segments), func(a, b catalog.Segment) int { return a.LastTime.Compare(b.LastTime) })
	var listed versions
	list := func(batch []catalog.Segment) (err error) {
		prefix := batch[0].Key()
		for _, s := range batch {
			prefix = store.CommonPrefix(prefix, s.Key())
		}
		listed, err = e.list(ctx, prefix)
		return err
	}
	kept := removeOldest(ctx, segments, list, func(ctx context.Context, s catalog.Segment) error {
		return e.erase(ctx, listed.of(s.Key()), s.Key())
	})
	if kept != nil && !store.Refused(kept) {
		return kept
	}
	return cmp.Or(removeOldest(ctx, plan.Snapshots, nil, func(ctx context.Context, s catalog.Snapshot) error { return r.remove(ctx, e, s) }), kept)
}

// removeOldest removes items, which are in the order in which their locks end. What follows
// a refusal is likely to be refused too, so it goes on in strides that double: a month of
// locked backups costs a dozen requests, and a hold on a few does not keep the rest.
func removeOldest[T any](ctx context.Context, items []T, prepare func(batch []T) error, remove func(context.Context, T) error) (refusal error) {
	for size, stride := removalBatch, 1; len(items) > 0; {
		batch := items[:min(size, len(items))]
		if prepare != nil {
			if err := prepare(batch); err != nil {
				return err
			}
		}
		refusals, places := make([]error, len(batch)), make([]int, len(batch))
		for i := range places {
			places[i] = i
		}
		var end atomic.Int64
		end.Store(int64(len(batch)))
		err := wait.Each(ctx, parallelCalls, places, func(ctx context.Context, i int) error {
			if int64(i) > end.Load() {
				return nil
			}
			err := remove(ctx, batch[i])
			if !store.Refused(err) {
				return err
			}
			refusals[i] = err // Not returned, since that would cut the others' removals short.
			end.Store(int64(i))
			return nil
		})
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(refusals, store.Refused); i >= 0 {
			refusal = cmp.Or(refusal, refusals[i])
			items, size, stride = items[min(i+stride, len(items)):], 1, 2*stride
		} else {
			items, size, stride = items[len(batch):], removalBatch, 1
		}
	}
	return refusal
}

// remove deletes the metadata first, and last the file that marks the rest as ours
// to finish. Any other file in the folder stays.
func (r *Repository) remove(ctx context.Context, e *eraser, s catalog.Snapshot) error {
	mark := s.FactsKey()
	if s.Foreign() {
		mark = s.PendingKey()
		marks, err := r.list(ctx, mark) // An attempt that was refused has left one.
		if err == nil && len(marks) == 0 {
			err = r.markPending(ctx, s)
		}
		if err != nil {
			return err
		}
	}
	if !s.Order.Equal(s.Time) {
		return e.eraseInFolder(ctx, s.Name, s.MetaKey(), s.DataKey(), s.OrderKey(), mark)
	}
	return e.eraseInFolder(ctx, s.Name, s.MetaKey(), s.DataKey(), mark)
}

// RemoveLeftovers deletes unfinished backups and uploads that nothing has touched since
// a time. It tells of a refusal as Remove does.
func (r *Repository) RemoveLeftovers(ctx context.Context, leftovers []catalog.Leftover, before time.Time) error {
	e := r.newEraser()
	kept := removeOldest(ctx, leftovers, nil, func(ctx context.Context, l catalog.Leftover) error {
		if named, _ := catalog.ParseName(l.Name); named.After(before) || l.Touched.After(before) {
			return nil
		}
		return e.eraseInFolder(ctx, l.Name, l.Keys...)
	})
	if kept != nil && !store.Refused(kept) {
		return kept
	}
	ctx, cancel := context.WithTimeout(ctx, listLimit)
	defer cancel()
	if err := r.store.Sweep(ctx, before); err != nil {
		return fmt.Errorf("removing interrupted uploads: %w", err)
	}
	return kept
}
