package azure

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
	"etcd-manager/test/fakecloud/azuresim"
	"etcd-manager/test/need"
	"etcd-manager/test/providertest"
	"etcd-manager/volumes"
)

// unusedURL is never dialled, where the simulator is the transport.
const unusedURL = "http://127.0.0.1:1/front"

func TestContract(t *testing.T) {
	t.Parallel()
	for seed, o := range []azuresim.Options{{}, {Standalone: true}} {
		account := func(t *testing.T) *providertest.Account {
			t.Parallel()
			sim := azuresim.New(uint64(seed))
			sim.SetOptions(o)
			return providertest.NewAccount(t, sim, New)
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			providertest.Run(t, func(t *testing.T) providertest.Cloud { return account(t) })
			t.Run("Kops", func(t *testing.T) { providertest.RunKops(t, account(t)) })
		})
	}
}

// world is a group with no network, and so can run on a fake clock. Its machines share one /dev.
type world struct {
	*azuresim.Sim
	t       *testing.T
	root    string
	machine string
}

// inWorld runs a test twice, as a disk shows as attached early and late.
func inWorld(t *testing.T, test func(*testing.T, *world)) {
	for seed := range uint64(2) {
		synctest.Test(t, func(t *testing.T) {
			w := &world{Sim: azuresim.New(seed), t: t, root: t.TempDir()}
			defer w.Close()
			need.NoError(t, os.MkdirAll(w.deviceDir(), 0o755))
			w.machine = w.AddMachine(fakecloud.Machine{Private: netip.MustParseAddr("10.0.0.1")})
			test(t, w)
		})
	}
}

func (w *world) deviceDir() string { return filepath.Join(w.root, "dev", "disk") }

func (w *world) layout(role string) fakecloud.Layout {
	return w.Kops(fakecloud.NewSeat("demo.k8s.local", role, 1, ""))
}

func (w *world) provider(machine string, s volumes.Settings) volumes.Provider {
	s.APIURL, s.MetadataURL, s.DeviceDir = unusedURL, fakecloud.MetadataURL(unusedURL, machine), w.deviceDir()
	s.Cluster, s.NameTag, s.Transport = "etcd", w.layout("main").NameTag, fakecloud.Transport{Handler: http.StripPrefix("/front", w.Sim)}
	p, err := New(s)
	need.NoError(w.t, err)
	return p
}

// disk adds a role's disk, and returns it as a new provider lists it, with its ID in the fake cloud.
func (w *world) disk(role string) (volumes.Provider, volumes.Volume, string) {
	w.t.Helper()
	p, id := w.provider(w.machine, volumes.Settings{}), w.AddVolume(w.layout(role).Volume)
	all, err := p.List(w.t.Context(), w.layout(role).VolumeTags)
	if err != nil || len(all) != 1 {
		w.t.Fatalf("List = %+v, %v", all, err)
	}
	return p, all[0], id
}

func (w *world) read(p volumes.Provider, v volumes.Volume) volumes.Volume {
	w.t.Helper()
	v, err := p.Read(w.t.Context(), v.ID)
	need.NoError(w.t, err)
	return v
}

// claim runs a daemon's claim for each role until the time is up, and returns why each then waits.
func (w *world) claim(limit time.Duration, roles ...string) []string {
	ctx, cancel := context.WithTimeout(w.t.Context(), limit)
	defer cancel()
	reasons := make([]string, len(roles))
	var wg sync.WaitGroup
	for i, role := range roles {
		p, o := w.provider(w.machine, volumes.Settings{}), volumes.Options{Cluster: role, Tags: w.layout(role).VolumeTags, StateDir: w.t.TempDir()}
		o.OnWait = func(reason string) { reasons[i] = reason }
		wg.Go(func() { _, _ = volumes.Claim(ctx, p, o) }) // No device appears, so it only ever waits.
	}
	wg.Wait()
	return reasons
}

func TestNamesAreUpstreams(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, v, _ := w.disk("main")
		if v.Member != "etcd-etcd-1" || v.MountName != "master-etcd-1.etcd-main.demo.k8s.local" || v.Zone != "eastus-1" {
			t.Errorf("the disk is %+v", v)
		}
		if _, unnamed, _ := w.disk("events"); unnamed.Member != "etcd-1.etcd-events.demo.k8s.local" {
			t.Errorf("a disk without the name tag is %+v", unnamed)
		}
	})
}

