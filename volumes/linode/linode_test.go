package linode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/linodesim"
	"etcd-manager/test/fakecloud/sample"
	"etcd-manager/test/need"
	"etcd-manager/test/providertest"
	"etcd-manager/volumes"
)

func TestContract(t *testing.T) {
	providertest.Run(t, func(t *testing.T) providertest.Cloud { return providertest.NewAccount(t, linodesim.New(1), New) })
}

func TestKops(t *testing.T) {
	providertest.RunKops(t, providertest.NewAccount(t, linodesim.New(1), New))
}

// unserved is where the simulator seems to be. No request reaches the network.
const unserved = "http://127.0.0.1:1"

// world is an account with one instance and one volume, on a fake clock.
type world struct {
	*linodesim.Sim
	t                      *testing.T
	root, instance, volume string
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{Sim: linodesim.New(1), t: t, root: t.TempDir()}
		defer w.Close()
		w.instance = w.AddMachine(fakecloud.Machine{Private: netip.MustParseAddr("10.0.0.1"), Public: netip.MustParseAddr("192.0.2.1"), IPv6: netip.MustParseAddr("fd00::1")})
		w.volume = w.AddVolume(fakecloud.Volume{Name: "etcd-1", Tags: []string{"etcd:main"}})
		test(t, w)
	})
}

func (w *world) settings(s volumes.Settings) volumes.Settings {
	s.Env, s.Transport, s.DeviceDir = append(w.Env(unserved), s.Env...), fakecloud.Transport{Handler: w}, filepath.Join(w.root, "dev", "disk")
	s.MetadataURL = fakecloud.MetadataURL(unserved, w.instance)
	return s
}

func (w *world) provider(s volumes.Settings) *provider {
	p, err := New(w.settings(s))
	need.NoError(w.t, err)
	return p.(*provider)
}

func (w *world) write(name, content string) string {
	path := filepath.Join(w.root, name)
	need.NoError(w.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o600)))
	return path
}

func TestSettings(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for variable, want := range map[string]string{
			"LINODE_TOKEN= ": "set LINODE_TOKEN", "LINODE_TOKEN=Bearer x": "one word", "LINODE_URL=ftp://127.0.0.1": "LINODE_URL must", "LINODE_CA=" + os.DevNull: "no PEM",
		} {
			_, err := New(w.settings(volumes.Settings{Env: []string{variable}}))
			need.Error(t, err, want)
		}
		for want, s := range map[string]volumes.Settings{
			"https://127.0.0.2/v4":     {Env: []string{"LINODE_URL=127.0.0.2/v4/"}},
			"http://127.0.0.3/x/v4bis": {Env: []string{"LINODE_API_VERSION=v4bis"}, APIURL: "http://127.0.0.3/x"},
		} {
			if got := w.provider(s).api.Base; got != want {
				t.Errorf("the API is at %s, want %s", got, want)
			}
		}
	})
}

func TestTagsMatchAsUnderKops(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.provider(volumes.Settings{})
		w.SetTags(w.volume, []string{"a:1", " b = 2 ", "c:d=3", "bare"})
		for flag, want := range map[string]int{"a:1": 1, "a=1": 1, "a": 1, "b:2": 1, "c:d=3": 1, "bare": 1, "A:1": 0, "a:11": 0, "c": 0, "bare:x": 0} {
			if all, err := p.List(t.Context(), p.Select([]string{flag}, "").Cluster); len(all) != want || err != nil {
				t.Errorf("%q selects %d volumes, %v", flag, len(all), err)
			}
		}
		if s := p.Select([]string{"a:1"}, "group:x"); !slices.Equal(s.Cluster, []string{"a=1"}) || !slices.Equal(s.Own, []string{"a=1", "group=x"}) {
			t.Errorf("Select = %+v", s)
		}
	})
}

func TestAListingThatMayHaveSkippedIsAnError(t *testing.T) {
	for _, pages := range [][]string{
		{`{}`}, {`{"data": [{}], "pages": 1, "results": 1}`}, {`{"data": [], "pages": 9, "results": 1}`},
		{`{"data": [{"id": 1}], "pages": 2, "results": 3}`, `{"data": [{"id": 3}], "pages": 2, "results": 2}`},
		{`{"data": [{"id": 1}], "pages": 2, "results": 2}`, `{"data": [{"id": 1}], "pages": 2, "results": 2}`},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			for _, page := range pages {
				w.Inject("list_volumes", fakecloud.Fault{Times: 1, Body: page})
			}
			_, err := w.provider(volumes.Settings{}).List(t.Context(), nil)
			need.Error(t, err, "Linode's volumes")
		})
	}
}

