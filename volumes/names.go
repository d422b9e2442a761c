package volumes

import (
	"context"
	"errors"
	"fmt"

	"cmp"

	"etcd-manager/internal/model"
)

// ErrSharedName means that several volumes of a cluster give one member's name.
var ErrSharedName = errors.New("several volumes give one member's name")

// checkName fails if another of the cluster's volumes gives the same name as v.
// Nothing tells which of them has the member's data, so neither is taken.
func checkName(v Volume, cluster []Volume) error {
	others := filter(cluster, func(other Volume) bool { return other.Member == v.Member && other.ID != v.ID })
	if len(others) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s and %s are each %.140q; take the cluster's tags off all but the one with its data", ErrSharedName, label(v), describe(others, label), v.Member)
}

// Deleted reports whether a member's volume is gone. Only a known ID can be found
// deleted: the one in the member's name, or else lastID, which the member last reported.
func Deleted(ctx context.Context, p Provider, member model.Name, lastID string) (bool, error) {
	id := cmp.Or(p.VolumeID(member), lastID)
	if id == "" {
		return false, fmt.Errorf("the ID of the volume of member %.140q is not known", member)
	}
	_, err := p.Read(ctx, id)
	if errors.Is(err, ErrDeleted) {
		return true, nil
	}
	return false, err
}
