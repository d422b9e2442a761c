package controller

import (
	"context"
	"slices"
	"sync"
	"time"

	"etcd-manager/controller/announce"
	"etcd-manager/controller/plan"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

// eventsLimit is within what a command waits for its daemon.
const eventsLimit = 2 * time.Second

// Listener hears what the loop sees and does, and tells people. None of its methods may wait.
type Listener interface {
	// Saw and Took report whether something was said that the other managers should learn of now.
	Saw(context.Context, announce.Sight) bool
	Took(context.Context, plan.Step, error) bool
	Told() model.Told
	// Events are those that this node keeps.
	Events() []model.Event
}

// Decision is a round of the loop: all that the planner saw, and what it chose.
type Decision struct {
	Observation plan.Observation `json:"observation"`
	Step        model.Activity   `json:"step"`
}

type eventsReply struct {
	Events []model.Event `json:"events"`
}

func (c *Controller) tellSight(ctx context.Context, o *plan.Observation) {
	c.decision.Store(&Decision{*o, o.Self.Current})
	if c.opts.Listener.Saw(ctx, announce.See(o, c.Status())) {
		c.peers.wake(ctx, wakeRequest{})
	}
}

func (c *Controller) tellStep(ctx context.Context, step plan.Step, err error) {
	if (err == nil || !etcd.IsNotYet(err)) && c.opts.Listener.Took(ctx, step, err) {
		c.peers.wake(ctx, wakeRequest{})
	}
}

// LastDecision is nil before the first round.
func (c *Controller) LastDecision() *Decision { return c.decision.Load() }

// PeerEvents gathers the events that the other managers keep, and names the members that gave none.
func (c *Controller) PeerEvents(ctx context.Context) (events []model.Event, silent []model.Name) {
	ctx, cancel := context.WithTimeout(ctx, eventsLimit)
	defer cancel()
	endpoints := c.peers.endpoints(c.opts.Gossiping())
	replies := make([]eventsReply, len(endpoints))
	var calls sync.WaitGroup
	for i, to := range endpoints {
		// A manager that fails is told by its absence, since each has at least the event of its start.
		calls.Go(func() { replies[i], _ = callPeer[eventsReply](ctx, c.peers, to, routeEvents, struct{}{}) })
	}
	calls.Wait()
	for _, r := range replies {
		events = append(events, r.Events...)
	}
	status := c.Status()
	for _, m := range status.Members {
		if m.Name != status.ReportedBy && !slices.ContainsFunc(events, func(e model.Event) bool { return e.Member == m.Name }) {
			silent = append(silent, m.Name)
		}
	}
	return events, silent
}
