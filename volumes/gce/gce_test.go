package gce

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/gcesim"
	"etcd-manager/test/need"
	"etcd-manager/test/providertest"
	"etcd-manager/volumes"
)

func TestContract(t *testing.T) {
	account := func(t *testing.T) *providertest.Account { return providertest.NewAccount(t, gcesim.New(1), New) }
	providertest.Run(t, func(t *testing.T) providertest.Cloud { return account(t) })
	providertest.RunKops(t, account(t))
}

// world is a project with one instance and one free disk, on a fake clock.
type world struct {
	*gcesim.Sim
	t             *testing.T
	machine, disk string
	p             volumes.Provider
}

const nowhere = "http://127.0.0.1:1"

func tags() []string { return []string{"cluster=a", "name"} }

func inWorld(t *testing.T, test func(w world)) {
	synctest.Test(t, func(t *testing.T) {
		w := world{Sim: gcesim.New(1), t: t}
		defer w.Close()
		w.machine = w.AddMachine(fakecloud.Machine{Name: "cp", Private: netip.MustParseAddr("10.0.0.1"), IPv6: netip.MustParseAddr("fd00::1")})
		w.disk = w.AddVolume(fakecloud.Volume{Name: "one", Tags: []string{"cluster=a", "name=a-2fa"}})
		w.p = w.provider(volumes.Settings{})
		test(w)
	})
}

// provider finds the metadata service by Google's own variable.
func (w world) provider(s volumes.Settings) volumes.Provider {
	s.Env, s.APIURL, s.Transport = model.Env{"GCE_METADATA_HOST=127.0.0.1:1/metadata/" + w.machine}, nowhere, fakecloud.Transport{Handler: w.Sim}
	s.Cluster, s.NameTag, s.DeviceDir = "etcd", "name", w.t.TempDir()+"/dev/disk"
	p, err := New(s)
	need.NoError(w.t, err)
	return p
}

func (w world) read(id string) volumes.Volume {
	w.t.Helper()
	v, err := w.p.Read(w.t.Context(), id)
	need.NoError(w.t, err)
	return v
}

func (w world) peers() ([]volumes.Holding, error) { return volumes.Peers(w.t.Context(), w.p, tags()) }

func TestNamesAreUpstreams(t *testing.T) {
	for _, c := range [][4]string{
		{"etcd", "b-etcd-main-my-example-com", "b-2fa-2cb-2cc", "etcd-b"},
		{"etcd-events", "etcd-1-etcd-events-my-example-com", "etcd-2d1-2fetcd-2d1", "etcd-events-etcd-1"},
		{"etcd", "spare", "", "spare"},
	} {
		p := provider{settings: volumes.Settings{Cluster: c[0], NameTag: "name"}}
		v := p.convert(identity{}, disk{Name: c[1], Zone: "projects/p/zones/us-east1-b", Labels: map[string]string{"name": c[2]}})
		if string(v.Member) != c[3] || v.MountName != "master-us-east1-b-"+c[1] || v.Withheld != "" {
			t.Errorf("%q gives %+v", c, v)
		}
	}
}

func TestWhatMustNotBeTaken(t *testing.T) {
	inWorld(t, func(w world) {
		if v := w.read(w.AddVolume(fakecloud.Volume{Name: "many", Shared: true})); !v.Shared {
			t.Errorf("a disk for many writers is %+v", v)
		}
		if v := w.read(w.AddVolume(fakecloud.Volume{Name: "new", State: fakecloud.Creating, Snapshot: "7"})); v.State != volumes.Busy || v.Source != "7" {
			t.Errorf("a disk that is being restored is %+v", v)
		}
		if v := w.read(w.AddVolume(fakecloud.Volume{Name: "odd", Tags: []string{"name=node-1"}})); !strings.Contains(v.Withheld, "'-2d'") {
			t.Errorf("a disk whose label does not decode is %+v", v)
		}
		old := w.read(w.disk)
		remade := w.RemakeVolume(w.disk)
		if err := w.p.Attach(w.t.Context(), old); !errors.Is(err, volumes.ErrDeleted) {
			t.Errorf("attaching a disk whose name has passed on: %v", err)
		}
		w.SetMultiWriter(remade)
		need.Error(w.t, w.p.Attach(w.t.Context(), w.read(remade)), "multi-writer")
		if n := w.CallsOf(fakecloud.AttachVolume); n > 0 {
			t.Errorf("%d attaches were asked for", n)
		}
	})
}

func TestARefusalIsSeenInTheReplyAndInTheOperation(t *testing.T) {
	inWorld(t, func(w world) {
		v := w.read(w.disk)
		w.Attach(w.AddMachine(fakecloud.Machine{}), w.disk)
		need.Error(w.t, w.p.Attach(w.t.Context(), v), "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE")
		need.Error(w.t, w.p.Attach(w.t.Context(), v), "resourceInUseByAnotherResource")
	})
}

