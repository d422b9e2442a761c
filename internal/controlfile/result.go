package controlfile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

const (
	// keptResults bounds what every Read has to list.
	keptResults      = 50
	maxMessageLength = 4000
)

// Result is how far a command has come, or nil if it was not taken up.
func (f *Files) Result(ctx context.Context, id model.CommandID) (*model.CommandResult, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	// In this order, since the final result is written before the progress goes.
	progress, progressErr := f.loadResult(ctx, progressDir, id)
	if progressErr != nil && !errors.Is(progressErr, ErrInvalid) {
		return nil, progressErr
	}
	if final, err := f.finalResult(ctx, id); err != nil || final != nil {
		return final, err
	}
	return progress.Result, progressErr
}

func (f *Files) finalResult(ctx context.Context, id model.CommandID) (*model.CommandResult, error) {
	c, err := f.loadResult(ctx, resultsDir, id)
	return c.Result, err
}

// loadResult returns the zero Command if there is no such file.
func (f *Files) loadResult(ctx context.Context, dir string, id model.CommandID) (model.Command, error) {
	key := commandKey(dir, id)
	c, err := load[model.Command](ctx, f, key)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return model.Command{}, nil
	case err != nil:
		return model.Command{}, err
	case c.ID != id || c.Result == nil || c.Result.Done() != (dir == resultsDir):
		return model.Command{}, invalidError{fmt.Errorf("%s is damaged: it is not this command's result", f.name(key))}
	}
	return c, nil
}

// SetResult records how far c has come. A final result is a file of its own and
// create-only, so no late writer can undo it; it also takes c off the queue.
func (f *Files) SetResult(ctx context.Context, c model.Command, result model.CommandResult) error {
	if err := checkID(c.ID); err != nil {
		return err
	}
	if result.Updated.IsZero() {
		result.Updated = f.now().UTC()
	}
	result.Message = fmt.Sprintf("%.*s", maxMessageLength, result.Message)
	c.Result = &result
	if !result.Done() {
		if final, err := f.finalResult(ctx, c.ID); err != nil || final != nil {
			return err
		}
		return save(ctx, f, f.put, commandKey(progressDir, c.ID), c)
	}
	if err := save(ctx, f, f.create, commandKey(resultsDir, c.ID), c); err != nil && !errors.Is(err, store.ErrExists) {
		return err
	}
	if err := f.Withdraw(ctx, c); err != nil {
		return fmt.Errorf("taking command %s off the queue: %w", c.ID, err)
	}
	if err := f.pruneResults(ctx); err != nil && !store.Refused(err) {
		klog.FromContext(ctx).Error(err, "Could not remove old results of commands")
	}
	return nil
}

// pruneResults spares the result of any command that is still queued, since
// nothing else keeps that command from running again.
func (f *Files) pruneResults(ctx context.Context) error {
	objects, err := f.store.List(ctx, root)
	if err != nil {
		return err
	}
	results := newestFirst(objects, resultsDir)
	kept := results[:min(keptResults, len(results))]
	old := slices.Concat(results[len(kept):], newestFirst(objects, progressDir))
	for _, o := range objects {
		id := attachedTo(o.Key)
		if isAsk(o.Key) || isTombstone(o) && commandID(commandsDir, o.Key) != "" || id != "" && !slices.ContainsFunc(kept, func(result store.Object) bool { return commandID(resultsDir, result.Key) == id }) {
			old = append(old, o)
		}
	}
	if len(old) == 0 {
		return nil
	}
	queued := map[model.CommandID]bool{}
	for _, o := range slices.DeleteFunc(objects, isTombstone) {
		id := commandID(commandsDir, o.Key)
		if isUpstreamCommand(o.Key) {
			c, err := f.command(ctx, o, 0)
			if err != nil && !errors.Is(err, ErrInvalid) {
				return err
			}
			id = c.ID
		}
		queued[id] = true
	}
	for _, o := range old {
		id := commandID(resultsDir, o.Key) + commandID(progressDir, o.Key) + attachedTo(o.Key)
		// A listing is not one moment: recent progress, or a script, may be of a command that it missed.
		if id != "" && queued[id] || commandID(resultsDir, o.Key) == "" && f.now().Sub(o.Modified) < model.CommandLifetime {
			continue
		}
		if err := f.store.Delete(ctx, o.Key); err != nil {
			return err
		}
	}
	return nil
}

// newestFirst picks the command files of dir, by the time of writing.
func newestFirst(objects []store.Object, dir string) (picked []store.Object) {
	for _, o := range slices.Backward(objects) {
		if commandID(dir, o.Key) != "" {
			picked = append(picked, o)
		}
	}
	slices.SortStableFunc(picked, func(a, b store.Object) int { return b.Modified.Compare(a.Modified) })
	return picked
}

// Finished returns up to limit of the commands that ended last, oldest first,
// and a warning for each result that cannot be read.
func (f *Files) Finished(ctx context.Context, limit int) (commands []model.Command, warnings []string, err error) {
	objects, err := f.store.List(ctx, resultsDir)
	if err != nil {
		return nil, nil, err
	}
	results := newestFirst(objects, resultsDir)
	for _, o := range slices.Backward(results[:min(limit, len(results))]) {
		c, err := f.loadResult(ctx, resultsDir, commandID(resultsDir, o.Key))
		switch {
		case errors.Is(err, ErrInvalid):
			warnings = append(warnings, err.Error())
		case err != nil:
			return nil, nil, err
		case c.Result != nil:
			commands = append(commands, c)
		}
	}
	return commands, warnings, nil
}