func TestAVolumeThatIsNotSeenMayNotBeDeleted(t *testing.T) {
	for want, spoil := range map[string]func(*world){
		"another account": func(w *world) { w.SetAccess(linodesim.Access{Foreign: true}) },
		"restricted user": func(w *world) {
			w.SetAccess(linodesim.Access{Restricted: true})
			w.volume = w.AddVolume(fakecloud.Volume{Project: "not granted"})
		},
		"replace-member": func(w *world) {
			w.volume = w.AddVolume(fakecloud.Volume{Project: "not granted"})
			w.Inject("get_profile", fakecloud.Fault{Status: 403})
		},
		"no route":           func(w *world) { w.Inject("get_volume", fakecloud.Fault{Status: 404, Body: "no route"}) },
		"not about volume":   func(w *world) { w.Inject("get_volume", fakecloud.Fault{Body: "{}"}) },
		"volumes:read_write": func(w *world) { w.Inject("get_volume", fakecloud.Fault{Status: 403}) },
		"has not expired":    func(w *world) { w.Inject("get_volume", fakecloud.Fault{Status: 401}) },
		"bad [secret]":       func(w *world) { w.Inject("get_volume", fakecloud.Fault{Status: 400, Body: "bad " + linodesim.Token}) },
	} {
		inWorld(t, func(t *testing.T, w *world) {
			spoil(w)
			_, err := w.provider(volumes.Settings{}).Read(t.Context(), w.volume)
			if need.Error(t, err, want); errors.Is(err, volumes.ErrDeleted) {
				t.Errorf("%v is taken for a deletion", err)
			}
		})
	}
}

func TestAnAttachIsRepeatedOnlyIfItWasTurnedAway(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p, events := w.provider(volumes.Settings{}), w.AddVolume(fakecloud.Volume{Name: "events"})
		w.SetFaults(fakecloud.Faults{OneAttachAtATime: true, AttachDelay: time.Second})
		w.Inject("attach_volume", fakecloud.Fault{Times: 1, LoseReply: true})
		need.Error(t, p.Attach(t.Context(), volumes.Volume{ID: w.volume}), "no answer")
		if w.CallsOf(fakecloud.AttachVolume) != 1 {
			t.Errorf("the calls are %v", w.Calls())
		}
		if err := p.Attach(t.Context(), volumes.Volume{ID: events}); err != nil || w.CallsOf(fakecloud.AttachVolume) < 3 || len(w.VolumesOf(w.instance)) != 2 {
			t.Errorf("on a busy instance: %v, after %v", err, w.Calls())
		}
	})
}

func TestAMissingScopeIsNamed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p, v := w.provider(volumes.Settings{}), volumes.Volume{ID: w.volume}
		need.NoError(t, p.CheckAttach(t.Context(), v))
		w.SetAccess(linodesim.Access{Scopes: "volumes:read_write,linodes:read_only"})
		need.Error(t, p.CheckAttach(t.Context(), v), "lacks the scope linodes:read_write")
		need.Error(t, p.Attach(t.Context(), v), "linodes:read_write")
		w.SetAccess(linodesim.Access{Scopes: "*", Restricted: true})
		if err := p.CheckAttach(t.Context(), v); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("for a restricted user: %v", err)
		}
	})
}

func TestAddresses(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		check := func(s volumes.Settings, want string) {
			t.Helper()
			got, err := w.provider(s).Address(t.Context(), volumes.Machine{ID: w.instance})
			if got.String() != want && (want != "" || !errors.Is(err, volumes.ErrNoAddress)) {
				t.Errorf("with %+v: %v, %v; want %q", s, got, err, want)
			}
		}
		check(volumes.Settings{}, "10.0.0.1")
		check(volumes.Settings{UsePublicIP: true}, "192.0.2.1")
		check(volumes.Settings{NetworkCIDR: volumes.Networks{netip.MustParsePrefix("fd00::/8")}}, "fd00::1")
		check(volumes.Settings{NetworkCIDR: volumes.Networks{netip.MustParsePrefix("192.0.2.0/24")}}, "")
		w.Inject("get_addresses", fakecloud.Fault{Times: 1, Body: `{"ipv4": {"vpc": [{"address": "10.0.0.1"}], "private": [{"address": "192.168.128.1"}]}}`})
		check(volumes.Settings{}, "192.168.128.1")
		w.Inject("get_addresses", fakecloud.Fault{Times: 1, Body: `{"ipv4": {"public": [{"address": "192.0.2.1", "vpc_nat_1_1": {"address": "10.0.0.1"}}]}}`})
		check(volumes.Settings{UsePublicIP: true}, "")
		w.Inject("get_addresses", fakecloud.Fault{Body: `{"ipv4": {}, "ipv6": null}`})
		w.Inject("get_instance", fakecloud.Fault{Body: `{"id": ` + w.instance + `, "ipv4": ["192.0.2.1", "192.168.128.2"]}`})
		check(volumes.Settings{}, "192.168.128.2")
	})
}

