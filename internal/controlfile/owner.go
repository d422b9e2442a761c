package controlfile

import (
	"context"
	"errors"
	"fmt"

	"etcd-manager/internal/store"
)

const ownerKey = ours + "owner.json"

// owner is the file that says to which cluster a store belongs.
type owner struct {
	Cluster string `json:"cluster"`
}

// Claim gives a store without an owner to the named cluster. It fails if another has it.
func (f *Files) Claim(ctx context.Context, cluster string) error {
	if err := save(ctx, f, f.create, ownerKey, owner{cluster}); err != nil && !errors.Is(err, store.ErrExists) {
		return err
	}
	o, err := load[owner](ctx, f, ownerKey)
	if err == nil && o.Cluster != cluster {
		err = fmt.Errorf("the store belongs to the cluster %.80q", o.Cluster)
	}
	return err
}

func (f *Files) readOwner(ctx context.Context, listed map[string]store.Object) (string, error) {
	object, found := listed[ownerKey]
	if !found {
		return "", nil
	}
	data, err := f.fetch(ctx, object, fileMaxAge)
	if err != nil {
		return "", err
	}
	o, err := decode[owner](f.name(ownerKey), data)
	if err == nil && o.Cluster == "" {
		err = invalidError{fmt.Errorf("%s names no cluster", f.name(ownerKey))}
	}
	if err != nil {
		return "", fmt.Errorf("%w: delete it, and the cluster whose generation is on record writes it again", err)
	}
	return o.Cluster, nil
}
