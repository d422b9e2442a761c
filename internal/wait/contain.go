package wait

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"
)

// Contain turns a panic into an error. etcd does not outlive the daemon, so a bug in
// any one goroutine would otherwise stop the member.
func Contain(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return f()
}

// LogPanic runs work that has no caller to report to, and logs a panic in it.
func LogPanic(ctx context.Context, work func()) (panicked bool) {
	err := Contain(func() error { work(); return nil })
	if err != nil {
		klog.FromContext(ctx).Error(err, "A part of the manager failed; etcd is not affected")
	}
	return err != nil
}

// KeepRunning runs a part of the daemon until it returns, and starts it again after a panic.
func KeepRunning(ctx context.Context, part func(context.Context)) {
	backoff := Backoff{Min: time.Second, Max: time.Minute}
	for LogPanic(ctx, func() { part(ctx) }) {
		if For(ctx, backoff.Next()) != nil {
			return
		}
	}
}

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
