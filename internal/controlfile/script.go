package controlfile

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// A restore-objects has two more files, which package undelete encodes: what to write, and what was written.
const (
	scriptsDir    = ours + "objects/"
	scriptSuffix  = ".plan"
	outcomeSuffix = ".outcome"
	scriptLimit   = 96 << 20
)

// QueueWithScript stores a command's script, and then queues it under a new ID.
func (f *Files) QueueWithScript(ctx context.Context, c model.Command, script []byte) (model.Command, error) {
	c = f.identify(c)
	if len(script) > scriptLimit {
		return c, fmt.Errorf("the plan is larger than the limit of %d MiB: select fewer at a time", scriptLimit>>20)
	}
	if err := f.put(ctx, scriptsDir+string(c.ID)+scriptSuffix, script); err != nil {
		return c, err
	}
	c, err := f.Queue(ctx, c)
	if errors.Is(err, store.ErrExists) {
		err = nil // Only a retry of this very write can have taken a random ID.
	}
	return c, err
}

// Script returns what QueueWithScript stored, or store.ErrNotFound.
func (f *Files) Script(ctx context.Context, id model.CommandID) ([]byte, error) {
	return f.attachment(ctx, id, scriptSuffix)
}

// Outcome returns what SetOutcome stored first, or store.ErrNotFound.
func (f *Files) Outcome(ctx context.Context, id model.CommandID) ([]byte, error) {
	return f.attachment(ctx, id, outcomeSuffix)
}

// SetOutcome leaves an outcome that exists as it is.
func (f *Files) SetOutcome(ctx context.Context, id model.CommandID, outcome []byte) error {
	if err := f.create(ctx, scriptsDir+string(id)+outcomeSuffix, outcome); !errors.Is(err, store.ErrExists) {
		return err
	}
	return nil
}

func (f *Files) attachment(ctx context.Context, id model.CommandID, suffix string) ([]byte, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	key := scriptsDir + string(id) + suffix
	r, err := f.store.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := fsutil.ReadAll(r, f.name(key), scriptLimit)
	if errors.Is(err, fsutil.ErrTooLarge) {
		return nil, invalidError{err}
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w", f.name(key), err)
	}
	return data, nil
}

// attachedTo is empty unless key is a command's script or outcome.
func attachedTo(key string) model.CommandID {
	if name, ok := strings.CutPrefix(key, scriptsDir); ok {
		for _, suffix := range []string{scriptSuffix, outcomeSuffix} {
			if id, ok := strings.CutSuffix(name, suffix); ok {
				return model.CommandID(id)
			}
		}
	}
	return ""
}

// Discard takes a command off the queue and removes its result. It is only for one that may run twice.
func (f *Files) Discard(ctx context.Context, c model.Command) error {
	if err := f.Withdraw(ctx, c); err != nil {
		return err
	}
	return f.drop(ctx, commandKey(resultsDir, c.ID))
}
