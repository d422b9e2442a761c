package scaleway

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	block "github.com/scaleway/scaleway-sdk-go/api/block/v1"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/need"
	"etcd-manager/test/providertest"
	"etcd-manager/volumes"
)

// unusedURL is never dialled, where the simulator is the transport.
const unusedURL = "http://127.0.0.1:1"

func newProvider(t *testing.T, url, server string, o volumes.Settings) volumes.Provider {
	t.Helper()
	o.Env, o.MetadataURL = scalewaysim.Env(url), fakecloud.MetadataURL(url, server)
	p, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func newProviderOn(t *testing.T, transport http.RoundTripper, server string, o volumes.Settings) volumes.Provider {
	t.Helper()
	o.Transport = transport
	return newProvider(t, unusedURL, server, o)
}

type cloud struct {
	*scalewaysim.Sim
	t        *testing.T
	url, dir string
	machines byte
}

func (c *cloud) AddMachine(name string) (volumes.Provider, netip.Addr) {
	c.machines++
	address := netip.AddrFrom4([4]byte{10, 0, 0, c.machines})
	id := c.Sim.AddMachine(fakecloud.Machine{Name: name, Private: address, Public: netip.AddrFrom4([4]byte{203, 0, 113, c.machines})})
	return newProvider(c.t, c.url, id, volumes.Settings{DeviceDir: filepath.Join(c.dir, id)}), address
}

func (c *cloud) AddVolume(name string, tags []string) {
	c.Sim.AddVolume(fakecloud.Volume{Name: name, Tags: tags})
}
func (c *cloud) DeleteMachine(m volumes.Machine) { c.Sim.DeleteMachine(m.ID) }
func (c *cloud) DeleteVolume(v volumes.Volume)   { c.Sim.DeleteVolume(v.ID) }

func TestKops(t *testing.T) {
	providertest.RunKops(t, providertest.NewAccount(t, scalewaysim.New(1), New))
}

func TestContract(t *testing.T) {
	providertest.Run(t, func(t *testing.T) providertest.Cloud {
		c := &cloud{Sim: scalewaysim.New(1), t: t, dir: t.TempDir()}
		c.SetFaults(fakecloud.Faults{PageSize: 2, AttachDelay: 20 * time.Millisecond, ReleaseDelay: 20 * time.Millisecond})
		c.OnAttach(func(server, volume string) {
			if err := fakecloud.Link(scalewaysim.DevicePath(filepath.Join(c.dir, server), volume), c.dir); err != nil {
				t.Error(err)
			}
		})
		server := httptest.NewServer(c.Sim)
		t.Cleanup(server.Close)
		t.Cleanup(c.Close)
		c.url = server.URL
		return c
	})
}

func TestStatesOfRecordedVolumes(t *testing.T) {
	for file, want := range map[string]volumes.State{
		"available": volumes.Free, "detached-again": volumes.Free, "migrated-b-ssd": volumes.Free, "attaching": volumes.Attaching,
		"attached": volumes.Attached, "updating-attached": volumes.Attached, "detaching": volumes.Busy, "in-use-no-reference": volumes.Busy,
	} {
		var v block.Volume
		data, err := os.ReadFile(need.Shared(t, "scaleway/block-volume-"+file+".json"))
		if err := errors.Join(err, json.Unmarshal(data, &v)); err != nil {
			t.Fatal(err)
		}
		if got, holder := stateOf(&v); got != want || (holder != "") != (len(v.References) > 0) {
			t.Errorf("%s is %s with holder %q, want %s", file, got, holder, want)
		}
	}
}

func TestAddressChoice(t *testing.T) {
	const later, earlier = "33333333-3333-4333-8333-333333333333", "00000000-3333-4333-8333-333333333333"
	ip := netip.MustParseAddr
	cidr := func(text string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(text)} }
	sim := scalewaysim.New(1)
	self := sim.AddMachine(fakecloud.Machine{Private: ip("10.0.0.1")})
	peer := sim.AddMachine(fakecloud.Machine{Zone: "fr-par-2", Private: ip("10.0.0.2"), Public: ip("203.0.113.2")})
	sim.SetAddresses(peer, later, ip("fd33::2"))
	sim.SetAddresses(peer, earlier, ip("172.16.0.2"))
	for want, o := range map[netip.Addr]volumes.Settings{
		ip("10.0.0.2"):    {},
		ip("fd33::2"):     {PrivateNetwork: later},
		ip("172.16.0.2"):  {NetworkCIDR: cidr("172.16.0.0/12")},
		ip("fd5f::a00:2"): {NetworkCIDR: cidr("fd5f::/16")},
		ip("203.0.113.2"): {UsePublicIP: true},
		{}:                {NetworkCIDR: cidr("203.0.113.0/24")},
	} {
		got, err := newProviderOn(t, fakecloud.Transport{Handler: sim}, self, o).Address(t.Context(), volumes.Machine{ID: peer, Zone: "fr-par-2"})
		if got != want || errors.Is(err, volumes.ErrNoAddress) == want.IsValid() {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
}

// garbled lets metadata through, and gives one reply to everything else.
type garbled struct {
	sim    *scalewaysim.Sim
	status int
	body   string
}

func (g garbled) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.HasPrefix(r.URL.Path, "/metadata/") {
		return fakecloud.Transport{Handler: g.sim}.RoundTrip(r)
	}
	return &http.Response{
		StatusCode: g.status, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(strings.NewReader(g.body)), ContentLength: int64(len(g.body)),
	}, nil
}

func TestOddRepliesProveNothing(t *testing.T) {
	for _, g := range []garbled{
		{status: 200}, {status: 200, body: "{}"}, {status: 200, body: `{"volumes":[],"ips":[],"total_count":3}`}, {status: 200, body: "<html>"},
		{status: 404, body: "{}"}, {status: 404, body: `{"type":"unknown_resource","message":"?"}`}, {status: 403, body: `{"type":"permissions_denied"}`},
		{status: 404, body: `{"type":"not_found","resource":"volume"}`}, {status: 500, body: `{"message":"bad token ` + scalewaysim.SecretKey + `"}`},
	} {
		synctest.Test(t, func(t *testing.T) {
			g.sim = scalewaysim.New(1)
			id := g.sim.AddMachine(fakecloud.Machine{})
			p := newProviderOn(t, g, id, volumes.Settings{})
			_, listErr := p.List(t.Context(), []string{"a"})
			_, getErr := p.Read(t.Context(), id)
			_, addressErr := p.Address(t.Context(), volumes.Machine{ID: id})
			for _, err := range []error{listErr, getErr, addressErr} {
				if err == nil || errors.Is(err, volumes.ErrDeleted) || errors.Is(err, volumes.ErrNoAddress) || strings.Contains(err.Error(), scalewaysim.SecretKey) {
					t.Errorf("after %d %q: %v", g.status, g.body, err)
				}
			}
		})
	}
}

func TestBadSettingsAreNamedWithoutTheSecret(t *testing.T) {
	for _, name := range []string{"SCW_ACCESS_KEY", "SCW_SECRET_KEY", "SCW_API_URL"} {
		env := append(scalewaysim.Env(unusedURL), name+"=hunter2")
		if _, err := New(volumes.Settings{Env: env, MetadataURL: unusedURL}); err == nil || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("with a bad %s: %v", name, err)
		}
	}
}

func TestLegacyDeviceName(t *testing.T) {
	dir := t.TempDir()
	link := filepath.Join(dir, "by-id", "scsi-0SCW_b_ssd_volume-"+scalewaysim.Project)
	if err := os.MkdirAll(link, 0o700); err != nil {
		t.Fatal(err)
	}
	if got, err := newProvider(t, unusedURL, "a", volumes.Settings{DeviceDir: dir}).Device(volumes.Volume{ID: scalewaysim.Project}); err != nil || got.Path != link {
		t.Errorf("Device = %+v, %v", got, err)
	}
}
