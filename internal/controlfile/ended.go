package controlfile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// tombstone takes the place of a request or a pause that the key may not delete. Neither
// is ever so short, so a listing tells it apart. The first release takes it for a broken
// request, which it does not run.
const tombstone = "no longer in force\n"

func mayBeBuried(key string) bool {
	return key == pausedKey || isUpstreamCommand(key) || commandID(commandsDir, key) != ""
}

func isTombstone(o store.Object) bool { return o.Size == int64(len(tombstone)) && mayBeBuried(o.Key) }

// end deletes a request or the pause, or else writes over it if mayBury agrees.
func (f *Files) end(ctx context.Context, key string, mayBury func() error) error {
	refusal := f.store.Delete(ctx, key)
	if !store.Refused(refusal) {
		return refusal
	}
	if _, err := f.get(ctx, key); errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil && !errors.Is(err, ErrInvalid) {
		return err
	}
	if err := mayBury(); err != nil {
		return fmt.Errorf("%w (%w)", err, refusal)
	}
	return f.put(ctx, key, []byte(tombstone))
}

// drop deletes a file that does no harm if it has to stay.
func (f *Files) drop(ctx context.Context, key string) error {
	if err := f.store.Delete(ctx, key); !store.Refused(err) {
		return err
	}
	return nil
}

// SetPaused holds or releases the coordinator's automatic steps.
func (f *Files) SetPaused(ctx context.Context, paused bool) error {
	// Each needless write would add a version.
	listed, err := f.store.List(ctx, pausedKey)
	switch {
	case err != nil:
		return err
	case paused == slices.ContainsFunc(listed, func(o store.Object) bool { return o.Key == pausedKey && !isTombstone(o) }):
		return nil
	case paused:
		err = save(ctx, f, f.put, pausedKey, struct {
			Since time.Time `json:"since"`
		}{f.now().UTC()})
	default:
		err = f.end(ctx, pausedKey, func() error { return f.allSeeResume(ctx) })
	}
	return f.announce(ctx, err)
}

// allSeeResume fails while a voter would take the tombstone for a pause.
func (f *Files) allSeeResume(ctx context.Context) error {
	status, err := f.Status(ctx)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if older := status.OlderVoters(); len(older) > 0 {
		return fmt.Errorf("the manager of %s is too old to resume unless %s is deleted: upgrade it, or use a key that may delete", model.JoinNames(older), f.name(pausedKey))
	}
	return nil
}
