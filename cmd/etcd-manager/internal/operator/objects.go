package operator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	// uptakeLimit is two of the managers' looks at the store, with room for a slow one.
	uptakeLimit   = 12 * time.Second
	uptakePause   = 200 * time.Millisecond
	discardLimit  = 10 * time.Second
	maybeUnstored = "so the last few seconds of changes may be missing from the plan"
)

// checkKnown refuses a kind of request that the manager of a voter would pass over.
func (c *Cluster) checkKnown(kind model.CommandKind) error {
	if kind != model.CommandRestoreObjects || c.status == nil {
		return nil
	}
	var older []model.Name
	for _, m := range c.status.Members {
		if m.Role.Votes() && m.Answers && m.Protocol < model.CurrentProtocol {
			older = append(older, m.Name)
		}
	}
	if len(older) > 0 {
		return fmt.Errorf("the manager of %s is too old for %s: upgrade it", model.JoinNames(older), kind)
	}
	return nil
}

// CatchUp has the coordinator store every change that was made so far, and leaves no request
// behind. Where no manager can be asked it returns a warning, since the store is then all there is.
// It calls queued once the request is in the store.
func (c *Cluster) CatchUp(ctx context.Context, limit time.Duration, queued func(context.Context)) (warning string, err error) {
	switch {
	case c.status == nil:
		return c.noStatus + ", " + maybeUnstored, nil
	case c.status.Verdict == model.Down:
		return "the cluster is down, " + maybeUnstored, nil
	}
	if err := c.checkKnown(model.CommandRestoreObjects); err != nil {
		return "", err
	}
	flush, err := c.Files.Queue(ctx, model.Command{Kind: model.CommandFlush, Generation: c.generation(), Cluster: c.Name})
	if err != nil {
		return "", err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), discardLimit)
		defer cancel()
		err = errors.Join(err, c.Files.Discard(ctx, flush))
	}()
	queued(ctx)
	for began := time.Now(); ; {
		result, err := c.Files.Result(ctx, flush.ID)
		switch waited := time.Since(began); {
		case err != nil:
			return "", err
		case result.Done() && result.State == model.CommandSucceeded:
			return "", nil
		case result.Done():
			return "", fmt.Errorf("the latest changes could not be stored: %s", result.Message)
		case result == nil && waited > uptakeLimit:
			return "no manager answers, " + maybeUnstored, nil
		case waited > limit:
			return "", fmt.Errorf("the latest changes were not stored within the --timeout of %s: see `etcd-manager status`", limit)
		}
		if err := wait.For(ctx, uptakePause); err != nil {
			return "", err
		}
	}
}

// QueueWithScript is Queue for a restore-objects.
func (c *Cluster) QueueWithScript(ctx context.Context, command model.Command, script []byte) (queued model.Command, added bool, err error) {
	return c.queue(command, func(command model.Command) (model.Command, error) {
		return c.Files.QueueWithScript(ctx, command, script)
	})
}