func TestDaemonsAttachSideBySideAndWaitInsideTheLimits(t *testing.T) {
	for _, o := range []azuresim.Options{{}, {ListOnly: true}, {ListOnly: true, Standalone: true}} {
		inWorld(t, func(t *testing.T, w *world) {
			w.SetOptions(o)
			w.SetFaults(fakecloud.Faults{AttachDelay: 40 * time.Second, Latency: time.Second, LostReplies: 0.3})
			w.OnDetach(func(_, id string) { t.Errorf("%s was detached", id) })
			w.Attach(w.machine, w.AddVolume(fakecloud.Volume{Name: "workload"}))
			roles := []string{"main", "events", "cilium"}
			for _, role := range roles {
				w.AddVolume(w.layout(role).Volume)
			}
			reasons := strings.Join(w.claim(5*time.Minute, roles...), "\n")
			for lun := 1; lun <= len(roles); lun++ {
				if !strings.Contains(reasons, fmt.Sprint("by-lun/", lun)) || w.Overruns() > 0 {
					t.Fatalf("with %+v, after %v and %d overruns:\n%s", o, w.Calls(), w.Overruns(), reasons)
				}
			}
		})
	}
}

func TestAFullMachineIsAskedInsideTheLimits(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for i := range 8 {
			w.Attach(w.machine, w.AddVolume(fakecloud.Volume{Name: fmt.Sprint("workload-", i)}))
		}
		w.AddVolume(w.layout("main").Volume)
		w.AddVolume(w.layout("events").Volume)
		if reasons := w.claim(12*time.Minute, "main", "events"); !strings.Contains(reasons[0], "at most 8 data disks") || w.Overruns() > 0 {
			t.Errorf("after %d overruns: %q", w.Overruns(), reasons)
		}
	})
}

func TestALostRaceIsReportedAndItsEntryLeadsNowhere(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.SetFaults(fakecloud.Faults{AttachDelay: time.Second})
		p, v, id := w.disk("main")
		w.After(time.Second/10, func() { w.Detach(id) })
		need.Error(t, p.Attach(t.Context(), v), "OperationPreempted")

		// The rival's attach has begun, and may not show yet.
		need.NoError(t, w.StartAttach(w.AddMachine(fakecloud.Machine{}), id, 1, func(error) {}))
		_ = p.Attach(t.Context(), v)
		time.Sleep(time.Minute)
		other, events, _ := w.disk("events")
		need.NoError(t, other.Attach(t.Context(), events))
		if lost, won := w.read(p, v), w.read(other, events); lost.Attachment != "" || won.Attachment == "" {
			t.Errorf("main is %+v, and events %+v", lost, won)
		}
	})
}

func TestADiskThatComesBackHasItsNewLUN(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p, v, id := w.disk("main")
		other, events, _ := w.disk("events")
		need.NoError(t, p.Attach(t.Context(), v))
		before := w.read(p, v)
		w.Detach(id)
		need.NoError(t, other.Attach(t.Context(), events))
		need.NoError(t, other.Attach(t.Context(), v))
		if after := w.read(p, v); before.Attachment != "0" || after.Attachment != "1" {
			t.Errorf("the LUN went from %q to %q", before.Attachment, after.Attachment)
		}
	})
}

func TestAPeerWithAnOldNameHasItsNewAddress(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p, v, _ := w.disk("main")
		w.SetIDForms(func(uint64) string { return "3" }, nil)
		for _, want := range []netip.Addr{netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("10.0.0.3")} {
			peer := w.AddMachine(fakecloud.Machine{Private: want})
			need.NoError(t, w.provider(peer, volumes.Settings{}).Attach(t.Context(), v))
			all, err := volumes.Peers(t.Context(), p, w.layout("main").VolumeTags)
			if err != nil || all[0].Address != want || all[0].Volume.Holder != "demo.k8s.local/control_plane.masters/3" {
				t.Errorf("Peers = %+v, %v; want %v", all, err, want)
			}
			w.DeleteMachine(peer)
		}
	})
}

