package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/wait"
)

const (
	// settleLimit is how long an attach is watched before the wait is reported.
	settleLimit = 10 * time.Second
	// attachTries is how often one free volume is asked for before another is
	// considered, and requestLife how long the last request might still land.
	attachTries = 5
	requestLife = 2 * time.Minute
)

// request is an attach that may yet take effect, whatever its reply was.
type request struct {
	volume Volume
	tries  int
	last   time.Time
}

// restrict keeps a node from asking for a second volume while the first request
// could still land.
func (r *request) restrict(next choice, w view, now time.Time) choice {
	if r == nil || next.action != attach || next.volume.ID == r.volume.ID || now.Sub(r.last) >= requestLife {
		return next
	}
	i := slices.IndexFunc(w.mine, func(v Volume) bool { return v.ID == r.volume.ID })
	if i >= 0 && isFree(w.mine[i]) && r.tries < attachTries && !w.follows {
		return choice{action: attach, volume: w.mine[i]}
	}
	return standByFor("the request to attach %s may still take effect, so no other volume is tried for %s", r.volume.Member, requestLife)
}

// attach asks for v, and returns it once the provider shows it attached here.
func (c *claimer) attach(ctx context.Context, v Volume) (Volume, error) {
	if c.request == nil || c.request.volume.ID != v.ID {
		c.request = &request{volume: v}
		// Noted first, so that a restarted daemon settles this request too.
		c.saveNote(ctx, newNote(v, c.self))
	}
	start := time.Now()
	c.request.tries++
	if c.request.tries >= attachTries {
		c.stuck = v.ID
	}
	c.watch = []Volume{v}
	klog.FromContext(ctx).Info("Attaching a volume", "volume", v.ID, "name", v.Name)
	refusal := c.provider.Attach(ctx, v)
	c.request.last = time.Now()
	v, err := c.settle(ctx, v, refusal)
	if c.opts.OnAttach != nil && ctx.Err() == nil {
		c.opts.OnAttach(err == nil, time.Since(start))
	}
	return v, err
}

// settle reads the volume until it shows how the attach ended.
func (c *claimer) settle(ctx context.Context, v Volume, refusal error) (Volume, error) {
	shortest := paceOf(c.provider).Shortest
	pace := wait.Backoff{Min: shortest, Max: max(time.Second, shortest)}
	reported := false
	for start := time.Now(); ctx.Err() == nil; {
		now, err := c.provider.Read(ctx, v.ID)
		switch {
		case errors.Is(err, ErrDeleted):
			c.forget(ctx)
			return v, standingBy("volume " + label(v) + " was deleted")
		case err != nil:
			return v, fmt.Errorf("reading volume %s after asking to attach it: %w", label(v), err)
		case c.self.holds(now) && now.State == Attached:
			return now, nil
		case now.Holder != "" && !c.self.holds(now):
			c.forget(ctx)
			return v, standingBy("another machine was first: " + standing(now))
		case now.Holder == "" && refusal != nil:
			return v, fmt.Errorf("attaching volume %s: %w", label(v), refusal)
		case time.Since(start) > settleLimit && c.self.holds(now):
			// Slow is not failed: keep watching, so that the outcome is counted right.
			if !reported {
				reported, pace.Max = true, max(pace.Max, settleLimit/2, paceOf(c.provider).Longest)
				c.report(ctx, unready(now, "is still"))
			}
		case time.Since(start) > settleLimit:
			return v, fmt.Errorf("the request to attach volume %s was accepted, and has had no effect", label(v))
		}
		if c.pause(ctx, pace.Next()) {
			pace.Reset()
		}
	}
	return v, ctx.Err()
}
