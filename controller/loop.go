package controller

import (
	"context"
	"slices"
	"time"

	"etcd-manager/controller/plan"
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

// retry paces the tries of a rule whose steps fail.
type retry struct {
	due     time.Time
	backoff wait.Backoff
}

func (c *Controller) loop(ctx context.Context) {
	pace := wait.Backoff{Min: paceBrisk, Max: paceActive}
	var last plan.Step
	for ctx.Err() == nil {
		o := c.observe(ctx)
		if ctx.Err() != nil {
			return
		}
		duties := c.memory.Update(&o)
		c.inform(ctx, &o, duties)
		step := plan.Next(o)
		same := step.Kind() == last.Kind() && step.Reason == last.Reason
		if !same {
			pace.Reset()
		}
		repeated := same && slices.Equal(step.Recipients(), last.Recipients())
		last = step
		since := c.journal.begin(ctx, &o, step)
		c.tellSight(ctx, &o)
		succeeded := !step.Waits() && c.act(ctx, &o, step)
		if succeeded && !repeated {
			continue
		}
		_ = c.opts.Wake.For(ctx, c.pause(&o, step, since, &pace))
	}
}

// inform tells the parts that run beside the loop what an observation means for them.
func (c *Controller) inform(ctx context.Context, o *plan.Observation, duties plan.Duties) {
	if duties.RereadStore {
		c.store.invalidate()
	}
	// The coordinator may be waiting for our etcd to answer, with its next step.
	answers := o.Self.Etcd != nil
	if duties.Coordinates != c.coordinating || answers && !c.etcdAnswered {
		c.peers.wake(ctx, wakeRequest{})
	}
	c.coordinating, c.etcdAnswered = duties.Coordinates, answers
	c.store.survey(duties.Surveys)
	c.store.rely(plan.ReliesOnCoordinator(o))
	if digest := o.Store.Digest(); o.Store.Known && digest != c.digest {
		if c.digest = digest; duties.Coordinates {
			c.peers.wake(ctx, wakeRequest{}) // They may rely on us to see a change.
		}
	}
	c.opts.Member.Notice(o.Findings())
	c.opts.Discovery.Expect(o.Roster().Voters, o.Spec().MemberCount)
	c.opts.OnPeers(len(o.Peers))
	c.census.consider(o, duties.Suspects)
	c.backups.follow(ctx, o, duties)
	if duties.HurriesLog {
		c.opts.Keeper.Hurry()
	}
	if duties.TakesInventory {
		c.opts.Member.TakeInventory()
	}
	if w := o.Witness(); w != nil && w.Etcd.Leader != c.leader {
		if c.leader != 0 {
			c.opts.Metrics.LeaderChanged()
		}
		c.leader = w.Etcd.Leader
	}
}

// act carries a step out, and reports whether that went well.
func (c *Controller) act(ctx context.Context, o *plan.Observation, step plan.Step) bool {
	err := c.carryOut(ctx, o, step)
	if ctx.Err() != nil {
		return false
	}
	c.journal.end(ctx, step, err)
	c.tellStep(ctx, step, err)
	if err == nil {
		c.memory.Succeeded(step)
		delete(c.retries, step.Rule)
		c.peers.wake(ctx, wakeRequest{})
		return true
	}
	r := c.retries[step.Rule]
	if r == nil || time.Since(r.due) > longWait {
		r = &retry{backoff: wait.Backoff{Min: 50 * time.Millisecond}}
		c.retries[step.Rule] = r
	}
	r.backoff.Max = 5 * time.Second
	if etcd.IsNotYet(err) {
		r.backoff.Max = paceActive
	}
	r.due = time.Now().Add(r.backoff.Next())
	c.memory.Failed(o.Now, step, plan.Failure{Error: err.Error(), Unhealthy: etcd.IsUnhealthy(err), Retry: r.due})
	return false
}

func (c *Controller) pause(o *plan.Observation, step plan.Step, since time.Time, pace *wait.Backoff) time.Duration {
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