func TestAddressChoice(t *testing.T) {
	ip := netip.MustParseAddr
	cidr := func(text string) volumes.Networks { return volumes.Networks{netip.MustParsePrefix(text)} }
	for _, o := range []azuresim.Options{{}, {Standalone: true}} {
		inWorld(t, func(t *testing.T, w *world) {
			w.SetOptions(o)
			id := w.AddMachine(fakecloud.Machine{Private: ip("10.0.0.9"), Public: ip("203.0.113.9"), IPv6: ip("fd00::9")})
			m, err := w.provider(id, volumes.Settings{}).Self(t.Context())
			need.NoError(t, err)
			for want, s := range map[netip.Addr]volumes.Settings{
				ip("10.0.0.9"): {}, ip("fd00::9"): {NetworkCIDR: cidr("fd00::/8")}, {}: {NetworkCIDR: cidr("172.16.0.0/12")},
			} {
				for _, asker := range []string{id, w.machine} {
					if got, err := w.provider(asker, s).Address(t.Context(), m); got != want || !want.IsValid() && !errors.Is(err, volumes.ErrNoAddress) {
						t.Errorf("Address = %v, %v; want %v", got, err, want)
					}
				}
			}
		})
	}
	_, err := New(volumes.Settings{UsePublicIP: true})
	need.Error(t, err, "drop --use-public-ip")
}

const (
	attachOne    = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/attachDetachDataDisks/action"
	writeMachine = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/write"
)

func TestARoleThatFitsUpstreamWillDo(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p, v, _ := w.disk("main")
		w.SetOptions(azuresim.Options{Denied: []string{attachOne}})
		need.NoError(t, p.(volumes.AttachChecker).CheckAttach(t.Context(), v))
		need.NoError(t, p.Attach(t.Context(), v))
		if v = w.read(p, v); v.State != volumes.Attached {
			t.Errorf("it is %+v", v)
		}
	})
}

func TestRefusalsNameTheirCause(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p, v, _ := w.disk("main")
		checker := p.(volumes.AttachChecker)
		w.RevokeTokens()
		need.NoError(t, checker.CheckAttach(t.Context(), v))

		w.SetOptions(azuresim.Options{Denied: []string{attachOne, writeMachine}})
		need.Error(t, checker.CheckAttach(t.Context(), v), attachOne, "Contributor")
		need.Error(t, p.Attach(t.Context(), v), writeMachine, "Contributor")

		w.Inject("get_disk", fakecloud.Fault{Status: 401, Body: `{"error":{"code":"ExpiredAuthenticationToken","message":"` + azuresim.TokenPrefix + `1"}}`})
		_, err := p.Read(t.Context(), v.ID)
		need.Error(t, err, "has expired", "[secret]")
		w.ClearInjected()

		w.RevokeTokens()
		w.SetFaults(fakecloud.Faults{MetadataOutage: 400})
		_, err = p.Read(t.Context(), v.ID)
		need.Error(t, err, "found no Azure credentials")
	})
}

func TestDisksThatAreUnfitSaySo(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		shared, far := w.layout("main").Volume, w.layout("events").Volume
		shared.Shared, far.Zone = true, "eastus-2"
		w.AddVolume(shared)
		w.AddVolume(far)
		reasons := w.claim(time.Minute, "main", "events")
		if !strings.Contains(reasons[0], "several machines") || !strings.Contains(reasons[1], "is in zone eastus-2") || w.CallsOf(fakecloud.AttachVolume) > 0 {
			t.Errorf("the reasons are %q", reasons)
		}
		w.SetOptions(azuresim.Options{DeleteWithMachine: true})
		p, v, id := w.disk("cilium")
		w.Attach(w.machine, id)
		if v = w.read(p, v); !strings.Contains(v.Warning, "deleted with this machine") {
			t.Errorf("the disk is %+v", v)
		}
	})
}

func TestUnknownIsNotDeleted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p, v, _ := w.disk("main")
		for _, fault := range []fakecloud.Fault{{Status: 404, Body: "<html>"}, {Body: "{}"}, {Status: 404, Body: `{"error":{"code":"ResourceGroupNotFound"}}`}} {
			w.Inject(fakecloud.AnyOperation, fault)
			_, readErr := p.Read(t.Context(), v.ID)
			if _, listErr := p.List(t.Context(), nil); listErr == nil || readErr == nil || errors.Is(readErr, volumes.ErrDeleted) {
				t.Errorf("with %+v, List gives %v and Read %v", fault, listErr, readErr)
			}
			w.ClearInjected()
		}
	})
}
