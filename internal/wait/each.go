package wait

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
)

// Each runs f on at most limit items at a time. The first failure, which may be a panic,
// ends the context of the calls under way, and no more are started.
func Each[T any](ctx context.Context, limit int, items []T, f func(context.Context, T) error) error {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for _, item := range items {
		if failed.Err() != nil {
			break
		}
		group.Go(func() error { return Contain(func() error { return f(failed, item) }) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