func TestAnAttachOutlastsThrottlingARevokedTokenAndALostReply(t *testing.T) {
	inWorld(t, func(w world) {
		v := w.read(w.disk)
		w.RevokeTokens()
		w.SetFaults(fakecloud.Faults{ThrottleEvery: 2, AttachDelay: 30 * time.Second})
		w.Inject("attach_disk", fakecloud.Fault{Times: 1, LoseReply: true})
		need.NoError(w.t, w.p.Attach(w.t.Context(), v))
		if v = w.read(w.disk); v.State != volumes.Attached || v.Holder != "cp" || v.Attachment != "one" || v.Warning != "" {
			t.Errorf("it is %+v", v)
		}
	})
}

func TestADiskIsAttachedOnlyOnceTheInstanceHasIt(t *testing.T) {
	inWorld(t, func(w world) {
		w.SetFaults(fakecloud.Faults{AttachDelay: time.Second})
		w.SetAttachment(w.disk, gcesim.Attachment{DeviceName: "persistent-disk-3", AutoDelete: true})
		done := make(chan error)
		need.NoError(w.t, w.StartAttach(w.machine, w.disk, 1, func(err error) { done <- err }))
		if v := w.read(w.disk); v.State != volumes.Attaching {
			t.Errorf("at first it is %+v", v)
		}
		need.NoError(w.t, <-done)
		v := w.read(w.disk)
		if v.State != volumes.Attached || !strings.Contains(v.Warning, "set-disk-auto-delete cp --project=simulated-project --zone=us-east1-b --disk=one --no-auto-delete") {
			t.Errorf("then it is %+v", v)
		}
		_, err := w.p.Device(v)
		need.Error(w.t, err, "google-persistent-disk-3")
	})
}

func TestNamesakesAreToldApart(t *testing.T) {
	inWorld(t, func(w world) {
		far := w.AddVolume(fakecloud.Volume{Name: "two", Zone: "us-east1-c", Tags: []string{"cluster=a", "name=b-2fb"}})
		w.AddVolume(fakecloud.Volume{Name: "abroad", Zone: "us-east4-a", Tags: []string{"cluster=a", "name=c-2fc"}})
		for _, address := range []netip.Addr{netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("10.0.0.3")} {
			peer := w.AddMachine(fakecloud.Machine{Name: "cp", Zone: "us-east1-c", Private: address})
			w.Attach(peer, far)
			if all, err := w.peers(); err != nil || len(all) != 2 || all[1].Address != address || all[1].Volume.Holder == "cp" {
				t.Fatalf("want the second at %s: %+v, %v", address, all, err)
			}
			w.DeleteMachine(peer)
		}
	})
}

func TestSilenceIsNoDeletion(t *testing.T) {
	inWorld(t, func(w world) {
		far := w.AddVolume(fakecloud.Volume{Name: "two", Zone: "us-east1-c", Tags: []string{"cluster=a", "name=b-2fb"}})
		unknown := func(want string) {
			t.Helper()
			_, err := w.p.Read(w.t.Context(), far)
			if need.Error(w.t, err, want); errors.Is(err, volumes.ErrDeleted) {
				t.Error(err)
			}
		}
		w.SetFaults(fakecloud.Faults{Outage: 503, OutageZone: "us-east1-c"})
		all, err := w.peers()
		if need.Error(w.t, err, "us-east1-c"); len(all) != 1 {
			t.Errorf("the other zone has %+v", all)
		}
		unknown("us-east1-c")

		w.SetFaults(fakecloud.Faults{Outage: 503, OutageZone: "europe-west1-b"})
		_, err = w.peers()
		need.NoError(w.t, err)
		for want, fault := range map[string]fakecloud.Fault{"not Compute Engine's": {Body: "{}"}, "404": {Status: 404}} {
			w.Inject(fakecloud.AnyOperation, fault)
			unknown(want)
			w.ClearInjected()
		}
	})
}

func TestAnAttachDoesWithoutTheBetaAPI(t *testing.T) {
	for status, attaches := range map[int]bool{400: true, 403: true, 404: true, 501: true, 429: false, 503: false} {
		inWorld(t, func(w world) {
			sim := w.Handler
			w.Handler = http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
				if strings.HasPrefix(r.URL.Path, beta) {
					reply.WriteHeader(status)
				} else {
					sim.ServeHTTP(reply, r)
				}
			})
			if err := w.p.Attach(w.t.Context(), w.read(w.disk)); (err == nil) != attaches {
				t.Errorf("with status %d: %v", status, err)
			}
		})
	}
}

func TestADiskIsReadWhateverBecomesOfTheFilter(t *testing.T) {
	inWorld(t, func(w world) {
		w.read(w.disk)
		for _, fault := range []fakecloud.Fault{
			{Status: 400}, {Body: `{"kind": "compute#diskList"}`}, {Body: `{"items": [{"id": "` + w.disk + `", "name": "one", "status": "READY"}]}`},
		} {
			fault.Times = 1
			w.Inject("get_disk", fault)
			if v := w.read(w.disk); v.State != volumes.Free || v.Zone != gcesim.Zone {
				t.Errorf("after %+v it is %+v", fault, v)
			}
		}
	})
}

