package digitalocean

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/digitaloceansim"
	"etcd-manager/test/need"
	"etcd-manager/test/providertest"
	"etcd-manager/volumes"
)

// unusedURL is never dialled, where the simulator is the transport.
const unusedURL = "http://127.0.0.1:1"

func TestContract(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			providertest.Run(t, func(t *testing.T) providertest.Cloud {
				return providertest.NewAccount(t, digitaloceansim.New(seed), New)
			})
			providertest.RunKops(t, providertest.NewAccount(t, digitaloceansim.New(seed), New))
		})
	}
}

// world is an account with no network, and so can run on a fake clock.
type world struct {
	*digitaloceansim.Sim
	t       *testing.T
	handler http.Handler
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		sim := digitaloceansim.New(1)
		defer sim.Close()
		test(t, &world{sim, t, sim})
	})
}

func (w *world) layout(role string, n int) fakecloud.Layout {
	return w.Kops(fakecloud.NewSeat("demo.k8s.local", role, n, ""))
}

func (w *world) droplet(n int) string {
	return w.AddMachine(fakecloud.Machine{Tags: w.layout("main", n).MachineTags, Private: netip.AddrFrom4([4]byte{10, 0, 0, byte(n)})})
}

func (w *world) provider(droplet string, s volumes.Settings) volumes.Provider {
	s.Env, s.MetadataURL = append(w.Env(unusedURL), s.Env...), fakecloud.MetadataURL(unusedURL, droplet)
	s.Tags, s.Transport = w.layout("main", 1).VolumeTags, fakecloud.Transport{Handler: w.handler}
	p, err := New(s)
	need.NoError(w.t, err)
	return p
}

func (w *world) options(role string) volumes.Options {
	l := w.layout(role, 1)
	return volumes.Options{Cluster: fakecloud.ClusterName(role), Tags: l.VolumeTags, NameTag: l.NameTag, StateDir: w.t.TempDir()}
}

func TestADropletTakesOnlyTheVolumeOfItsIndex(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddVolume(w.layout("main", 1).Volume)
		w.AddVolume(w.layout("cilium", 2).Volume)
		own := w.AddVolume(w.layout("main", 2).Volume)
		m, err := volumes.Explain(t.Context(), w.provider(w.droplet(2), volumes.Settings{}), w.options("main"))
		if err != nil || len(m.Mine) != 1 || len(m.Peers) != 1 || m.Mine[0].Member != "kops-etcd-2-etcd-main-demo-k8s-local" || m.Mine[0].MountName != "master-"+own {
			t.Errorf("Explain = %+v, %v", m, err)
		}
	})
}

func TestSixDaemonsWaitInsideTheLimitsAndSayWhy(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ctx, cancel := context.WithTimeout(t.Context(), 12*time.Minute)
		defer cancel()
		var wg sync.WaitGroup
		for n := 1; n <= 3; n++ {
			droplet := w.droplet(n + 3)
			for _, role := range []string{"main", "events"} {
				w.AddVolume(w.layout(role, n).Volume)
				p, o, reason := w.provider(droplet, volumes.Settings{}), w.options(role), ""
				o.OnWait = func(r string) { reason = r }
				wg.Go(func() {
					if _, err := volumes.Claim(ctx, p, o); err == nil || !strings.Contains(reason, "doctl compute droplet tag "+droplet+" --tag-name K8S-INDEX:etcd-1") {
						t.Errorf("Claim: %v, after %q", err, reason)
					}
				})
			}
		}
		wg.Wait()
		// That is half of what the token may use in the time.
		if calls := w.APICalls(); calls > 500 || w.Overruns() > 0 || w.CallsOf(fakecloud.AttachVolume) > 0 {
			t.Errorf("the calls were %v, with %d overruns", w.Calls(), w.Overruns())
		}
	})
}

func TestAttachesThatCollideBothSucceed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.SetFaults(fakecloud.Faults{AttachDelay: time.Second})
		droplet := w.droplet(1)
		var wg sync.WaitGroup
		for _, role := range []string{"main", "events"} {
			p, id := w.provider(droplet, volumes.Settings{}), w.AddVolume(w.layout(role, 1).Volume)
			wg.Go(func() {
				if err := p.Attach(t.Context(), volumes.Volume{ID: id}); err != nil || w.Holder(id) != droplet {
					t.Errorf("Attach: %v", err)
				}
			})
		}
		wg.Wait()
		id := w.AddVolume(w.layout("cilium", 1).Volume)
		w.After(time.Second/2, func() { w.Detach(id) })
		need.Error(t, w.provider(droplet, volumes.Settings{}).Attach(t.Context(), volumes.Volume{ID: id}), "errored")
	})
}

