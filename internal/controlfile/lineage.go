package controlfile

import (
	"context"
	"errors"
	"slices"

	"etcd-manager/internal/model"
)

// LastGeneration is the last record that can be used, or nil. It passes over a damaged
// one, which Read reports, so that backups can be listed and exported all the same.
func (f *Files) LastGeneration(ctx context.Context) (*model.Generation, error) {
	objects, err := f.store.List(ctx, generationsDir)
	if err != nil {
		return nil, err
	}
	for _, o := range slices.Backward(objects) {
		if generationNumber(o.Key) == 0 {
			continue
		}
		if g, err := f.readGeneration(ctx, o); !errors.Is(err, ErrInvalid) {
			return g, err
		}
	}
	return nil, nil
}
