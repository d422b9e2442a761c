package controller

import (
	"context"
	"slices"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// How long the loop pauses unless it is woken.
const (
	paceBrisk    = 25 * time.Millisecond // At first, while something is under way.
	paceActive   = 250 * time.Millisecond
	paceWaiting  = time.Second // Once a wait has lasted for longWait.
	paceLeading  = 3 * time.Second
	paceFollower = 5 * time.Second
	longWait     = 30 * time.Second
)

const pruneInterval = 10 * time.Second

// rest keeps a rule from repeating a failed step at once.
type rest struct {
	until   time.Time
	err     string
	backoff wait.Backoff
}

func (c *Controller) loop(ctx context.Context) {
	pace := wait.Backoff{Min: paceBrisk, Max: paceActive}
	var last model.Step
	for ctx.Err() == nil {
		o := c.observe(ctx)
		if ctx.Err() != nil {
			return
		}
		c.digest(ctx, &o)
		step := plan(o)
		if step.Kind != last.Kind || step.Reason != last.Reason {
			pace.Reset()
		}
		repeated := step.Kind == last.Kind && step.Reason == last.Reason && slices.Equal(step.On, last.On)
		last = step
		since := c.journal.begin(ctx, &o, step)
		if step.Kind != model.StepWait && c.act(ctx, &o, step) && !repeated {
			continue
		}
		_ = c.opts.Wake.For(ctx, c.pause(&o, step, since, &pace))
	}
}

// digest completes the loop's observation, and tells the parts what it shows.
func (c *Controller) digest(ctx context.Context, o *model.Observation) {
	p := newPlanner(o)
	// What another coordinator did a moment ago must be read before acting.
	coordinating := p.coordinator() == o.Self.Name
	if coordinating && !c.coordinating && o.Store.Error == "" {
		c.store.invalidate()
		o.Store.Known = false
	}
	if coordinating != c.coordinating {
		c.peers.wake(ctx)
	}
	c.coordinating = coordinating
	c.store.survey(surveys(o))

	c.timers.update(o)
	o.Resting = map[model.Rule]string{}
	for rule, r := range c.resting {
		if o.Now.Before(r.until) {
			o.Resting[rule] = r.err
		}
	}
	c.opts.Member.Notice(*o)
	c.opts.Discovery.Expect(o.Roster().Voters, p.spec.MemberCount)
	c.opts.OnPeers(len(o.Peers))
	c.census.consider(o, coordinating)
	c.backups.follow(ctx, o, backsUp(o))
	if p.cluster != nil && len(p.cluster.Unready(0)) == 0 && len(p.holding()) == 0 && o.Self.SetAside && o.Now.Sub(c.pruned) >= pruneInterval {
		c.pruned = o.Now
		taken := c.Status().Backup.Taken
		c.work.Go(func() { wait.LogPanic(ctx, func() { c.opts.Member.Prune(taken) }) })
	}
}

// surveys reports whether this manager's rules need more of the store than its control files.
func surveys(o *model.Observation) bool {
	p := newPlanner(o)
	unstarted := o.Self.State.Founding() || o.Self.State.Seated() && !o.Self.State.Seat.Started
	return p.cluster == nil && (p.coordinator() == o.Self.Name || unstarted && !p.foundedJustNow())
}

// act carries a step out, and reports whether that went well.
func (c *Controller) act(ctx context.Context, o *model.Observation, step model.Step) bool {
	err := c.carryOut(ctx, o, step)
	if ctx.Err() != nil {
		return false
	}
	c.journal.end(ctx, step, err)
	c.timers.noteResult(o.Now, step, err)
	if err == nil {
		delete(c.resting, step.Rule)
		c.peers.wake(ctx)
		return true
	}
	r := c.resting[step.Rule]
	if r == nil || time.Since(r.until) > longWait {
		r = &rest{backoff: wait.Backoff{Min: 50 * time.Millisecond}}
		c.resting[step.Rule] = r
	}
	if r.backoff.Max = 5 * time.Second; etcd.IsNotYet(err) {
		r.backoff.Max = paceActive
	}
	r.until, r.err = time.Now().Add(r.backoff.Next()), err.Error()
	return false
}

func (c *Controller) pause(o *model.Observation, step model.Step, since time.Time, pace *wait.Backoff) time.Duration {
	cluster := o.Cluster()
	calm := cluster != nil && len(cluster.Learners) == 0 && len(cluster.Unready(0)) == 0
	switch {
	case calm && step.Rule == model.RuleFollow:
		return paceFollower
	case calm && (step.Rule == model.RuleSteady || step.Rule == model.RulePaused):
		return paceLeading
	case step.Rule == model.RuleFollow && o.Self.Serves(o.Token()), o.Now.Sub(since) >= longWait && o.Self.Process.Silent < longWait/10:
		return paceWaiting
	}
	return pace.Next()
}
