package exoscale

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/need"
	"etcd-manager/test/providertest"
	"etcd-manager/volumes"
)

// zone is a simulator whose instances each have a device directory.
type zone struct {
	*exoscalesim.Sim
	t                 *testing.T
	url, dir, network string
	private           bool
}

func newZone(t *testing.T, o exoscalesim.Options) *zone {
	z := &zone{t: t, dir: t.TempDir()}
	check := func(err error) {
		if err != nil {
			t.Error(err)
		}
	}
	o.OnCreateInstance = func(i exoscalesim.Instance) {
		check(os.MkdirAll(filepath.Join(z.dir, i.ID, "by-id"), 0o700))
		check(os.MkdirAll(filepath.Join(z.dir, i.ID, "by-label"), 0o700))
		if i.Private {
			check(os.WriteFile(filepath.Join(z.dir, i.ID, "by-label", "cidata"), z.CIData(i), 0o400))
		}
	}
	z.Sim = exoscalesim.New(t, o)
	link := func(machine, volume string) string { return z.DevicePath(filepath.Join(z.dir, machine), volume) }
	z.OnAttach(func(machine, volume string) { check(os.WriteFile(link(machine, volume), nil, 0o600)) })
	z.OnDetach(func(machine, volume string) { check(os.Remove(link(machine, volume))) })
	z.url = z.Serve()
	z.network = z.AddNetwork("etcd", netip.MustParsePrefix("10.0.0.0/24"))
	for _, entry := range z.Env(z.url) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	return z
}

func (z *zone) instance() exoscalesim.Instance {
	return z.AddInstance(exoscalesim.InstanceSpec{Name: "cp", Networks: []string{z.network}, Private: z.private})
}

func (z *zone) provider(i exoscalesim.Instance, o volumes.Settings) *provider {
	o.MetadataURL, o.DeviceDir = fakecloud.MetadataURL(z.url, i.ID), filepath.Join(z.dir, i.ID)
	o.Env = os.Environ()
	p, err := newProvider(o)
	need.NoError(z.t, err)
	return p
}

func (z *zone) AddMachine(string) (volumes.Provider, netip.Addr) {
	i := z.instance()
	return z.provider(i, volumes.Settings{}), i.Address
}

func (z *zone) AddVolume(name string, tags []string) {
	z.Sim.AddVolume(fakecloud.Volume{Name: name, Tags: tags})
}

func (z *zone) DeleteMachine(m volumes.Machine) { z.DeleteInstance(m.ID) }
func (z *zone) DeleteVolume(v volumes.Volume)   { z.Sim.DeleteVolume(v.ID) }

func TestContract(t *testing.T) {
	const delay = 30 * time.Millisecond
	for name, o := range map[string]exoscalesim.Options{
		"Plain":     {},
		"Throttled": {Faults: fakecloud.Faults{ThrottleEvery: 7}, Variants: exoscalesim.Variants{Refusal: exoscalesim.RefuseAtOnce, LeasesInList: true}},
		"Private":   {Variants: exoscalesim.Variants{Refusal: exoscalesim.Refuse409, QuotedCIData: true}},
		"Slow": {Faults: fakecloud.Faults{AttachDelay: delay, DeviceDelay: 5 * delay, ReleaseDelay: delay}, Variants: exoscalesim.Variants{
			Refusal: exoscalesim.RefuseInOperation, HideHolderInTransit: true,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			providertest.Run(t, func(t *testing.T) providertest.Cloud {
				z := newZone(t, o)
				z.private = name == "Private"
				return z
			})
		})
	}
}

