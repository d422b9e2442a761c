package operator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	pollInterval = 400 * time.Millisecond
	// patience is several of the managers' looks at the store.
	patience = 20 * time.Second
)

// Progress is how far a followed command has come.
type Progress struct {
	Percent int
	Message string
}

// Follow calls report at each change until the command ends, and returns the
// message of its success. It outlasts an outage of the store, as the command does,
// and gives up once the command has made no progress for the limit.
func Follow(ctx context.Context, files *controlfile.Files, c model.Command, limit time.Duration, report func(Progress)) (string, error) {
	var last, reached Progress
	for moved := time.Now(); ; {
		result, pending, err := look(ctx, files, c)
		next := last
		switch {
		case result.Done() && result.State == model.CommandSucceeded:
			return result.Message, nil
		case result.Done():
			return "", fmt.Errorf("%s failed: %s", c.Kind, result.Message)
		case ctx.Err() != nil:
			return "", gaveUp(c, "stopped waiting", last)
		case errors.Is(err, controlfile.ErrInvalid):
			return "", err
		case err != nil:
			next.Message = fmt.Sprintf("still trying: %v", err)
		case !pending:
			return "", fmt.Errorf("%s was withdrawn: `etcd-manager status` shows whether it had gone too far to stop", c.Kind)
		case result != nil:
			next = Progress{min(max(result.Percent, 0), 100), result.Message}
		case Expired(c, time.Now()):
			return "", fmt.Errorf("%s expired, since no manager took it up within a day", c.Kind)
		case time.Since(c.Created) > patience:
			next.Message = "no manager has taken it up yet: see `etcd-manager status`"
		default:
			next.Message = "queued"
		}
		if next != last {
			report(next)
			last = next
		}
		if err == nil && next != reached {
			reached, moved = next, time.Now()
		}
		if time.Since(moved) > limit {
			return "", gaveUp(c, fmt.Sprintf("there was no progress within the --timeout of %s", limit), last)
		}
		_ = wait.For(ctx, pollInterval) // The next round reports the context's end.
	}
}

func gaveUp(c model.Command, why string, last Progress) error {
	if last.Message != "" {
		why += " (" + last.Message + ")"
	}
	return fmt.Errorf("%s, but %s goes on: `etcd-manager delete-command %s` withdraws it", why, c.Kind, c.ID)
}

// look reads the result last, since a command leaves the queue only after it.
func look(ctx context.Context, files *controlfile.Files, c model.Command) (result *model.CommandResult, pending bool, err error) {
	if pending, err = files.Pending(ctx, c); err == nil {
		result, err = files.Result(ctx, c.ID)
	}
	return result, pending, err
}
