package hetzner

import (
	"cmp"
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

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/hetznersim"
	"etcd-manager/test/need"
	"etcd-manager/test/providertest"
	"etcd-manager/volumes"
)

func account(t *testing.T) *providertest.Account {
	return providertest.NewAccount(t, hetznersim.New(1), New)
}

func TestContract(t *testing.T) {
	providertest.Run(t, func(t *testing.T) providertest.Cloud {
		t.Parallel() // Each attach waits before it asks for its outcome.
		return account(t)
	})
	t.Run("Kops", func(t *testing.T) {
		t.Parallel()
		providertest.RunKops(t, account(t))
	})
}

// world is a project with one server and one free volume, on a fake clock.
type world struct {
	*hetznersim.Sim
	t              *testing.T
	server, volume string
	p              volumes.Provider
}

const nowhere = "http://127.0.0.1:1"

func tags() []string { return []string{"kops.k8s.io/cluster=a", "etcd"} }

func address(text string) netip.Addr { return netip.MustParseAddr(text) }

func inWorld(t *testing.T, test func(w world)) {
	synctest.Test(t, func(t *testing.T) {
		w := world{Sim: hetznersim.New(1), t: t}
		defer w.Close()
		w.server = w.AddMachine(fakecloud.Machine{Name: "cp", Private: address("10.0.0.1"), Public: address("192.0.2.1")})
		w.volume = w.AddVolume(fakecloud.Volume{Name: "one", Tags: tags()})
		w.p = w.provider(volumes.Settings{})
		test(w)
	})
}

// provider finds the API by HCLOUD_ENDPOINT.
func (w world) provider(s volumes.Settings) volumes.Provider {
	s.Env, s.MetadataURL, s.DeviceDir = append(w.Env(nowhere), s.Env...), fakecloud.MetadataURL(nowhere, w.server), w.t.TempDir()+"/dev/disk"
	s.Transport = cmp.Or[http.RoundTripper](s.Transport, fakecloud.Transport{Handler: w.Sim})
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

func TestMainAndEventsTakeTurnsAtTheLock(t *testing.T) {
	inWorld(t, func(w world) {
		w.SetFaults(fakecloud.Faults{AttachDelay: time.Second})
		began := time.Now()
		var both sync.WaitGroup
		for _, v := range []volumes.Volume{w.read(w.volume), w.read(w.AddVolume(fakecloud.Volume{Name: "events"}))} {
			both.Go(func() {
				if err := w.p.Attach(w.t.Context(), v); err != nil {
					t.Error(err)
				}
			})
		}
		both.Wait()
		if took := time.Since(began); len(w.VolumesOf(w.server)) != 2 || took > 5*time.Second || w.APICalls() > 12 {
			t.Errorf("it holds %v after %s and %v", w.VolumesOf(w.server), took, w.Calls())
		}
	})
}

func TestAnAttachThatFailsLateOrLosesItsReply(t *testing.T) {
	inWorld(t, func(w world) {
		v := w.read(w.volume)
		w.SetFaults(fakecloud.Faults{AttachDelay: 10 * time.Second})
		w.After(time.Second, func() { w.Detach(w.volume) })
		need.Error(w.t, w.p.Attach(w.t.Context(), v), "unknown_error")
		w.Inject("attach_volume", fakecloud.Fault{Times: 1, LoseReply: true})
		if need.Error(w.t, w.p.Attach(w.t.Context(), v), "no answer"); w.CallsOf(fakecloud.AttachVolume) != 2 {
			t.Errorf("it was repeated: %v", w.Calls())
		}
	})
}

func TestAWaitingDaemonUsesATenthOfTheProjectsRequests(t *testing.T) {
	inWorld(t, func(w world) {
		w.Attach(w.AddMachine(fakecloud.Machine{}), w.volume)
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Hour)
		defer cancel()
		_, err := volumes.Claim(ctx, w.p, volumes.Options{Cluster: "etcd", Tags: tags(), StateDir: w.t.TempDir()})
		if !errors.Is(err, context.DeadlineExceeded) || w.APICalls() > 360 {
			t.Errorf("%v in an hour: %v", w.Calls(), err)
		}
	})
}

func TestOnlyTheProjectsOwnWordIsADeletion(t *testing.T) {
	inWorld(t, func(w world) {
		unknown := func(p volumes.Provider, want string) {
			t.Helper()
			_, listErr := p.List(w.t.Context(), tags())
			_, err := p.Read(w.t.Context(), w.volume)
			need.Error(w.t, listErr, want)
			if need.Error(w.t, err, want); errors.Is(err, volumes.ErrDeleted) {
				t.Error(err)
			}
		}
		unknown(w.provider(volumes.Settings{Env: model.Env{"HCLOUD_TOKEN=" + hetznersim.OtherToken}}), "use a token of the server's project")
		unknown(w.provider(volumes.Settings{Env: model.Env{"HCLOUD_ENDPOINT=" + nowhere}}), "ends in /v1")
		w.read(w.volume)
		for _, fault := range []fakecloud.Fault{{Body: "{}"}, {Body: `{"volumes":[]}`}, {Status: 404, Body: "<html>"}} {
			w.Inject(fakecloud.AnyOperation, fault)
			unknown(w.p, "--cloud-api-url")
			w.ClearInjected()
		}
		w.Inject("list_volumes", fakecloud.Fault{Times: 1, Body: `{"volumes":[],"meta":{"pagination":{"page":1,"next_page":2,"total_entries":2}}}`})
		_, err := w.p.List(w.t.Context(), tags())
		need.Error(w.t, err, "changed while it was read")
	})
}

