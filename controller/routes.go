package controller

import (
	"context"
	"io"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
	"etcd-manager/internal/peerapi"
)

// The peer API, each under /v1/.
const (
	routeReport   = "report"
	routeStep     = "step"
	routeSnapshot = "snapshot"
	routeWake     = "wake"
	routeEvents   = "events"
)

type reportRequest struct {
	// Brief leaves out etcd's own answer, which is slow while there is no quorum.
	Brief bool `json:"brief,omitempty"`
}

type wakeRequest struct {
	// Store says that the control files have changed.
	Store bool `json:"store,omitempty"`
}

type snapshotRequest struct {
	SHA256 string `json:"sha256"`
}

func (c *Controller) serveRoutes() {
	t := c.opts.Transport
	peerapi.Handle(t, routeReport, func(ctx context.Context, r reportRequest) (model.Report, error) {
		if r.Brief {
			return c.opts.Member.Describe(ctx), nil
		}
		return c.report(ctx), nil
	})
	peerapi.Handle(t, routeStep, func(ctx context.Context, step plan.Step) (struct{}, error) {
		defer c.opts.Wake.Send()
		return struct{}{}, c.obey(ctx, step)
	})
	peerapi.HandleStream(t, routeSnapshot, func(_ context.Context, r snapshotRequest) (io.ReadCloser, error) {
		return c.opts.Member.OpenStaged(r.SHA256)
	})
	peerapi.Handle(t, routeEvents, func(context.Context, struct{}) (eventsReply, error) {
		return eventsReply{c.opts.Listener.Events()}, nil
	})
	peerapi.Handle(t, routeWake, func(_ context.Context, r wakeRequest) (struct{}, error) {
		if r.Store {
			c.store.now.Send()
		}
		c.opts.Wake.Send()
		return struct{}{}, nil
	})
}
