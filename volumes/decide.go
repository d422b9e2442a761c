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
	mine, err := c.listMine(ctx)
	if err != nil {
		return view{}, choice{}, err
	}
	w := view{
		self: c.self, tags: c.opts.ownTags(), slotTag: c.opts.SlotTag, follows: c.opts.follows(),
		mine: mine, had: c.note.Member, shunned: c.shunned,
	}
	here, free := w.here(mine), filter(mine, isFree)
	c.matched, c.watch = len(mine), here
	c.setState(slices.ContainsFunc(here, func(v Volume) bool { return v.State == Attached }), false)
	if tags := c.opts.pairTags(); len(tags) > 0 && (w.follows || len(here)+len(free) > 0) {
		// For a volume that is here already, its pair only decides a warning.
		if w.pairs, err = c.list(ctx, tags); err != nil && len(here) == 0 {
			return w, choice{}, err
		}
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

// listMine lists the volumes that this node may take. A listing can lag or skip,
// so the one that the node has noted is read afresh unless it shows as here.
func (c *claimer) listMine(ctx context.Context) ([]Volume, error) {
	if c.self.ID == "" {
		self, err := c.provider.Self(ctx)
		if err != nil {
			return nil, fmt.Errorf("identifying this machine: %w", err)
		}
		c.self = self
	}
	all, err := c.list(ctx, c.opts.Tags)
	mine := withTags(all, c.opts.ownTags())
	isHere := func(v Volume) bool { return heldBy(v, c.self) }
	if err != nil && !slices.ContainsFunc(mine, isHere) {
		return nil, err
	}
	noted := c.note.Member
	if noted == "" {
		return mine, nil
	}
	i := slices.IndexFunc(mine, func(v Volume) bool { return v.Member == noted })
	if i < 0 && c.request == nil && !c.canStartFromNote() {
		return mine, nil // An old note must not hold up a claim.
	}
	if i < 0 || !isHere(mine[i]) {
		fresh, err := c.provider.Get(ctx, noted)
		if err != nil && !errors.Is(err, ErrDeleted) {
			return nil, fmt.Errorf("reading volume %s: %w", noted, err)
		}
		mine = filter(mine, func(v Volume) bool { return v.Member != noted })
		if err == nil {
			mine = withTags(append(mine, fresh), c.opts.ownTags())
		}
		i = slices.IndexFunc(mine, func(v Volume) bool { return v.Member == noted })
	}
	switch {
	case i < 0 || mine[i].Holder != "" && !isHere(mine[i]):
		c.forget(ctx)
	case !isHere(mine[i]) || mine[i].State != Attached:
		c.note.Address = netip.Addr{} // The cloud has answered, and it wins.
	}
	return mine, nil
}

// list returns the volumes of this machine's zone that carry every tag.
func (c *claimer) list(ctx context.Context, tags []string) (all []Volume, err error) {
	if zonal, ok := c.provider.(ZoneLister); ok {
		all, err = zonal.ListZone(ctx, c.self.Zone, tags)
	} else {
		all, err = c.provider.List(ctx, tags)
	}
	if err != nil {
		err = fmt.Errorf("listing volumes: %w", err)
	}
	return filter(withTags(all, tags), func(v Volume) bool { return inZone(v, c.self) }), err
}
