package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sync/errgroup"

	"etcd-manager/internal/model"
)

// Holding is a volume, and where its member can be reached.
type Holding struct {
	Volume Volume
	// Address is invalid if the volume is on no machine, if its lookup failed,
	// or if another volume gives the same name.
	Address netip.Addr
}

// Peers lists every volume of a cluster. One failed lookup does not hide the
// others: partial results come with an error.
func Peers(ctx context.Context, p Provider, tags []string) ([]Holding, error) {
	listed, listErr := p.List(ctx, tags)
	all := withTags(listed, tags)
	holdings, errs := make([]Holding, len(all)), make([]error, len(all))
	var lookups errgroup.Group
	lookups.SetLimit(8)
	for i, v := range all {
		holdings[i].Volume = v
		errs[i] = checkName(v, all)
		if errs[i] != nil || v.State == Free || v.Holder == "" {
			continue
		}
		lookups.Go(func() error {
			if address, err := p.Address(ctx, Machine{ID: v.Holder, Zone: v.Zone}); err != nil {
				errs[i] = fmt.Errorf("finding the address of member %s: %w", v.Member, err)
			} else {
				holdings[i].Address = address
			}
			return nil
		})
	}
	_ = lookups.Wait() // Each lookup keeps its own error.
	return holdings, errors.Join(listErr, errors.Join(errs...))
}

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
