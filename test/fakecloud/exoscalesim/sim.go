// Package exoscalesim is the fake cloud's adapter for one zone of the Exoscale API,
// and its metadata service. It adds pools, private networks and quotas, checks request
// signatures, and runs operations asynchronously. Where ../shared/testdata has
// Exoscale's OpenAPI document, it holds requests and its own replies against that.
package exoscalesim

import (
	"cmp"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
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
	// OperationDelay is how long an operation takes, other than an attach.
	OperationDelay time.Duration
	Faults         fakecloud.Faults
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

// Hooks let a test make the hardware of what pools and the API create. They run one
// at a time: a hook may read the simulator, but must not change it or wait for an
// operation.
type Hooks struct {
	// OnCreateInstance runs once the API knows the instance, in state "starting".
	OnCreateInstance func(Instance)
	// OnDeleteInstance runs before the instance's volumes are detached.
	OnDeleteInstance func(Instance)
	// OnCreateVolume runs before the volume can be attached.
	OnCreateVolume func(fakecloud.Volume)
}

// Sim serves the API under /v2, and each instance's metadata.
type Sim struct {
	*fakecloud.Cloud
	t       testing.TB
	options Options
	routes  []route
	schemas map[string]schema // By operation; empty without the OpenAPI document.

	// events is held, before mu, across a hook and the change that it belongs to.
	events sync.Mutex

	// mu is held while a request is answered. The cloud's hooks never run under it.
	mu         sync.Mutex
	networks   []*network
	instances  map[string]*Instance // What the cloud does not know of its machines.
	pools      []*Pool
	operations map[string]*operation
	quotas     map[string]int
	created    int // Instances so far; it makes their names and public addresses.
}

// New makes an empty zone. A reply that breaks the schema fails the test.
func New(t testing.TB, o Options) *Sim {
	t.Helper()
	s := &Sim{
		Cloud: fakecloud.New(cmp.Or(o.Zone, defaultZone), o.Seed), t: t, options: o,
		instances: map[string]*Instance{}, operations: map[string]*operation{},
		quotas: map[string]int{QuotaInstances: 20, QuotaVolumes: -1, QuotaGiB: -1},
	}
	s.SetFaults(o.Faults)
	s.routes = s.newRoutes()
	if path, found := need.FindShared(document); found {
		s.schemas = loadSchemas(t, path, s.routes)
	}
	t.Cleanup(s.Close)
	return s
}

// Serve listens on loopback until the test ends, and returns the base URL.
func (s *Sim) Serve() string {
	server := httptest.NewServer(s)
	s.t.Cleanup(server.Close)
	return server.URL
}

// Provider implements fakecloud.Adapter.
func (*Sim) Provider() string { return "exoscale" }

// Env implements fakecloud.Adapter.
func (s *Sim) Env(base string) []string {
	return []string{"EXOSCALE_API_KEY=" + Key, "EXOSCALE_API_SECRET=" + Secret, "EXOSCALE_ZONE=" + s.Zone(), "EXOSCALE_API_ENDPOINT=" + base}
}

// Tag implements fakecloud.Adapter.
func (*Sim) Tag(key, value string) string { return key + "=" + value }

// Kops implements fakecloud.Adapter.
func (s *Sim) Kops(seat fakecloud.Seat) fakecloud.Layout { return seat.GroupLayout(s.Tag) }

// Names implements fakecloud.Adapter.
func (*Sim) Names(v fakecloud.Volume) (member, mount string) { return "vol-" + v.ID, "exo-" + v.ID }

// DevicePath implements fakecloud.Adapter.
func (*Sim) DevicePath(deviceDir, volumeID string) string {
	return filepath.Join(deviceDir, "by-id", "virtio-"+volumeID[:20])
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

// later makes f an event after a delay.
func (s *Sim) later(delay time.Duration, f func()) { s.After(delay, func() { s.event(f) }) }

func find[T any](list []*T, match func(*T) bool) *T {
	for _, item := range list {
		if match(item) {
			return item
		}
	}
	return nil
}
