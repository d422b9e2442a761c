package discovery

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"etcd-manager/internal/wait"
)

const (
	fastInterval    = 250 * time.Millisecond
	refreshInterval = 5 * time.Second
	// A poll costs up to ten cloud calls, and an idle node may average one a minute.
	idleInterval = 15 * time.Minute
)

// poller decides when to ask a source.
type poller struct {
	poll           func(context.Context) error
	missing        func() bool
	interval, idle time.Duration // The longest pauses with a peer missing, and without.
	wake           wait.Signal
	urgent, wanted atomic.Bool
}

// hurry starts the fast polls afresh.
func (p *poller) hurry() {
	p.urgent.Store(true)
	p.wake.Send()
}

// refresh asks for one poll.
func (p *poller) refresh() {
	if !p.wanted.Swap(true) {
		p.wake.Send()
	}
}

func (p *poller) run(ctx context.Context) {
	searching := wait.Backoff{Min: fastInterval, Max: p.interval}
	failing := wait.Backoff{Min: 2 * fastInterval, Max: p.idle}
	for ctx.Err() == nil {
		p.wanted.Store(false)
		if p.urgent.Swap(false) {
			searching.Reset()
		}
		var retry time.Duration
		if p.poll(ctx) != nil {
			retry = failing.Next()
		} else {
			failing.Reset()
		}
		polled, search, jitter := time.Now(), searching.Next(), 1-rand.Float64()/4
		for {
			left := p.pause(search, retry, jitter) - time.Since(polled)
			if left <= 0 || p.wake.For(ctx, left) != nil {
				break
			}
		}
	}
}

// pause is the time from the last poll to the next, as things stand now. Retry
// is zero unless that poll failed.
func (p *poller) pause(search, retry time.Duration, jitter float64) time.Duration {
	pause := time.Duration(jitter * float64(p.idle))
	urgent, wanted, missing := p.urgent.Load(), p.wanted.Load(), p.missing()
	if retry > 0 { // Nothing hurries a source that fails, and may be throttling us.
		if urgent || wanted || missing {
			return min(retry, time.Duration(jitter*float64(p.interval)))
		}
		return retry
	}
	if missing {
		pause = min(pause, search)
	}
	if wanted {
		pause = min(pause, refreshInterval)
	}
	if urgent {
		pause = min(pause, fastInterval)
	}
	return pause
}
