// Package fakecloud is one cloud for all providers' tests. It holds machines, volumes,
// attachments and faults, and knows no wire protocol. An Adapter in a package below
// speaks one real cloud's protocol for it.
//
// Serve an adapter anywhere, give each daemon its Env(url) and
// --metadata-url=MetadataURL(url, machine), and make devices appear from OnAttach.
// Methods that change a machine or a volume panic on an ID that is not known.
package fakecloud

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// Adapter is a Cloud behind one real cloud's API and metadata service.
type Adapter interface {
	http.Handler
	// Fake is the cloud behind the adapter, which gets this method by embedding it.
	Fake() *Cloud
	// Provider is the value of --volume-provider.
	Provider() string
	// Env is the environment of a client of the adapter that is served at baseURL.
	Env(baseURL string) []string
	// Tag spells a key and a value as a tag. Cloud has a default.
	Tag(key, value string) string
	// Kops is what kOps makes, or would make, for a member on this cloud.
	Kops(s Seat) Layout
	// Names are those of the member that lives on a volume, and of its mount point.
	Names(v Volume) (member, mount string)
	// DevicePath is the link by which a machine finds a volume. It may depend on the
	// volume's name or Slot, so ask while the volume is attached, as in OnAttach.
	DevicePath(deviceDir, volumeID string) string
}

// Cloud is one account. Any goroutine may use it.
type Cloud struct {
	zone    string
	closed  chan struct{}
	pending sync.WaitGroup
	// events is held, before mu, across a hook and the change that it belongs to.
	events sync.Mutex

	mu                  sync.Mutex
	random              *rand.Rand
	machineID, volumeID IDForm
	machines            []*Machine
	volumes             []*Volume
	plugged             map[string]string // The machine that has each volume's device.
	onAttach, onDetach  func(machineID, volumeID string)
	timers              []*time.Timer
	faults              Faults
	injected            map[string][]Fault
	calls               map[Call]int
	apiCalls            int
}

// New makes an empty account, whose machines and volumes are in the zone by default.
// The seed decides the IDs, and which calls fail.
func New(zone string, seed uint64) *Cloud {
	return &Cloud{
		zone: zone, closed: make(chan struct{}), random: rand.New(rand.NewPCG(seed, 0)),
		plugged: map[string]string{}, injected: map[string][]Fault{}, calls: map[Call]int{},
	}
}

// Fake is the cloud itself.
func (c *Cloud) Fake() *Cloud { return c }

// Tag implements Adapter for a cloud with plain labels.
func (*Cloud) Tag(key, value string) string { return key + "=" + value }

// Zone is the default zone.
func (c *Cloud) Zone() string { return c.zone }

// Close ends hanging requests, and drops what After has not begun. No hook runs
// after it returns.
func (c *Cloud) Close() {
	c.locked(func() {
		if !c.isClosed() {
			close(c.closed)
		}
		c.onAttach, c.onDetach = nil, nil
		for _, timer := range c.timers {
			if timer.Stop() {
				c.pending.Done()
			}
		}
	})
	c.pending.Wait()
}

func (c *Cloud) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

// After runs f on another goroutine after a delay, unless the cloud is closed by then.
func (c *Cloud) After(delay time.Duration, f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed() {
		return
	}
	c.pending.Add(1)
	c.timers = append(c.timers, time.AfterFunc(delay, func() {
		defer c.pending.Done()
		f()
	}))
}

// NewID draws a UUID from the seed.
func (c *Cloud) NewID() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.random
	return fmt.Sprintf("%08x-%04x-4%03x-8%03x-%012x", r.Uint32(), r.IntN(1<<16), r.IntN(1<<12), r.IntN(1<<12), r.Int64N(1<<48))
}

// IDForm makes an ID of a random number. Nil stands for UUIDs.
type IDForm func(random uint64) string

// SetIDForms sets how the IDs of new machines and volumes look. Call it before adding any.
func (c *Cloud) SetIDForms(machine, volume IDForm) { c.machineID, c.volumeID = machine, volume }

func (c *Cloud) newID(form IDForm) (id string) {
	if form == nil {
		return c.NewID()
	}
	c.locked(func() { id = form(c.random.Uint64()) })
	return id
}

// Perm draws an order of n things from the seed.
func (c *Cloud) Perm(n int) []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.random.Perm(n)
}

// Link makes a volume's link point at a device, relatively, as udev does.
func Link(link, device string) error {
	if err := os.MkdirAll(filepath.Dir(link), 0o755); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(link), device)
	if err != nil {
		return err
	}
	return os.Symlink(target, link)
}

func (c *Cloud) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// event runs f in turn with the other changes that may run a hook.
func (c *Cloud) event(f func()) {
	c.events.Lock()
	defer c.events.Unlock()
	f()
}

func copies[T any](list []*T) []T {
	out := make([]T, len(list))
	for i, item := range list {
		out[i] = *item
	}
	return out
}

func known[T any](item *T, id string) *T {
	if item == nil {
		panic("fakecloud: unknown ID " + id)
	}
	return item
}
