package backup

import (
	"context"
	"fmt"
	"runtime"

	"k8s.io/klog/v2"
)

// attempt runs f and reports its failure, unless that came from the duty's end.
func (k *Keeper) attempt(ctx context.Context, op Operation, f func() error) error {
	err := safely(f)
	if err != nil && ctx.Err() == nil {
		k.result(ctx, op, err)
	}
	return err
}

func (k *Keeper) succeeded(ctx context.Context, op Operation) { k.result(ctx, op, nil) }

func (k *Keeper) result(ctx context.Context, op Operation, err error) {
	k.setFailure(ctx, op, err)
	if k.opts.OnResult != nil {
		k.opts.OnResult(op, err)
	}
}

// setFailure logs when a job starts or ceases to fail.
func (k *Keeper) setFailure(ctx context.Context, op Operation, err error) {
	var failing bool
	k.locked(func() {
		failing = k.failures[op] != ""
		if delete(k.failures, op); err != nil {
			k.failures[op] = err.Error()
		}
	})
	switch {
	case err != nil && !failing:
		klog.FromContext(ctx).Error(err, "Backups are failing", "operation", op)
	case err == nil && failing:
		klog.FromContext(ctx).Info("Backups work again", "operation", op)
	}
}

// safely turns a panic into an error, so that a fault in backups cannot stop etcd.
func safely(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			stack := make([]byte, 2048)
			err = fmt.Errorf("internal error: %v in %q", p, stack[:runtime.Stack(stack, false)])
		}
	}()
	return f()
}
