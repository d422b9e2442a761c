package controller

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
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

	aliveLimit    = 500 * time.Millisecond
	pruneInterval = 10 * time.Second
)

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
		step := Plan(o)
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

// observe gathers what a decision needs. It is safe to call beside the loop.
func (c *Controller) observe(ctx context.Context) model.Observation {
	o := model.Observation{Nonce: model.Token(rand.Text()), Policy: c.opts.Policy, Self: c.report(ctx)}
	o.Peers = c.peers.gather(ctx, o.Self)
	o.Store, o.Census = c.store.current(), c.census.current()
	o.Alive = c.alive(ctx, &o)
	o.Now = time.Now()
	return o
}

// report is the member's report, with what the controller knows besides.
func (c *Controller) report(ctx context.Context) model.Report {
	r := c.opts.Member.Report(ctx)
	r.Backup, r.Backups = c.backups.report()
	r.Current = c.journal.activity()
	r.Warnings = slices.Concat(r.Warnings, c.opts.Warnings(), c.peers.warnings())
	return r
}

// alive finds the members whose manager is silent and whose etcd is not.
func (c *Controller) alive(ctx context.Context, o *model.Observation) (ids []model.MemberID) {
	cluster := o.Cluster()
	if cluster == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, aliveLimit)
	defer cancel()
	members := cluster.Members()
	answers := make([]bool, len(members))
	var probes sync.WaitGroup
	for i, m := range members {
		if m.Report == nil {
			probes.Go(func() {
				answers[i] = slices.ContainsFunc(m.PeerURLs, func(url string) bool {
					// Another member may have taken over its address.
					taken := slices.ContainsFunc(o.Reports(), func(r *model.Report) bool { return slices.Contains(r.PeerURLs, url) })
					return !taken && etcd.Alive(ctx, url, c.opts.EtcdPeerTLS)
				})
			})
		}
	}
	probes.Wait()
	for i, m := range members {
		if answers[i] {
			ids = append(ids, m.ID)
		}
	}
	return ids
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
	c.store.survey(p.cluster == nil && coordinating)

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
	c.backups.follow(ctx, o, c.store.everRead() && backsUp(o))
	if p.cluster != nil && len(p.cluster.Unready(0)) == 0 && len(p.holding()) == 0 && o.Self.SetAside && o.Now.Sub(c.pruned) >= pruneInterval {
		c.pruned = o.Now
		taken := c.Status().Backup.Taken
		c.work.Go(func() { c.opts.Member.Prune(taken) })
	}
}

// act carries a step out, and reports whether that went well.
func (c *Controller) act(ctx context.Context, o *model.Observation, step model.Step) bool {
	err := c.carryOut(ctx, o, step)
	if ctx.Err() != nil {
		return false
	}
	c.journal.end(ctx, step, err)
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
