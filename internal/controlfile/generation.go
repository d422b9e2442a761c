package controlfile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

func generationKey(number int) string { return fmt.Sprintf("%s%06d.json", generationsDir, number) }

// generationNumber is zero for a key that is not a record's.
func generationNumber(key string) int {
	n, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(key, generationsDir), ".json"))
	if err != nil || n < 1 || key != generationKey(n) {
		return 0
	}
	return n
}

// Record stores g unless its number is taken, and returns the record that the
// store then holds under that number. The caller compares the tokens.
func (f *Files) Record(ctx context.Context, g model.Generation) (model.Generation, error) {
	if err := checkLineage(g); err != nil {
		return model.Generation{}, err
	}
	key := generationKey(g.Number())
	if err := save(ctx, f, f.create, key, g); err != nil && !errors.Is(err, store.ErrExists) {
		return model.Generation{}, err
	}
	data, err := f.get(ctx, key)
	if err != nil {
		return model.Generation{}, err
	}
	return f.decodeGeneration(key, data)
}

func (f *Files) decodeGeneration(key string, data []byte) (model.Generation, error) {
	g, err := decode[model.Generation](f.name(key), data)
	if err != nil {
		return model.Generation{}, err
	}
	if err = checkLineage(g); err == nil && g.Number() != generationNumber(key) {
		err = fmt.Errorf("it describes generation %d", g.Number())
	}
	if err != nil {
		return model.Generation{}, invalidError{fmt.Errorf("%s is damaged: %w", f.name(key), err)}
	}
	return g, nil
}

func checkLineage(g model.Generation) error {
	for _, token := range g.Lineage() {
		if err := token.Validate(); err != nil {
			return err
		}
	}
	return nil
}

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
