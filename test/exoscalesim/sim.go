// Package exoscalesim simulates one zone of the Exoscale API, and the metadata
// service, for tests that reach it through the real SDKs. It checks request
// signatures, checks requests and its own replies against Exoscale's OpenAPI
// document, and runs operations asynchronously.
package exoscalesim

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"etcd-manager/internal/wait"
)

// The simulator's only API key, and its zone unless Options names another.
const (
	Key         = "EXOtest"
	Secret      = "simulated-secret"
	defaultZone = "ch-gva-2"
)

// Options configure a simulator. The zero value is a fast and friendly one.
type Options struct {
	Zone string
	// Seed decides the IDs, and so the order of everything sorted by them.
	Seed uint64
	// AttachDelay is how long an attach takes, and OperationDelay any other operation.
	AttachDelay, OperationDelay time.Duration
	// ThrottleEvery answers every nth API request with 429.
	ThrottleEvery int
	Variants
	Hooks
}

// Refusal is a way of saying no to an attach or a detach.
type Refusal int

// The refusals that the service may use.
const (
	Refuse400 Refusal = iota
	Refuse409
	RefuseInOperation // 200, and then an operation that fails with "conflict".
	RefuseAtOnce      // 200, with an operation that has failed already.
)

// Variants choose among behaviours that no source confirms.
type Variants struct {
	// Refusal answers the attach of a volume that is taken (also by a racing
	// attach), a sixth volume, a Tiny instance, and the detach of a free volume.
	Refusal Refusal
	// HideHolderInTransit omits a volume's instance while it attaches or detaches.
	HideHolderInTransit bool
	// DeviceDelay puts OnAttach this long after the API reports the attachment.
	DeviceDelay time.Duration
	// ReleaseDelay keeps a deleted instance's volumes attached this long.
	ReleaseDelay time.Duration
	// StrictLabels applies the limits of Exoscale's older documentation to new volumes.
	StrictLabels bool
	// LeasesInList includes leases in the list of private networks.
	LeasesInList bool
	// ReverseNetworks lists an instance's networks last first.
	ReverseNetworks bool
	// NodepoolManagesInstances names the nodepool as an instance's manager, in place of the backing pool.
	NodepoolManagesInstances bool
	// PoolLabelsOnInstances copies a pool's labels to its instances.
	PoolLabelsOnInstances bool
	// BackingPoolStatus refuses a direct change to a nodepool's pool; 403 by default.
	BackingPoolStatus int
	// LateSize changes a pool's size when an eviction ends, not when it begins.
	LateSize bool
	// RefuseNoChange answers 400 to a scale to the present size, and to an eviction of nobody.
	RefuseNoChange bool
	// RetryAfter, in seconds, is sent with a 429, as a header and in the body.
	RetryAfter int
	// ClockSkew is added to the clock by which signatures expire.
	ClockSkew time.Duration
	// QuotedCIData quotes the values on the cidata drive, and adds other keys.
	QuotedCIData bool
}

// Hooks let a test boot machines and link devices. They run one at a time, in
// the order of events, and hold up all other events meanwhile: a hook may read
// the simulator, but must not change it or wait for an operation.
type Hooks struct {
	// OnCreateInstance runs once the API knows the instance, in state "starting".
	OnCreateInstance func(Instance)
	// OnDeleteInstance runs before the instance's volumes are detached.
	OnDeleteInstance func(Instance)
	// OnCreateVolume runs before the volume can be attached.
	OnCreateVolume func(Volume)
	// OnAttach runs before the API reports "attached", but see DeviceDelay.
	OnAttach func(Volume, Instance)
	// OnDetach runs once for each OnAttach, before the volume is free.
	OnDetach func(Volume, Instance)
}

// Sim is an http.Handler for the API under /v2, and for each instance's
// metadata under MetadataURL.
type Sim struct {
	t       testing.TB
	options Options
	routes  []route
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// events is held, before mu, across a hook and the change that it belongs to.
	events sync.Mutex

	mu         sync.Mutex
	random     *rand.Rand
	networks   []*network
	instances  []*Instance
	volumes    []*Volume
	pools      []*Pool
	operations map[string]*operation
	quotas     map[string]int
	faults     map[string][]Fault
	calls      map[string]int
	requests   int
	created    int // Instances so far; it makes their names and public addresses.
}

// New makes an empty zone. A reply that breaks the schema fails the test.
func New(t testing.TB, o Options) *Sim {
	t.Helper()
	o.Zone = cmp.Or(o.Zone, defaultZone)
	s := &Sim{
		t: t, options: o, random: rand.New(rand.NewPCG(o.Seed, 1)),
		operations: map[string]*operation{}, faults: map[string][]Fault{}, calls: map[string]int{},
		quotas: map[string]int{QuotaInstances: 20, QuotaVolumes: -1, QuotaGiB: -1},
	}
	var err error
	if s.routes, err = loadRoutes(); err != nil {
		t.Fatalf("loading Exoscale's OpenAPI document: %v", err)
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	t.Cleanup(s.Close)
	return s
}

// Close drops unfinished operations. No hook runs after it returns.
func (s *Sim) Close() {
	s.locked(s.cancel)
	s.running.Wait()
}

// Serve listens on loopback until the test ends, and returns the base URL.
func (s *Sim) Serve() string {
	server := httptest.NewServer(s)
	s.t.Cleanup(server.Close)
	return server.URL
}

// Env is the environment of a client of the simulator served at base.
func (s *Sim) Env(base string) []string {
	return []string{"EXOSCALE_API_KEY=" + Key, "EXOSCALE_API_SECRET=" + Secret, "EXOSCALE_ZONE=" + s.options.Zone, "EXOSCALE_API_ENDPOINT=" + base}
}

func (s *Sim) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// event runs f in turn with the other events. The caller holds no lock.
func (s *Sim) event(f func()) {
	s.events.Lock()
	defer s.events.Unlock()
	f()
}

// later makes f an event after a delay. The caller holds mu; f does not.
func (s *Sim) later(delay time.Duration, f func()) {
	if s.ctx.Err() != nil {
		return
	}
	s.running.Go(func() {
		if wait.For(s.ctx, delay) == nil {
			s.event(f)
		}
	})
}

func (s *Sim) newID() string {
	r := s.random
	return fmt.Sprintf("%08x-%04x-4%03x-8%03x-%012x", r.Uint32(), r.Uint32N(1<<16), r.Uint32N(1<<12), r.Uint32N(1<<12), r.Uint64N(1<<48))
}

func find[T any](list []*T, match func(*T) bool) *T {
	for _, item := range list {
		if match(item) {
			return item
		}
	}
	return nil
}

func copies[T any](list []*T) []T {
	out := make([]T, len(list))
	for i, item := range list {
		out[i] = *item
	}
	return out
}