func TestRecordedRepliesAreUnderstood(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		replay := func(operation, file string) {
			w.Inject(operation, fakecloud.Fault{Times: 1, Body: string(sample.Read[struct{ Body json.RawMessage }](t, "linode/"+file+".json").Body)})
		}
		p := w.provider(volumes.Settings{})
		for file, want := range map[string]volumes.State{"volume-attach-reply": volumes.Attaching, "volume-attached": volumes.Attached, "volume-detached": volumes.Free} {
			replay("get_volume", file)
			v, err := p.Read(t.Context(), "15543619")
			if v.State != want || v.Member != "vol-15543619" || v.MountName != "linode-15543619" || v.Zone != "gb-lon" ||
				v.Attachment != linkPrefix+v.Name || (v.Holder == "97254952") == (want == volumes.Free) {
				t.Errorf("%s is %+v, %v", file, v, err)
			}
		}
		replay("list_volumes", "volumes")
		if all, err := p.List(t.Context(), nil); len(all) < 2 || err != nil {
			t.Errorf("List = %+v, %v", all, err)
		}
		replay("get_addresses", "instance-ips-vpc")
		if address, err := p.Address(t.Context(), volumes.Machine{ID: "82378674"}); address.String() != "192.168.0.2" {
			t.Errorf("Address = %v, %v", address, err)
		}
	})
}

func TestSixWaitingDaemonsKeepToTheRateLimit(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var daemons sync.WaitGroup
		for range 6 {
			p, o := w.provider(volumes.Settings{}), volumes.Options{Cluster: "etcd-events", Tags: []string{"etcd:events"}, FollowsTags: []string{"etcd:main"}, StateDir: t.TempDir()}
			daemons.Go(func() { _, _ = volumes.Claim(ctx, p, o) }) // It can only end with the context.
		}
		daemons.Wait()
		if n := w.CallsOf(fakecloud.ListVolumes); n < 100 || n > 200 {
			t.Errorf("their first minute took %d listings", n)
		}
	})
}

// identification is a SCSI page with one binary designator, and one of the vendor's.
func identification(label string) string {
	return fmt.Sprintf("\x00\x83\x00\x00\x01\x03\x00\x02ab\x02\x00\x00%c%s", len(label), label)
}

func TestDevices(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.provider(volumes.Settings{})
		w.Attach(w.instance, w.volume)
		v, err := p.Read(t.Context(), w.volume)
		need.NoError(t, err)
		check := func(when, want string) {
			t.Helper()
			if d, err := p.Device(v); d.Path != want || want == "" && !errors.Is(err, volumes.ErrNoDevice) {
				t.Errorf("%s: %+v, %v; want %q", when, d, err, want)
			}
		}
		check("with no link", "")
		link, disk := w.DevicePath(p.opts.DeviceDir, v.ID), w.write("dev/sdc", "")
		need.NoError(t, fakecloud.Link(link, disk))
		check("with a disk that gives no label", link)
		w.write("sys/block/sdc/device/vpd_pg83", identification("etcd-10"))
		_, err = p.Device(v)
		need.Error(t, err, "another disk", `"etcd-10"`)
		w.write("sys/block/sdc/device/vpd_pg83", identification("etcd-1"))
		check("with its own label", link)

		v.Name, v.Attachment = "renamed", linkPrefix+"renamed"
		w.write("proc/1/mountinfo", "30 1 8:48 / /mnt/linode-1 rw - ext4 /dev/sdd rw\n31 1 8:32 / /mnt/"+v.MountName+" rw - ext4 /dev/sdc rw\n")
		check("renamed, with the mount of a disk that has gone", "")
		need.NoError(t, fakecloud.Link(filepath.Join(w.root, "sys/dev/block/8:32"), filepath.Join(w.root, "sys/block/sdc")))
		check("renamed while mounted", disk)

		if v = (volume{ID: 1, Label: "x/../../../sdc", Path: "/dev/sdc"}).convert(); v.Attachment != "" {
			t.Errorf("a path outside by-id is kept: %q", v.Attachment)
		}
		check("with a label that leaves by-id", "")
	})
}
