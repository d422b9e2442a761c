// Package scalewaysim simulates the parts of Scaleway that the provider uses: the
// Block, Instance and IPAM APIs and the metadata service. It is as awkward as the
// service, and its replies have the shapes of recorded ones.
//
// A Sim is an http.Handler. Serve it anywhere, give each daemon Env(url) and
// --metadata-url=MetadataURL(url, server), and make devices appear from OnAttach.
// Its methods panic on an ID that it does not know.
package scalewaysim

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// The keys that the simulator accepts, and the defaults of its resources.
const (
	AccessKey = "SCWSIMULATED00000000"
	SecretKey = "5ec2e700-0000-4000-8000-000000000000"
	Project   = "11111111-1111-4111-8111-111111111111"
	Network   = "22222222-2222-4222-8222-222222222222"
	Zone      = "fr-par-1"
)

// Knobs make the service awkward. The zero value is a quick and willing one.
type Knobs struct {
	// Latency is the longest that a request takes to arrive; each takes a random
	// part of it.
	Latency time.Duration
	// AttachDelay is how long a volume is attaching, and ReleaseDelay how long it
	// is in use with no reference after its server was deleted.
	AttachDelay, ReleaseDelay time.Duration
	// LateAttach makes an attach request get a 504 at once, and take effect only
	// after this long.
	LateAttach time.Duration
	// PageSize caps a page, whatever the client asks for.
	PageSize int
	// Throttle is the share of API calls that get a 429, and LostReplies the share
	// of accepted attaches whose connection is cut instead of answered.
	Throttle, LostReplies float64
	// Outage, if set, is the status of every API reply, or only of those for
	// OutageZone if that is set too. MetadataOutage is the same for metadata.
	Outage, MetadataOutage int
	OutageZone             string
	// Hang makes every request, metadata too, wait until its client gives up.
	Hang bool
	// Refusal is the status of a refused attach: 400, 409 or 412. By default it
	// varies, since the real one is not known.
	Refusal int
	// OneAttachAtATime refuses an attach while the server has one under way.
	OneAttachAtATime bool
}

// Sim is one Scaleway account.
type Sim struct {
	mux    *http.ServeMux
	closed chan struct{}
	// events is held, before mu, across a change and its hook, to keep their order.
	events sync.Mutex

	mu                 sync.Mutex
	random             *rand.Rand
	knobs              Knobs
	servers            map[string]*server
	volumes            map[string]*volume
	calls              map[string]int
	timers             []*time.Timer
	onAttach, onDetach func(serverID, volumeID string)
}

// New makes an empty account. The seed decides IDs, the order of listings, and
// which calls fail.
func New(seed uint64) *Sim {
	s := &Sim{
		closed: make(chan struct{}), random: rand.New(rand.NewPCG(seed, 0)),
		servers: map[string]*server{}, volumes: map[string]*volume{}, calls: map[string]int{},
	}
	s.mux = s.routes()
	return s
}

// Close ends hanging requests. No hook runs after it.
func (s *Sim) Close() {
	s.events.Lock()
	defer s.events.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.closed:
	default:
		close(s.closed)
	}
	s.onAttach, s.onDetach = nil, nil
	for _, timer := range s.timers {
		timer.Stop()
	}
}

// Env is the environment of a client of the simulator served at baseURL.
func Env(baseURL string) []string {
	return []string{"SCW_ACCESS_KEY=" + AccessKey, "SCW_SECRET_KEY=" + SecretKey, "SCW_DEFAULT_PROJECT_ID=" + Project, "SCW_API_URL=" + baseURL}
}

// MetadataURL is the base URL of one server's metadata service.
func MetadataURL(baseURL, serverID string) string { return baseURL + "/metadata/" + serverID }

// DevicePath is the link by which a machine finds a volume.
func DevicePath(deviceDir, volumeID string) string {
	return filepath.Join(deviceDir, "by-id", "scsi-0SCW_sbs_volume-"+volumeID)
}

// Link makes a volume's link point at a device, relatively, as udev does.
func Link(deviceDir, volumeID, device string) error {
	link := DevicePath(deviceDir, volumeID)
	if err := os.MkdirAll(filepath.Dir(link), 0o755); err != nil {
		return err
	}
	target, err := filepath.Rel(filepath.Dir(link), device)
	if err != nil {
		return err
	}
	return os.Symlink(target, link)
}

// SetKnobs replaces all knobs.
func (s *Sim) SetKnobs(k Knobs) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.knobs = k
}

// OnAttach sets what is called when a volume becomes attached. A hook may read
// the simulator, and must not attach, detach or delete.
func (s *Sim) OnAttach(hook func(serverID, volumeID string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onAttach = hook
}

// OnDetach sets what is called when an attached volume leaves its server.
func (s *Sim) OnDetach(hook func(serverID, volumeID string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onDetach = hook
}

// Calls counts the requests so far, failed ones included, by operation: metadata,
// list_volumes, get_volume, get_server, list_ips, attach_volume, and unknown for
// any other, such as a detach.
func (s *Sim) Calls() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.calls)
}

// APICalls counts the requests so far, but for those to the metadata service.
func (s *Sim) APICalls() (total int) {
	for operation, n := range s.Calls() {
		if operation != "metadata" {
			total += n
		}
	}
	return total
}

func (s *Sim) newID() string {
	r := s.random
	return fmt.Sprintf("%08x-%04x-4%03x-8%03x-%012x", r.Uint32(), r.IntN(1<<16), r.IntN(1<<12), r.IntN(1<<12), r.Int64N(1<<48))
}

// change runs f under the lock, and then the hooks that it returns.
func (s *Sim) change(f func() []func()) {
	s.events.Lock()
	defer s.events.Unlock()
	hooks := func() []func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		return f()
	}()
	for _, hook := range hooks {
		hook()
	}
}

// later schedules a change. The lock must be held.
func (s *Sim) later(d time.Duration, f func() []func()) {
	s.timers = append(s.timers, time.AfterFunc(d, func() { s.change(f) }))
}

func bind(hook func(serverID, volumeID string), serverID, volumeID string) []func() {
	if hook == nil {
		return nil
	}
	return []func(){func() { hook(serverID, volumeID) }}
}

func find[T any](all map[string]*T, id string) *T {
	if all[id] == nil {
		panic("scalewaysim: unknown ID " + id)
	}
	return all[id]
}