func TestFailuresNameTheFixAndShowNoToken(t *testing.T) {
	inWorld(t, func(w world) {
		v := w.read(w.volume)
		for token, want := range map[string]string{"wrong": "wrong or was deleted", hetznersim.ReadOnlyToken: "Read & Write"} {
			need.Error(w.t, w.provider(volumes.Settings{Env: model.Env{"HCLOUD_TOKEN=" + token}}).Attach(w.t.Context(), v), want)
		}
		w.Inject("attach_volume", fakecloud.Fault{Status: 429, Body: hetznersim.Token})
		err := w.p.Attach(w.t.Context(), v)
		if need.Error(w.t, err, "used up its requests"); strings.Contains(err.Error(), hetznersim.Token) {
			t.Error(err)
		}
		w.SetFaults(fakecloud.Faults{MetadataOutage: http.StatusNotFound})
		_, err = w.provider(volumes.Settings{}).Self(w.t.Context())
		need.Error(w.t, err, "is this machine a Hetzner Cloud server?")
	})
}

func TestAnEmptyValueAsksOnlyForTheLabel(t *testing.T) {
	inWorld(t, func(w world) {
		w.SetTags(w.volume, []string{"a=1", "b=2"})
		if m, err := volumes.Explain(w.t.Context(), w.p, volumes.Options{Tags: []string{"a="}, NameTag: "b="}); err != nil || len(m.Mine) != 1 {
			t.Errorf("%+v, %v", m, err)
		}
	})
}

func TestAddresses(t *testing.T) {
	inWorld(t, func(w world) {
		late := w.AddMachine(fakecloud.Machine{Public: address("2001:db8::1")})
		want := func(p volumes.Provider, server, want string) {
			t.Helper()
			got, err := p.Address(w.t.Context(), volumes.Machine{ID: server})
			if want == "" && !errors.Is(err, volumes.ErrNoAddress) || want != "" && got.String() != want {
				t.Errorf("got %v, %v; want %q", got, err, want)
			}
		}
		want(w.provider(volumes.Settings{UsePublicIP: true}), w.server, "192.0.2.1")
		want(w.provider(volumes.Settings{UsePublicIP: true}), late, "2001:db8::1")
		want(w.provider(volumes.Settings{PrivateNetwork: fmt.Sprint(hetznersim.Network)}), w.server, "10.0.0.1")
		want(w.provider(volumes.Settings{PrivateNetwork: "1"}), w.server, "")
		want(w.provider(volumes.Settings{NetworkCIDR: volumes.Networks{netip.MustParsePrefix("10.1.0.0/16")}}), w.server, "")
		want(w.p, late, "")
		w.SetPrivateAddress(late, address("10.0.0.2"))
		want(w.p, late, "10.0.0.2")
		w.SetFaults(fakecloud.Faults{Outage: http.StatusServiceUnavailable})
		want(w.p, late, "10.0.0.2")
	})
}

func TestALinkToAnotherVolumeIsNotFollowed(t *testing.T) {
	root := t.TempDir()
	p, link := &provider{settings: volumes.Settings{DeviceDir: root + "/dev/disk"}}, root+"/dev/disk/by-id/scsi-0HC_Volume_123"
	plug := func(block, serial string) {
		dir := filepath.Join(root, "sys/class/block", block, "device")
		need.NoError(t, errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(dir+"/vpd_pg80", []byte("\x00\x80\x00\x09"+serial), 0o600), os.WriteFile(root+"/dev/"+block, nil, 0o600)))
	}
	want := func(path string) {
		t.Helper()
		d, err := p.Device(volumes.Volume{ID: "123"})
		if d.Path != path || errors.Is(err, volumes.ErrNoDevice) != (path == "") || err == nil && (d.Serial != "123" || !d.WholeSerial) {
			t.Errorf("got %+v, %v; want %q", d, err, path)
		}
	}
	need.NoError(t, fakecloud.Link(link, root+"/dev/sdb"))
	want("")
	plug("sdb", "1234")
	want("")
	plug("sdc", "123")
	want(root + "/dev/sdc")
	plug("sdb", "123")
	want(link)
}

func TestBadSettingsAreRefused(t *testing.T) {
	for want, s := range map[string]volumes.Settings{
		"set HCLOUD_TOKEN":    {Env: model.Env{"HCLOUD_TOKEN="}},
		"no quotes or spaces": {Env: model.Env{"HCLOUD_TOKEN=Bearer hunter"}},
		"HCLOUD_ENDPOINT":     {Env: model.Env{"HCLOUD_ENDPOINT=http://me:hunter@127.0.0.1"}},
		"a flag for each tag": {Tags: []string{"a=b,c=d"}},
		"hcloud network list": {PrivateNetwork: "etcd"},
		"exclude each other":  {PrivateNetwork: "1", UsePublicIP: true},
		"--cloud-api-url":     {APIURL: "ftp://127.0.0.1"},
	} {
		s.Env = append(model.Env{"HCLOUD_TOKEN=hunter"}, s.Env...)
		_, err := New(s)
		if need.Error(t, err, want); strings.Contains(err.Error(), "hunter") {
			t.Error(err)
		}
	}
}
