package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"

	"etcd-manager/internal/model"
)

// Holding is a volume, and where its member can be reached.
type Holding struct {
	Volume Volume
	// Address is invalid if the volume is on no machine, if its lookup failed,
	// or if another volume that gives the same name is on a machine too.
	Address netip.Addr
}

// Peers lists every volume with a Selection's Cluster tags. One failed lookup does not
// hide the others: partial results come with an error.
func Peers(ctx context.Context, p Provider, tags []string) ([]Holding, error) {
	listed, listErr := p.List(ctx, tags)
	all := withTags(listed, tags)
	holdings, errs := make([]Holding, len(all)), make([]error, len(all))
	var lookups errgroup.Group
	lookups.SetLimit(8)
	for i, v := range all {
		holdings[i].Volume = v
		errs[i] = checkName(v, all)
		// A free twin is no rival: nothing takes it, and the member may well be serving.
		if !onMachine(v) || checkName(v, filter(all, onMachine)) != nil {
			continue
		}
		lookups.Go(func() error {
			if address, err := p.Address(ctx, Machine{ID: v.Holder, Zone: v.Zone}); err != nil {
				errs[i] = errors.Join(errs[i], fmt.Errorf("finding the address of member %s: %w", v.Member, err))
			} else {
				holdings[i].Address = address
			}
			return nil
		})
	}
	_ = lookups.Wait() // Each lookup keeps its own error.
	return holdings, errors.Join(listErr, errors.Join(errs...))
}

func onMachine(v Volume) bool { return v.State != Free && v.Holder != "" }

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

// checkFit fails for a volume that no node may take, wherever it is.
func checkFit(v Volume) error {
	if v.Shared {
		return fmt.Errorf("volume %s can be attached to several machines at once, so nothing would keep two of them from writing to it: turn multi-attach off, or replace the volume", label(v))
	}
	if err := errors.Join(v.Member.Validate(), model.Name(v.MountName).Validate()); err != nil {
		return fmt.Errorf("volume %s cannot be used: %w", label(v), err)
	}
	return nil
}

// Lost reports whether a member has no volume any more. Where a name can pass to another
// volume, lastID may be out of date, so a namesake with the cluster's tags counts as the
// member's own until it has been looked at.
func Lost(ctx context.Context, p Provider, tags []string, member model.Name, lastID string) (bool, error) {
	if gone, err := Deleted(ctx, p, member, lastID); !gone || p.VolumeID(member) != "" {
		return gone, err
	}
	listed, err := p.List(ctx, tags)
	if err != nil {
		return false, fmt.Errorf("looking for another volume of member %s: %w", member, err)
	}
	return !slices.ContainsFunc(withTags(listed, tags), func(v Volume) bool { return v.Member == member && v.ID != lastID }), nil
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