func TestNamesAndLabels(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	p, _ := z.AddMachine("")
	v := z.AddLabelled("etcd-1-main", map[string]string{"k8s.io/etcd/main": "a/a,b", "empty": ""})
	z.AddLabelled("other", map[string]string{"k8s.io/etcd/main": "a/a"})
	got, err := p.List(t.Context(), []string{"k8s.io/etcd/main=a/a,b", "empty"})
	need.NoError(t, err)
	want := []volumes.Volume{{
		ID: v.ID, Name: "etcd-1-main", Zone: "ch-gva-2", Member: model.Name("vol-" + v.ID), MountName: "exo-" + v.ID, State: volumes.Free,
		Tags: []string{"empty", "empty=", "k8s.io/etcd/main", "k8s.io/etcd/main=a/a,b"},
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestVolumeStates(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	i := z.instance()
	p, free, held := z.provider(i, volumes.Settings{}), z.AddLabelled("free", nil), z.AddLabelled("held", nil)
	z.AttachIfFree(i.ID, held.ID)
	for state, want := range map[string][2]volumes.State{
		"detached": {volumes.Free, volumes.Busy}, "attached": {volumes.Busy, volumes.Attached},
		"attaching": {volumes.Busy, volumes.Attaching}, "snapshotting": {volumes.Busy, volumes.Attached},
		"detaching": {volumes.Busy, volumes.Busy}, "error": {volumes.Busy, volumes.Busy}, "deleting": {volumes.Busy, volumes.Busy},
	} {
		for n, id := range []string{free.ID, held.ID} {
			z.SetVolumeState(id, fakecloud.State(state))
			if got, err := p.Read(t.Context(), id); err != nil || got.State != want[n] {
				t.Errorf("%s, held %v: got %s, %v; want %s", state, n == 1, got.State, err, want[n])
			}
		}
	}
}

func TestAListingOfFivePeersTakesTwoCalls(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	for n := range 5 {
		z.AttachIfFree(z.instance().ID, z.AddLabelled(fmt.Sprint(n), map[string]string{"etcd": "main"}).ID)
	}
	p := z.provider(z.Instances()[0], volumes.Settings{})
	if z.APICalls() != 0 {
		t.Fatal("New called the API")
	}
	for _, want := range []int{7, 2, 2} { // The first one also reads each instance.
		before := z.APICalls()
		if peers, err := volumes.Peers(t.Context(), p, []string{"etcd"}); err != nil || len(peers) != 5 {
			t.Fatal(peers, err)
		}
		if got := z.APICalls() - before; got != want {
			t.Errorf("%d calls, want %d: %v", got, want, z.Calls())
		}
	}
}

func TestEveryRefusalOfAnAttachIsAnError(t *testing.T) {
	for _, refusal := range []exoscalesim.Refusal{exoscalesim.Refuse400, exoscalesim.Refuse409, exoscalesim.RefuseInOperation, exoscalesim.RefuseAtOnce} {
		z := newZone(t, exoscalesim.Options{Variants: exoscalesim.Variants{Refusal: refusal}})
		p := z.provider(z.AddInstance(exoscalesim.InstanceSpec{Tiny: true}), volumes.Settings{})
		need.Error(t, p.Attach(t.Context(), volumes.Volume{ID: z.AddLabelled("v", nil).ID}), "too small")
	}
}

func TestAttachOutlastsPassingFailures(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	var results []model.CallResult
	i, v := z.instance(), z.AddLabelled("v", nil)
	p := z.provider(i, volumes.Settings{Observe: func(operation string, r model.CallResult) {
		if strings.HasPrefix(operation, "attach") {
			results = append(results, r)
		}
	}})
	z.Inject("attach-block-storage-volume-to-instance", fakecloud.Fault{Times: 1, Status: 429})
	z.Inject("attach-block-storage-volume-to-instance", fakecloud.Fault{Times: 1, Status: 503})
	z.Inject("get-operation", fakecloud.Fault{Times: 2, LoseReply: true})
	need.NoError(t, p.Attach(t.Context(), volumes.Volume{ID: v.ID}))
	if diff := cmp.Diff([]model.CallResult{model.CallThrottled, model.CallError, model.CallOK}, results); diff != "" || z.Volumes()[0].Holder != i.ID {
		t.Errorf("holder %q; %s", z.Volumes()[0].Holder, diff)
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	z := newZone(t, exoscalesim.Options{Variants: exoscalesim.Variants{RetryAfter: 1}})
	p, _ := z.AddMachine("")
	z.Inject(fakecloud.AnyOperation, fakecloud.Fault{Times: 1, Status: 429})
	began := time.Now()
	if _, err := p.List(t.Context(), nil); err != nil || time.Since(began) < time.Second {
		t.Errorf("List ended after %s with %v", time.Since(began), err)
	}
}

func TestOnlyAConfirmedAbsenceIsADeletion(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	i, id := z.instance(), z.AddLabelled("v", nil).ID
	p := z.provider(i, volumes.Settings{})
	z.Inject("get-block-storage-volume", fakecloud.Fault{Status: 404})
	if v, err := p.Read(t.Context(), id); err != nil || v.ID != id {
		t.Errorf("after a stray 404: %+v, %v", v, err)
	}
	z.Inject("list-block-storage-volumes", fakecloud.Fault{Body: "{}"})
	if _, err := p.Read(t.Context(), id); err == nil || errors.Is(err, volumes.ErrDeleted) {
		t.Errorf("after a stray 404 and an empty reply: %v", err)
	}
	if _, err := p.Read(t.Context(), "etcd-a"); err == nil || errors.Is(err, volumes.ErrDeleted) {
		t.Errorf("for a member of another provider: %v", err)
	}
}

func TestWrongZone(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	i, v := z.instance(), z.AddLabelled("v", nil)

	t.Setenv("EXOSCALE_ZONE", "de-fra-1")
	need.Error(t, z.provider(i, volumes.Settings{}).Attach(t.Context(), volumes.Volume{ID: v.ID}), "EXOSCALE_ZONE is de-fra-1", "ch-gva-2")

	t.Setenv("EXOSCALE_ZONE", "")
	t.Setenv("EXOSCALE_API_ENDPOINT", exoscalesim.New(t, exoscalesim.Options{Zone: "de-fra-1", Seed: 2}).Serve())
	p := z.provider(i, volumes.Settings{})
	_, err := p.List(t.Context(), nil)
	need.Error(t, err, "knows no instance "+i.ID, "EXOSCALE_API_ENDPOINT")
	if _, err := p.Read(t.Context(), v.ID); err == nil || errors.Is(err, volumes.ErrDeleted) {
		t.Errorf("another zone's 404 gave %v", err)
	}
	if z.APICalls() != 0 || z.Volumes()[0].Holder != "" {
		t.Errorf("the right zone saw %v", z.Calls())
	}
}

func TestBadKeysAndMissingPermissions(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	i, v := z.instance(), volumes.Volume{ID: z.AddLabelled("v", nil).ID}
	z.Inject("attach-block-storage-volume-to-instance", fakecloud.Fault{Status: http.StatusForbidden})
	need.Error(t, z.provider(i, volumes.Settings{}).Attach(t.Context(), v), "allow the operation attach-block-storage-volume-to-instance")
	z.ClearInjected()

	t.Setenv("EXOSCALE_API_SECRET", "mistyped")
	p := z.provider(i, volumes.Settings{})
	_, v2Err := p.Address(t.Context(), volumes.Machine{ID: i.ID})
	for _, err := range []error{p.Attach(t.Context(), v), v2Err} {
		if need.Error(t, err, "Invalid key", "EXOSCALE_API_SECRET"); strings.Contains(err.Error(), "mistyped") {
			t.Errorf("%v shows the secret", err)
		}
	}
	if z.Volumes()[0].Holder != "" || z.APICalls() != 3 {
		t.Errorf("want three refused calls, and no retry: %v, %+v", z.Calls(), z.Volumes())
	}
}

func TestRepliesThatPanicTheSDK(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	i := z.instance()
	for _, c := range []struct {
		operation string
		fault     fakecloud.Fault
	}{
		{"get-instance", fakecloud.Fault{Body: `{"template":{}}`}},
		{"get-instance", fakecloud.Fault{Body: `{"instance-type":{}}`}},
		{"get-instance", fakecloud.Fault{Body: `{"instance-type":{},"template":{},"manager":{}}`}},
		{"get-instance", fakecloud.Fault{Body: `{}`, ContentType: "text/plain"}},
		{"get-instance", fakecloud.Fault{Body: `<html>`, ContentType: "text/html"}},
		{"get-private-network", fakecloud.Fault{Body: `{"leases":[{}]}`}},
	} {
		p := z.provider(i, volumes.Settings{})
		z.Inject(c.operation, c.fault)
		_, err := p.Address(t.Context(), volumes.Machine{ID: i.ID})
		need.Error(t, err, c.operation, "unexpected reply")
		z.ClearInjected()
		if got, err := p.Address(t.Context(), volumes.Machine{ID: i.ID}); err != nil || got != i.Address {
			t.Errorf("after %s: %v, %v", c.fault.Body, got, err)
		}
	}
}

func TestChoiceOfNetwork(t *testing.T) {
	for _, reverse := range []bool{false, true} {
		z := newZone(t, exoscalesim.Options{Variants: exoscalesim.Variants{ReverseNetworks: reverse}})
		etcd, other, bare := z.network, z.AddNetwork("other", netip.MustParsePrefix("10.9.0.0/24")), z.AddNetwork("bare", netip.Prefix{})
		full := z.AddNetwork("full", netip.MustParsePrefix("10.7.0.0/29"))
		cidr := func(s string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(s)} }
		for _, c := range []struct {
			networks []string
			options  volumes.Settings
			want     string // The start of the address, or part of the error.
		}{
			{[]string{bare, etcd}, volumes.Settings{}, "10.0.0."},
			{[]string{etcd, other}, volumes.Settings{PrivateNetwork: "other"}, "10.9.0."},
			{[]string{etcd, other}, volumes.Settings{PrivateNetwork: other}, "10.9.0."},
			{[]string{etcd, other}, volumes.Settings{NetworkCIDR: cidr("10.9.0.0/16")}, "10.9.0."},
			{[]string{etcd}, volumes.Settings{UsePublicIP: true}, "198.18."},
			{[]string{etcd, other}, volumes.Settings{}, "choose one with --private-network"},
			{[]string{etcd, full}, volumes.Settings{}, "several private networks"},
			{[]string{bare}, volumes.Settings{}, "is unmanaged"},
			{[]string{etcd, bare}, volumes.Settings{PrivateNetwork: "bare"}, "is unmanaged"},
			{[]string{etcd}, volumes.Settings{PrivateNetwork: "typo"}, `not in the private network "typo"`},
			{[]string{etcd}, volumes.Settings{NetworkCIDR: cidr("10.9.0.0/16")}, "correct --network-cidr"},
			{[]string{full}, volumes.Settings{}, "no lease yet"},
			{nil, volumes.Settings{}, "in no private network"},
		} {
			i := z.AddInstance(exoscalesim.InstanceSpec{Networks: c.networks})
			address, err := z.provider(i, c.options).Address(t.Context(), volumes.Machine{ID: i.ID})
			if c.want[0] != '1' {
				need.Error(t, err, c.want)
				if !errors.Is(err, volumes.ErrNoAddress) {
					t.Errorf("%+v: the API answered, yet %v is not ErrNoAddress", c, err)
				}
			} else if err != nil || !strings.HasPrefix(address.String(), c.want) {
				t.Errorf("%+v: got %v, %v", c, address, err)
			}
		}
		for operation := range z.Calls() {
			if !strings.HasPrefix(operation, "get-") {
				t.Errorf("finding an address called %s", operation)
			}
		}
	}
}

func TestTheVolumeOfADeletedInstanceIsBusyUntilItIsLetGo(t *testing.T) {
	z := newZone(t, exoscalesim.Options{Faults: fakecloud.Faults{ReleaseDelay: time.Hour}})
	want := map[string]volumes.State{"spare": volumes.Free, "running": volumes.Attached, "stopped": volumes.Attached, "destroying": volumes.Busy, "deleted": volumes.Busy}
	for name := range want {
		v := z.AddLabelled(name, map[string]string{"etcd": "main"})
		if name == "spare" {
			continue
		}
		holder := z.AddInstance(exoscalesim.InstanceSpec{})
		if z.AttachIfFree(holder.ID, v.ID); name == "deleted" {
			z.DeleteInstance(holder.ID)
		} else {
			z.SetMachineState(holder.ID, name)
		}
	}
	all, err := z.provider(z.AddInstance(exoscalesim.InstanceSpec{}), volumes.Settings{}).List(t.Context(), []string{"etcd=main"})
	got := map[string]volumes.State{}
	for _, v := range all {
		got[v.Name] = v.State
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestAFailedLookupIsNoAnswer(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	i := z.AddInstance(exoscalesim.InstanceSpec{Networks: []string{z.network}})
	for _, operation := range []string{"get-instance", "get-private-network"} {
		for _, status := range []int{http.StatusForbidden, http.StatusNotFound} {
			z.Inject(operation, fakecloud.Fault{Status: status})
			_, err := z.provider(i, volumes.Settings{}).Address(t.Context(), volumes.Machine{ID: i.ID})
			if err == nil || errors.Is(err, volumes.ErrNoAddress) {
				t.Errorf("after %d to %s: %v", status, operation, err)
			}
			z.ClearInjected()
		}
	}
}

func TestANetworkAttachedLaterIsSeenAtOnce(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	i := z.AddInstance(exoscalesim.InstanceSpec{})
	p := z.provider(i, volumes.Settings{})
	_, err := p.Address(t.Context(), volumes.Machine{ID: i.ID})
	need.Error(t, err, "in no private network")
	want := z.Join(i.ID, z.network)
	if got, err := p.Address(t.Context(), volumes.Machine{ID: i.ID}); err != nil || got != want {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}
