package controller

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const deletedLimit = 30 * time.Second

// census tells who the members are, as far as the provider knows. A volume that
// a listing lacks may only have lost its tags, so deletion is asked about by its ID.
type census struct {
	opts *Options
	ask  wait.Signal

	mu       sync.Mutex
	suspects []model.Name
	deleted  []model.Name
	// places is where each voter was last seen. It is replaced, never changed.
	places map[model.Name]model.Location
}

func (c *census) current() plan.Census {
	if c.opts.Deleted == nil {
		return plan.Census{Complete: true, Endpoints: len(c.opts.Discovery.Endpoints()) + 1}
	}
	members, complete := c.opts.Discovery.Listing()
	census := plan.Census{Complete: complete}
	for _, m := range members {
		if m.OnMachine {
			census.OnMachine = append(census.OnMachine, m.Name)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	census.Deleted = c.deleted
	return census
}

// consider notes the members about whose volumes the provider is to be asked.
func (c *census) consider(o *plan.Observation, suspects []model.Name) {
	c.mu.Lock()
	defer c.mu.Unlock()
	places := map[model.Name]model.Location{}
	for _, name := range o.Roster().Voters {
		places[name] = cmp.Or(c.places[name], o.Store.Report.Places[name])
		if r := o.Report(name); r != nil {
			places[name] = r.Location
		}
	}
	c.places = places
	c.deleted = slices.DeleteFunc(slices.Clone(c.deleted), func(n model.Name) bool { return o.Report(n) != nil })
	if !slices.Equal(suspects, c.suspects) {
		c.suspects = suspects
		c.ask.Send()
	}
}

func (c *census) run(ctx context.Context) {
	backoff := wait.Backoff{Min: 2 * time.Second, Max: time.Minute}
	var asked []model.Name
	for c.ask.For(ctx, backoff.Next()) == nil {
		c.mu.Lock()
		suspects, places := c.suspects, c.places
		c.mu.Unlock()
		if !slices.Equal(suspects, asked) {
			backoff.Reset()
		}
		asked = suspects
		if len(suspects) > 0 && c.opts.Deleted != nil {
			c.inquire(ctx, suspects, places)
		}
	}
}

func (c *census) inquire(ctx context.Context, suspects []model.Name, places map[model.Name]model.Location) {
	ctx, cancel := context.WithTimeout(ctx, deletedLimit)
	defer cancel()
	deleted := slices.DeleteFunc(slices.Clone(suspects), func(n model.Name) bool {
		gone, err := c.opts.Deleted(ctx, n, places[n].Volume)
		return err != nil || !gone
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Equal(deleted, c.deleted) {
		c.deleted = deleted
		c.opts.Discovery.Refresh()
		c.opts.Wake.Send()
	}
}
