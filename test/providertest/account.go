package providertest

import (
	"errors"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

// New makes a provider.
type New func(volumes.Settings) (volumes.Provider, error)

// Account is a fake cloud that is served on loopback, and whose attaches make links.
// It implements Cloud.
type Account struct {
	Sim     *fakecloud.Cloud
	Adapter fakecloud.Adapter
	URL     string

	t        *testing.T
	new      New
	dir      string
	machines byte
}

// NewAccount serves an adapter, with short pages and attaches that take a moment.
func NewAccount(t *testing.T, adapter fakecloud.Adapter, newProvider New) *Account {
	server := httptest.NewServer(adapter)
	a := &Account{Sim: adapter.Fake(), Adapter: adapter, URL: server.URL, t: t, new: newProvider, dir: t.TempDir()}
	t.Cleanup(server.Close)
	t.Cleanup(a.Sim.Close)
	a.Sim.SetFaults(fakecloud.Faults{PageSize: 2, AttachDelay: 20 * time.Millisecond, ReleaseDelay: 20 * time.Millisecond})
	links := map[string]string{} // Hooks run one at a time.
	a.Sim.OnAttach(func(machine, volume string) {
		links[volume] = adapter.DevicePath(a.DeviceDir(machine), volume)
		device := filepath.Join(a.dir, "device-"+filepath.Base(volume))
		if err := errors.Join(os.WriteFile(device, nil, 0o600), fakecloud.Link(links[volume], device)); err != nil {
			t.Error(err)
		}
	})
	a.Sim.OnDetach(func(_, volume string) {
		if err := os.RemoveAll(links[volume]); err != nil {
			t.Error(err)
		}
	})
	return a
}

// DeviceDir is a machine's /dev/disk, under a root of its own.
func (a *Account) DeviceDir(machine string) string {
	return filepath.Join(a.dir, machine, "dev", "disk")
}

// Settings aim s at the account, from one machine. Variables that s has win.
func (a *Account) Settings(machine string, s volumes.Settings) volumes.Settings {
	s.Env = append(a.Adapter.Env(a.URL), s.Env...)
	s.APIURL, s.MetadataURL, s.DeviceDir = a.URL, fakecloud.MetadataURL(a.URL, machine), a.DeviceDir(machine)
	return s
}

// Provider makes a machine's provider.
func (a *Account) Provider(machine string, s volumes.Settings) volumes.Provider {
	a.t.Helper()
	p, err := a.new(a.Settings(machine, s))
	need.NoError(a.t, err)
	return p
}

// Machine adds a machine on a new private address, and returns its ID.
func (a *Account) Machine(m fakecloud.Machine) (string, netip.Addr) {
	a.machines++
	m.Private = netip.AddrFrom4([4]byte{10, 0, 0, a.machines})
	return a.Sim.AddMachine(m), m.Private
}

// AddMachine implements Cloud.
func (a *Account) AddMachine(name string) (volumes.Provider, netip.Addr) {
	id, address := a.Machine(fakecloud.Machine{Name: name})
	return a.Provider(id, volumes.Settings{}), address
}

// AddVolume implements Cloud.
func (a *Account) AddVolume(name string, tags []string) {
	a.Sim.AddVolume(fakecloud.Volume{Name: name, Tags: tags})
}

// DeleteMachine implements Cloud. It goes by name where the provider's ID is not the fake cloud's.
func (a *Account) DeleteMachine(m volumes.Machine) {
	for _, known := range a.Sim.Machines() {
		if known.Name == m.Name && m.Name != "" {
			m.ID = known.ID
		}
	}
	a.Sim.DeleteMachine(m.ID)
}

// DeleteVolume implements Cloud, and goes by name too.
func (a *Account) DeleteVolume(v volumes.Volume) {
	for _, known := range a.Sim.Volumes() {
		if known.Name == v.Name {
			a.Sim.DeleteVolume(known.ID)
		}
	}
}