func TestRefusalsNameTheirCause(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		droplet, id := w.droplet(1), w.AddVolume(w.layout("main", 1).Volume)
		use := func(p volumes.Provider) error {
			_, listErr := p.List(t.Context(), nil)
			_, addressErr := p.Address(t.Context(), volumes.Machine{ID: w.droplet(2)})
			w.Detach(id)
			return errors.Join(listErr, addressErr, p.Attach(t.Context(), volumes.Volume{ID: id}))
		}
		for _, scope := range []string{"block_storage:read", "tag:read", "droplet:read", "block_storage_action:create", "block_storage_action:read"} {
			w.Deny(scope)
			need.Error(t, use(w.provider(droplet, volumes.Settings{})), "needs the scope "+scope)
		}
		err := use(w.provider(droplet, volumes.Settings{Env: []string{tokenVariable + "=hunter2"}}))
		if need.Error(t, err, tokenVariable, "expired"); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v shows the token", err)
		}
	})
}

func TestUnknownIsNotDeleted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		droplet, id := w.droplet(1), w.AddVolume(w.layout("main", 1).Volume)
		p := w.provider(droplet, volumes.Settings{})
		for _, fault := range []fakecloud.Fault{{Status: 404, Body: "<html>"}, {Body: "{}"}, {Status: 404}} {
			w.Inject(fakecloud.AnyOperation, fault)
			_, readErr := p.Read(t.Context(), id)
			if _, listErr := p.List(t.Context(), nil); listErr == nil || readErr == nil || errors.Is(readErr, volumes.ErrDeleted) {
				t.Errorf("with %+v, List gives %v and Read %v", fault, listErr, readErr)
			}
			w.ClearInjected()
		}
	})
}

func TestAListingThatShiftsIsAnError(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.SetFaults(fakecloud.Faults{PageSize: 2})
		for n := range 4 {
			w.AddVolume(w.layout("main", n).Volume)
		}
		w.handler = http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			if r.FormValue("page") == "2" {
				w.DeleteVolume(w.Volumes()[0].ID)
			}
			w.ServeHTTP(out, r)
		})
		_, err := w.provider(w.droplet(1), volumes.Settings{}).List(t.Context(), nil)
		need.Error(t, err, "changed while it was read")
	})
}

func TestAddressChoice(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ip := netip.MustParseAddr
		m := volumes.Machine{ID: w.AddMachine(fakecloud.Machine{Private: ip("10.0.0.9"), Public: ip("203.0.113.9"), IPv6: ip("2001:db8::9")})}
		v6 := volumes.Networks{netip.MustParsePrefix("2001:db8::/32")}
		for want, s := range map[netip.Addr]volumes.Settings{
			ip("10.0.0.9"): {}, ip("203.0.113.9"): {UsePublicIP: true}, ip("2001:db8::9"): {UsePublicIP: true, NetworkCIDR: v6}, {}: {NetworkCIDR: v6},
		} {
			for _, asker := range []string{m.ID, w.droplet(1)} {
				if got, err := w.provider(asker, s).Address(t.Context(), m); got != want || !want.IsValid() && !errors.Is(err, volumes.ErrNoAddress) {
					t.Errorf("Address = %v, %v; want %v", got, err, want)
				}
			}
		}
	})
}

func TestBadSettings(t *testing.T) {
	token := tokenVariable + "=t"
	for want, s := range map[string]volumes.Settings{
		"set " + tokenVariable: {},
		"the token alone":      {Env: []string{tokenVariable + "=Bearer t"}},
		"DIGITALOCEAN_API_URL": {Env: []string{token, "DIGITALOCEAN_API_URL=ftp://x"}},
		"--private-network":    {Env: []string{token}, PrivateNetwork: "n"},
	} {
		_, err := New(s)
		need.Error(t, err, want)
	}
}

func TestAStaleLinkIsRefused(t *testing.T) {
	sys := t.TempDir()
	dir := filepath.Join(sys, "block", "sda", "device")
	need.NoError(t, os.MkdirAll(dir, 0o755))
	need.NoError(t, os.WriteFile(filepath.Join(dir, "vpd_pg83"), []byte("\x00\x83\x00\x17\x01\x03\x00\x08worldnam\x02\x00\x00\x07etcd-10"), 0o644))
	need.NoError(t, checkName(sys, "/dev/sda", "etcd-10"))
	need.Error(t, checkName(sys, "/dev/sda", "etcd-1"), "another disk", "etcd-10")
	need.Error(t, checkName(sys, "/dev/vda", "etcd-1"), "another disk")
}
