package keeper

import (
	"context"
	"strings"

	"k8s.io/klog/v2"

	"etcd-manager/internal/wait"
)

// attempt runs f and reports its failure, unless that came from the duty's end.
func (k *Keeper) attempt(ctx context.Context, op Operation, f func() error) error {
	err := wait.Contain(f)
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
		delete(k.failures, op)
		if err != nil {
			k.failures[op], _, _ = strings.Cut(err.Error(), "\ngoroutine ") // A panic's stack is for the log.
		}
	})
	switch {
	case err != nil && !failing:
		klog.FromContext(ctx).Error(err, "Backups are failing", "operation", op)
	case err == nil && failing:
		klog.FromContext(ctx).Info("Backups work again", "operation", op)
	}
}
