package volumes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// decide asks the provider what it must, and chooses.
func (c *claimer) decide(ctx context.Context) (view, choice, error) {
	cluster, mine, err := c.listMine(ctx)
	if err != nil {
		return view{}, choice{}, err
	}
	w := view{
		self: c.self, tags: c.tags.Own, slotTag: c.opts.SlotTag, follows: c.opts.follows(),
		cluster: cluster, mine: mine, had: c.note.Volume, stuck: c.stuck,
	}
	here, free := filter(mine, c.self.holds), filter(mine, isFree)
	c.matched, c.watch = len(mine), here
	c.setState(slices.ContainsFunc(here, func(v Volume) bool { return v.State == Attached }), false)
	if tags := c.opts.pairTags(); len(tags) > 0 && (w.follows || len(here)+len(free) > 0) {
		// For a volume that is here already, its pair only decides a warning.
		pairs, err := c.list(ctx, Select(c.provider, tags, "").Cluster)
		if err != nil && len(here) == 0 {
			return w, choice{}, err
		}
		w.pairs = filter(pairs, c.self.reaches)
	}
	if len(here) > 0 {
		return w, choose(w), nil
	}
	if w.follows {
		c.watch = w.pairs
	}
	next := choose(w)
	if next.action != attach {
		c.started = time.Time{}
		return w, next, nil
	}
	if len(mine) > 1 && c.opts.Voters != nil {
		if c.started.IsZero() {
			c.started = time.Now()
		}
		w.voters, w.patient = c.opts.Voters(ctx), time.Since(c.started) < voterPatience
		next = choose(w)
	}
	return w, c.request.restrict(next, w, time.Now()), nil
}

// listMine lists the cluster's volumes, and those that this node may take. A listing can
// lag or skip, so the one that the node has noted is read afresh unless it shows as here.
func (c *claimer) listMine(ctx context.Context) (cluster, mine []Volume, err error) {
	if c.self.ID == "" {
		self, err := c.provider.Self(ctx)
		if err != nil {
			return nil, nil, fmt.Errorf("identifying this machine: %w", err)
		}
		c.self = self
	}
	cluster, err = c.list(ctx, c.tags.Cluster)
	mine = filter(withTags(cluster, c.tags.Own), c.self.reaches)
	if err != nil && !slices.ContainsFunc(mine, c.self.holds) {
		return nil, nil, err
	}
	noted := c.note.Volume
	if noted == "" {
		return cluster, mine, nil
	}
	i := slices.IndexFunc(mine, func(v Volume) bool { return v.ID == noted })
	if i < 0 && c.request == nil && !c.canStartFromNote() {
		return cluster, mine, nil // An old note must not hold up a claim.
	}
	if i < 0 || !c.self.holds(mine[i]) {
		fresh, err := c.provider.Read(ctx, noted)
		if err != nil && !errors.Is(err, ErrDeleted) {
			return nil, nil, fmt.Errorf("reading volume %s: %w", c.note.Member, err)
		}
		mine = filter(mine, func(v Volume) bool { return v.ID != noted })
		if err == nil {
			mine = withTags(append(mine, fresh), c.tags.Own)
		}
		i = slices.IndexFunc(mine, func(v Volume) bool { return v.ID == noted })
	}
	switch {
	case i < 0 || mine[i].Holder != "" && !c.self.holds(mine[i]):
		c.forget(ctx)
	case !c.self.holds(mine[i]) || mine[i].State != Attached:
		c.note.Address = netip.Addr{} // The cloud has answered, and it wins.
	}
	return cluster, mine, nil
}

// list returns the volumes that carry every tag, at least those of this machine's zone.
func (c *claimer) list(ctx context.Context, tags []string) (all []Volume, err error) {
	if zonal, ok := c.provider.(ZoneLister); ok {
		all, err = zonal.ListZone(ctx, c.self.Zone, tags)
	} else {
		all, err = c.provider.List(ctx, tags)
	}
	if err != nil {
		err = fmt.Errorf("listing volumes: %w", err)
	}
	return withTags(all, tags), err
}