func TestFailuresNameTheFixAndShowNoToken(t *testing.T) {
	echo := func(status int, reason string) fakecloud.Fault {
		return fakecloud.Fault{Status: status, Body: fmt.Sprintf(`{"error":{"message":"%s0","errors":[{"reason":%q}]}}`, gcesim.TokenPrefix, reason)}
	}
	for _, c := range []struct {
		operation string
		fault     fakecloud.Fault
		want      string
	}{
		{"get_disk", echo(401, "authError"), "expired or were revoked"},
		{"get_disk", echo(403, "forbidden"), "compute.disks.list"},
		{"get_disk", echo(403, "rateLimitExceeded"), "rate quota"},
		{"attach_disk", echo(403, "insufficientPermissions"), "access scope"},
		{"attach_disk", echo(403, "forbidden"), "compute.instances.attachDisk"},
		{"get_operation", echo(403, "forbidden"), "compute.zoneOperations.get"},
		{"get_operation", fakecloud.Fault{Body: `{"kind":"compute#operation","status":"DONE","error":{"errors":[{"code":"SERVICE_ACCOUNT_ACCESS_DENIED"}]}}`}, "roles/iam.serviceAccountUser"},
		{"get_operation", fakecloud.Fault{Body: `{"kind":"compute#operation","status":"RUNNING"}`}, "has not ended"},
	} {
		inWorld(t, func(w world) {
			v := w.read(w.disk)
			w.Inject(c.operation, c.fault)
			err := w.p.Attach(w.t.Context(), v)
			if need.Error(w.t, err, c.want); strings.Contains(err.Error(), gcesim.TokenPrefix) {
				t.Error(err)
			}
		})
	}
	inWorld(t, func(w world) {
		w.SetFaults(fakecloud.Faults{MetadataOutage: http.StatusNotFound})
		_, err := w.p.Self(w.t.Context())
		need.Error(w.t, err, "is this machine a Compute Engine instance?")
	})
}

func TestCheckAttachChangesNothing(t *testing.T) {
	for denied, want := range map[string]string{
		"compute.disks.use": "lacks compute.disks.use", "compute.instances.attachDisk": "lacks compute.instances.attachDisk", "compute.instances.list": errors.ErrUnsupported.Error(),
	} {
		inWorld(t, func(w world) {
			v, checker := w.read(w.disk), w.p.(volumes.AttachChecker)
			need.NoError(w.t, checker.CheckAttach(w.t.Context(), v))
			w.Deny(denied)
			if need.Error(w.t, checker.CheckAttach(w.t.Context(), v), want); w.CallsOf(fakecloud.AttachVolume) > 0 {
				t.Error("it asked for an attach")
			}
		})
	}
}

func TestAddresses(t *testing.T) {
	within := func(cidr string) volumes.Networks { return volumes.Networks{netip.MustParsePrefix(cidr)} }
	for _, c := range []struct {
		s    volumes.Settings
		want string
	}{
		{volumes.Settings{}, "10.0.0.1"}, {volumes.Settings{PrivateNetwork: gcesim.Network}, "10.0.0.1"}, {volumes.Settings{NetworkCIDR: within("::/0")}, "fd00::1"},
		{volumes.Settings{PrivateNetwork: "other"}, ""}, {volumes.Settings{NetworkCIDR: within("10.1.0.0/16")}, ""},
	} {
		inWorld(t, func(w world) {
			got, err := w.provider(c.s).Address(w.t.Context(), volumes.Machine{ID: "cp"})
			if c.want == "" && !errors.Is(err, volumes.ErrNoAddress) || c.want != "" && got.String() != c.want {
				t.Errorf("%+v: %v, %v", c.s, got, err)
			}
		})
	}
}

func TestAPollCostsOneListingAndOneCallForEachMachine(t *testing.T) {
	inWorld(t, func(w world) {
		w.Attach(w.machine, w.disk)
		for _, want := range []int{2, 3} {
			if _, err := w.peers(); err != nil || w.APICalls() != want {
				t.Errorf("want %d calls: %v, %v", want, w.Calls(), err)
			}
		}
	})
}

func TestBadSettingsAreRefused(t *testing.T) {
	for want, s := range map[string]volumes.Settings{
		"kOps writes '-'":      {Tags: []string{"cluster=my.example.com"}},
		"cannot be a":          {Tags: []string{`a=b") OR (name = "c`}},
		"is the key":           {NameTag: "name=a"},
		"drop --use-public-ip": {UsePublicIP: true},
		"--cloud-api-url":      {APIURL: "ftp://127.0.0.1"},
		"--metadata-url":       {MetadataURL: "http://me:secret@127.0.0.1"},
		"GCE_METADATA_HOST":    {Env: model.Env{"GCE_METADATA_HOST=127.0.0.1?a"}},
	} {
		_, err := New(s)
		need.Error(t, err, want)
	}
}
