package gossip

import (
	"context"
	"net/netip"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/wait"
)

const (
	maxRetry  = 5 * time.Second
	maxRejoin = 30 * time.Second
	// A seed that is merely still starting is not worth a line in the log.
	quietFailures = 8
)

// joiner tries each missing seed on a schedule of its own, so that a dead one
// delays no other. This is also what heals a partition: memberlist forgets the dead.
type joiner struct {
	join    func(netip.AddrPort) error
	wake    wait.Signal
	running sync.WaitGroup

	mu    sync.Mutex
	seeds map[netip.AddrPort]*attempts
}

type attempts struct {
	busy     bool
	next     time.Time
	failures int
	retry    wait.Backoff
	// A seed can answer and still not be alive: it must first refute its death,
	// or it is another address of a manager that we know.
	rejoin wait.Backoff
}

// step starts the joins that are due, and returns the time until the next.
func (j *joiner) step(ctx context.Context, missing map[netip.AddrPort]bool, arrived []netip.AddrPort) time.Duration {
	// Greeting a newcomer introduces it to everyone without waiting for rumour.
	for _, to := range arrived {
		j.running.Go(func() { _ = j.join(to) })
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for seed, a := range j.seeds {
		if !missing[seed] && !a.busy {
			delete(j.seeds, seed)
		}
	}
	next := maxRejoin
	for seed := range missing {
		a := j.seeds[seed]
		if a == nil {
			a = &attempts{
				retry:  wait.Backoff{Min: 25 * time.Millisecond, Max: maxRetry},
				rejoin: wait.Backoff{Min: 50 * time.Millisecond, Max: maxRejoin},
			}
			j.seeds[seed] = a
		}
		if pause := time.Until(a.next); pause > 0 {
			next = min(next, pause)
		} else if !a.busy {
			a.busy = true
			j.running.Go(func() { j.try(ctx, seed, a) })
		}
	}
	return next
}

func (j *joiner) try(ctx context.Context, seed netip.AddrPort, a *attempts) {
	err := j.join(seed)
	defer j.wake.Send()
	j.mu.Lock()
	defer j.mu.Unlock()
	a.busy = false
	if err == nil {
		a.failures = 0
		a.retry.Reset()
		a.next = time.Now().Add(a.rejoin.Next())
		return
	}
	a.rejoin.Reset()
	a.next = time.Now().Add(a.retry.Next())
	a.failures++
	if a.failures == quietFailures && ctx.Err() == nil {
		klog.FromContext(ctx).Info("Cannot reach a peer, and will keep trying", "endpoint", seed, "reason", strings.Join(strings.Fields(err.Error()), " "))
	}
}
