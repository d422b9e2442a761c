package fakecloud

import (
	"net/http"
	"time"
)

// Faults make the cloud awkward. The zero value is a quick and willing one.
type Faults struct {
	// Latency is the longest that a request takes to arrive; each takes a random
	// part of it.
	Latency time.Duration
	// AttachDelay is how long a volume is attaching, DeviceDelay how long its device
	// is missing after that, and ReleaseDelay how long it stays in use after its
	// machine was deleted.
	AttachDelay, DeviceDelay, ReleaseDelay time.Duration
	// LateAttach makes an attach request get a 504 at once, and take effect only
	// after this long.
	LateAttach time.Duration
	// PageSize caps a page, whatever the client asks for.
	PageSize int
	// Throttle is the share of API calls that get a 429, and LostReplies the share
	// of accepted attaches whose connection is cut instead of answered.
	Throttle, LostReplies float64
	// ThrottleEvery answers every nth API call with 429.
	ThrottleEvery int
	// Outage, if set, is the status of every API reply, or only of those for
	// OutageZone if that is set too. MetadataOutage is the same for metadata.
	Outage, MetadataOutage int
	OutageZone             string
	// Hang makes every request, metadata too, wait until its client gives up.
	Hang bool
	// OneAttachAtATime refuses an attach while the machine has one under way.
	OneAttachAtATime bool
}

// SetFaults replaces all faults, but for those of Inject.
func (c *Cloud) SetFaults(f Faults) { c.locked(func() { c.faults = f }) }

// Faults are those in force.
func (c *Cloud) Faults() (f Faults) {
	c.locked(func() { f = c.faults })
	return f
}

// AnyOperation stands for every operation of the API in Inject.
const AnyOperation = "*"

// Fault spoils the requests of one operation.
type Fault struct {
	// Times is how many requests it spoils. Zero means all, until ClearInjected.
	Times int
	// Status is answered in place of doing the work; 403 is a missing permission.
	Status int
	// Body, with ContentType (JSON by default), is answered unchecked in place
	// of doing the work, with Status or 200.
	Body, ContentType string
	// LoseReply does the work, and then drops the connection.
	LoseReply bool
}

// Inject queues a fault for an operation, under the name that the adapter gives it.
func (c *Cloud) Inject(operation string, f Fault) {
	c.locked(func() { c.injected[operation] = append(c.injected[operation], f) })
}

// ClearInjected undoes Inject.
func (c *Cloud) ClearInjected() { c.locked(func() { clear(c.injected) }) }

// faultFor decides what spoils a call. The lock must be held.
func (c *Cloud) faultFor(call Call) Fault {
	f := c.faults
	if call.Kind == Metadata {
		return Fault{Status: f.MetadataOutage}
	}
	for _, key := range []string{call.Operation, AnyOperation} {
		queue := c.injected[key]
		if len(queue) == 0 {
			continue
		}
		if queue[0].Times == 1 {
			c.injected[key] = queue[1:]
		} else if queue[0].Times > 1 {
			queue[0].Times--
		}
		return queue[0]
	}
	switch {
	case f.Outage != 0 && (f.OutageZone == "" || f.OutageZone == call.Zone):
		return Fault{Status: f.Outage}
	case c.random.Float64() < f.Throttle, f.ThrottleEvery > 0 && c.apiCalls%f.ThrottleEvery == 0:
		return Fault{Status: http.StatusTooManyRequests}
	}
	return Fault{}
}

func (c *Cloud) losesReply() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.random.Float64() < c.faults.LostReplies
}
