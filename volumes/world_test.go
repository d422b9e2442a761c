package volumes_test

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/controller/member"
	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
	"etcd-manager/volumes/scaleway"
)

// simURL is never dialled: the simulator is the providers' transport.
const simURL = "http://127.0.0.1:1"

func TestMain(m *testing.M) {
	os.Exit(loopdev.InOwnMounts(m.Run))
}

// world is a simulated Scaleway whose volumes are folders, reached through the
// real SDK.
type world struct {
	*scalewaysim.Sim
	t     *testing.T
	dir   string
	nodes int

	mu      sync.Mutex
	plugged map[string]string // The server that has each volume's device.
}

func newWorld(t *testing.T, seed uint64) *world {
	// In memory where possible, since hundreds of claims each sync a few files.
	dir, err := os.MkdirTemp("/dev/shm", "volumes")
	if err != nil {
		dir = t.TempDir()
	}
	w := &world{Sim: scalewaysim.New(seed), t: t, dir: dir, plugged: map[string]string{}}
	t.Cleanup(func() {
		w.Close()
		_ = os.RemoveAll(dir)
	})
	w.OnAttach(w.plug)
	w.OnDetach(func(_, volume string) { w.plug("", volume) })
	return w
}

// simulate runs a test on a fake clock.
func simulate(t *testing.T, seed uint64, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, seed)) })
}

func (w *world) plug(server, volume string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.plugged[volume] = server
}

func clusterTags(etcd string) []string { return []string{"cluster=alpha", "etcd=" + etcd, "role=cp"} }

func (w *world) volume(name, etcd, group string, more ...string) string {
	return w.AddVolume(fakecloud.Volume{Name: name, Tags: slices.Concat(clusterTags(etcd), []string{"group=" + group}, more)})
}

// slots makes pairs etcd-1-main, etcd-1-events and so on in the group "pool".
func (w *world) slots(n int) (main, events []string) {
	for i := 1; i <= n; i++ {
		main = append(main, w.volume(fmt.Sprintf("etcd-%d-main", i), "main", "pool"))
		events = append(events, w.volume(fmt.Sprintf("etcd-%d-events", i), "events", "pool"))
	}
	return main, events
}

type node struct {
	w       *world
	id      string
	address netip.Addr
	group   string
}

func (w *world) node(group string) node {
	w.nodes++
	address := netip.AddrFrom4([4]byte{10, 0, 0, byte(w.nodes)})
	return node{w, w.AddMachine(fakecloud.Machine{Name: fmt.Sprint("node-", w.nodes), Private: address}), address, group}
}

// folders shows an attached volume as a folder.
type folders struct {
	zonal
	node node
}

func (f folders) Device(v volumes.Volume) (volumes.Device, error) {
	w := f.node.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.plugged[v.ID] != f.node.id {
		return volumes.Device{}, volumes.ErrNoDevice
	}
	dir := filepath.Join(w.dir, v.ID)
	return volumes.Device{Path: dir, Folder: true}, os.MkdirAll(dir, 0o700)
}

// zonal keeps ListZone in sight when a provider is wrapped.
type zonal interface {
	volumes.Provider
	volumes.ZoneLister
}

func (n node) scaleway(deviceDir string) zonal {
	p, err := scaleway.New(volumes.Settings{Env: scalewaysim.Env(simURL), Transport: fakecloud.Transport{Handler: n.w.Sim}, MetadataURL: fakecloud.MetadataURL(simURL, n.id), DeviceDir: deviceDir})
	need.NoError(n.w.t, err)
	return p.(zonal)
}

func (n node) provider() volumes.Provider { return folders{n.scaleway(n.w.dir), n} }

func (n node) options(etcd string) volumes.Options {
	o := volumes.Options{Cluster: "etcd-" + etcd, Tags: clusterTags(etcd), NameTag: "group=" + n.group, StateDir: filepath.Join(n.w.dir, n.id)}
	o.Inspect = func(dir string) (model.Contents, error) { return member.Inspect(dir, "etcd-"+etcd) }
	if etcd == "main" {
		o.PartnerTags = clusterTags("events")
	} else {
		o.FollowsTags = clusterTags("main")
	}
	return o
}

func (n node) claim(etcd string) *attempt { return start(n.w.t, n.provider(), n.options(etcd)) }

// attempt is a call of Claim that is under way.
type attempt struct {
	t       *testing.T
	stop    func()
	done    chan struct{}
	claimed *volumes.Claimed

	mu     sync.Mutex
	reason string
}

func start(t *testing.T, p volumes.Provider, o volumes.Options) *attempt {
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), klog.Logger{}))
	a := &attempt{t: t, done: make(chan struct{})}
	a.stop = func() {
		cancel()
		<-a.done
	}
	t.Cleanup(a.stop)
	o.OnWait = func(reason string) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.reason = reason
	}
	go func() {
		defer close(a.done)
		a.claimed, _ = volumes.Claim(ctx, p, o) // It fails only when stopped.
	}()
	return a
}

func (a *attempt) why() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.reason
}

func (a *attempt) within(limit time.Duration) *volumes.Claimed {
	a.t.Helper()
	select {
	case <-a.done:
	case <-time.After(limit):
		a.t.Fatalf("no volume after %s: %s", limit, a.why())
	}
	return a.claimed
}

func (a *attempt) gets(volume string, limit time.Duration) *volumes.Claimed {
	a.t.Helper()
	c := a.within(limit)
	if c.Volume.ID != volume {
		a.t.Fatalf("claimed %s (%s), want %s", c.Volume.Name, c.Volume.ID, volume)
	}
	return c
}

// waits lets d pass on the fake clock, and wants a reason with all these parts.
func (a *attempt) waits(d time.Duration, parts ...string) {
	a.t.Helper()
	select {
	case <-a.done:
		a.t.Fatalf("claimed %s, and should have waited", a.claimed.Volume.Name)
	case <-time.After(d):
	}
	for _, part := range parts {
		if !strings.Contains(a.why(), part) {
			a.t.Fatalf("the reason %q lacks %q", a.why(), part)
		}
	}
}

func (n node) holds(want ...string) {
	n.w.t.Helper()
	if got := n.w.VolumesOf(n.id); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		n.w.t.Fatalf("the node holds %v, want %v", got, want)
	}
}
