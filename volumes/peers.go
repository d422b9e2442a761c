package volumes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sync/errgroup"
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
