package openstack

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/openstacksim"
	"etcd-manager/test/need"
	"etcd-manager/test/providertest"
	"etcd-manager/volumes"
)

func TestContract(t *testing.T) {
	providertest.Run(t, func(t *testing.T) providertest.Cloud { return providertest.NewAccount(t, openstacksim.New(1), New) })
}

func TestKops(t *testing.T) {
	providertest.RunKops(t, providertest.NewAccount(t, openstacksim.New(1), New))
}

// unserved is where the simulator seems to be. No request reaches the network.
const unserved = "http://127.0.0.1:1"

// world is a project with one server and one of kOps' volumes, on a fake clock.
type world struct {
	*openstacksim.Sim
	t                    *testing.T
	root, server, volume string
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{Sim: openstacksim.New(1), t: t, root: t.TempDir()}
		defer w.Close()
		w.server = w.AddMachine(fakecloud.Machine{
			Name: "cp-1", Private: netip.MustParseAddr("10.0.0.1"), Public: netip.MustParseAddr("192.0.2.1"), IPv6: netip.MustParseAddr("fd00::1"),
		})
		w.volume = w.AddVolume(w.Kops(fakecloud.NewSeat("demo.k8s.local", "main", 2, "")).Volume)
		test(t, w)
	})
}

func (w *world) settings(s volumes.Settings) volumes.Settings {
	s.Env, s.Transport, s.DeviceDir = append(w.Env(unserved), s.Env...), fakecloud.Transport{Handler: w}, filepath.Join(w.root, "dev", "disk")
	s.MetadataURL, s.Cluster, s.NameTag = fakecloud.MetadataURL(unserved, w.server), "etcd", "k8s.io/etcd/main"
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

func (w *world) read(p *provider) volumes.Volume {
	w.t.Helper()
	v, err := p.Read(w.t.Context(), w.volume)
	need.NoError(w.t, err)
	return v
}

func TestKopsCloudConfig(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for ignore, zone := range map[bool]string{false: openstacksim.Zone, true: ""} {
			config := openstacksim.CloudConfig("https://127.0.0.2:5000", ignore)
			file := w.write("cloud.config", strings.ReplaceAll(config, openstacksim.CredentialSecret, "expired"))
			p := w.provider(volumes.Settings{APIURL: unserved, Env: []string{"OPENSTACK_CLOUD_CONFIG=" + file}})
			_, err := p.Self(t.Context())
			need.Error(t, err, "logging in to OpenStack at "+unserved+"/identity/v3", "wrong, expired or deleted", file)
			w.write("cloud.config", config)
			if self, err := p.Self(t.Context()); err != nil || self != (volumes.Machine{ID: w.server, Name: "cp-1", Zone: zone}) {
				t.Errorf("Self = %+v, %v", self, err)
			}
			if v := w.read(p); v.Member != "etcd-etcd-2" || v.MountName != "master-etcd-2.etcd-main.demo.k8s.local" {
				t.Errorf("the names are %s and %s", v.Member, v.MountName)
			}
		}
	})
}

func TestNoCallGoesPastTheOverride(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		const gateway = "http://127.0.0.2:1/gateway"
		w.SetHost("nova", "https://127.0.0.3:8774")
		w.SetHost("cinder", gateway)
		s := w.settings(volumes.Settings{APIURL: gateway})
		s.Transport = fakecloud.Transport{Handler: http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
			if url := r.URL.String(); !strings.HasPrefix(url, gateway+"/") && !strings.HasPrefix(url, s.MetadataURL) {
				t.Errorf("a call went to %s", url)
			}
			r.URL.Path = strings.TrimPrefix(r.URL.Path, "/gateway")
			w.ServeHTTP(reply, r)
		})}
		p, err := New(s)
		need.NoError(t, err)
		_, err = p.Self(t.Context())
		need.NoError(t, err)
		need.NoError(t, p.Attach(t.Context(), w.read(p.(*provider))))
	})
}

func TestOnlyWhatKopsCallsAndReadsIsNeeded(t *testing.T) {
	for _, status := range []int{403, 404} {
		inWorld(t, func(t *testing.T, w *world) {
			w.SetFaults(fakecloud.Faults{AttachDelay: time.Hour})
			w.Inject(listAttachments, fakecloud.Fault{Status: status})
			w.Inject(getServer, fakecloud.Fault{Body: `{"server": {"id": "` + w.server + `"}}`})
			p := w.provider(volumes.Settings{})
			_, err := p.Self(t.Context())
			need.NoError(t, err)
			need.NoError(t, p.Attach(t.Context(), w.read(p)))
			if v := w.read(p); v.State != volumes.Attaching || v.Holder != w.server {
				t.Errorf("its server sees %+v", v)
			}
			w.server = w.AddMachine(fakecloud.Machine{})
			if listed, err := w.provider(volumes.Settings{}).List(t.Context(), nil); err != nil || listed[0].State != volumes.Busy {
				t.Errorf("another sees %+v, %v", listed, err)
			}
		})
	}
}

func TestNewRefuses(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for want, spoil := range map[string]func(*volumes.Settings){
			"OS_APPLICATION_CREDENTIAL_ID": func(s *volumes.Settings) { s.Env = append(s.Env, "OS_AUTH_URL=") },
			"--volume-name-tag is the key": func(s *volumes.Settings) { s.NameTag = "a=b" },
			"--metadata-url":               func(s *volumes.Settings) { s.MetadataURL = "127.0.0.1" },
			"--cloud-api-url":              func(s *volumes.Settings) { s.APIURL = "ftp://127.0.0.1" },
		} {
			s := w.settings(volumes.Settings{})
			spoil(&s)
			_, err := New(s)
			need.Error(t, err, want)
		}
	})
}

func TestAnAttachUnderWayIsKnownOnlyToItsServer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.SetFaults(fakecloud.Faults{AttachDelay: time.Minute, LostReplies: 1})
		p, owner := w.provider(volumes.Settings{}), w.server
		need.Error(t, p.Attach(t.Context(), w.read(p)), "no answer")
		listed, err := p.List(t.Context(), []string{"k8s.io/etcd/main"})
		need.NoError(t, err)
		if v := w.read(p); v.State != volumes.Attaching || v.Holder != owner || listed[0].Holder != owner || w.CallsOf(fakecloud.AttachVolume) != 1 {
			t.Errorf("its server sees %+v and %+v, after %v", v, listed, w.Calls())
		}
		w.server = w.AddMachine(fakecloud.Machine{})
		if v := w.read(w.provider(volumes.Settings{})); v.State != volumes.Busy || v.Holder != "" {
			t.Errorf("another sees %+v", v)
		}
		w.Inject(listAttachments, fakecloud.Fault{Body: "{}"})
		_, err = p.List(t.Context(), nil)
		need.Error(t, err, "lists no attachments")
	})
}

func TestStates(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.provider(volumes.Settings{})
		check := func(want volumes.State, statuses ...fakecloud.State) {
			for _, status := range statuses {
				if w.SetVolumeState(w.volume, status); w.read(p).State != want {
					t.Errorf("%s gives %+v, want %s", status, w.read(p), want)
				}
			}
		}
		check(volumes.Busy, "creating", "backing-up", "maintenance", "error", "in-use", "unheard-of")
		w.Attach(w.server, w.volume)
		check(volumes.Attached, "backing-up", "extending", "available")
		check(volumes.Busy, "detaching")

		w.volume = w.AddVolume(fakecloud.Volume{Name: "no path/name", Shared: true, Snapshot: "snap"})
		if v := w.read(p); !v.Shared || v.Source != "snap" || string(v.Member) != v.ID || v.MountName != "master-"+v.ID {
			t.Errorf("it is %+v", v)
		}
		w.Inject(getVolume, fakecloud.Fault{Body: `{"volume": {"id": "` + w.volume + `", "attachments": [{"server_id": "a"}, {"server_id": "b"}]}}`})
		if v := w.read(p); !v.Shared {
			t.Errorf("on two servers it is %+v", v)
		}
	})
}

func TestOnlyCinderCanSayThatAVolumeIsDeleted(t *testing.T) {
	for want, spoil := range map[string]func(*world){
		"not in the project": func(w *world) { w.SetLogin("22222222222242228222222222222222", "member") },
		"logging in":         func(w *world) { w.Inject(createToken, fakecloud.Fault{Status: 404}) },
		"proxy": func(w *world) {
			w.Inject(getVolume, fakecloud.Fault{Status: 404, Body: "proxy: no route to " + w.volume})
		},
		"Not Found":          func(w *world) { w.Inject(getVolume, fakecloud.Fault{Status: 404}) },
		"not about volume":   func(w *world) { w.Inject(getVolume, fakecloud.Fault{Body: "{}"}) },
		"permission volume:": func(w *world) { w.Inject(getVolume, fakecloud.Fault{Status: 403}) },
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

func TestABadListingIsAnError(t *testing.T) {
	for body, want := range map[string]string{
		`{}`: "no list", `<html>`: "unexpected reply", `{"volumes": [{"id": "../x"}]}`: "no list",
		`{"volumes": [], "volumes_links": [{"rel": "next", "href": "/x"}]}`:          "no marker",
		`{"volumes": [], "volumes_links": [{"rel": "next", "href": "/x?marker=m"}]}`: "do not end",
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.Inject(listVolumes, fakecloud.Fault{Body: body})
			_, err := w.provider(volumes.Settings{}).List(t.Context(), nil)
			need.Error(t, err, want)
		})
	}
}

func TestTokensAreRenewedAndNeverShown(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p := w.provider(volumes.Settings{})
		w.Attach(w.server, w.volume)
		for range 120 {
			_, err := volumes.Peers(t.Context(), p, []string{"k8s.io/etcd/main"})
			need.NoError(t, err)
			time.Sleep(time.Minute)
		}
		if calls := w.Calls(); calls[createToken] != 3 || w.APICalls() != 125 {
			t.Errorf("two idle hours took %v", calls)
		}
		w.SetLogin(openstacksim.Project, "member")
		w.Inject(getVolume, fakecloud.Fault{Times: 2, Status: 413})
		w.read(p)

		w.Inject(getVolume, fakecloud.Fault{Times: 1, Status: 400, Body: "bad " + openstacksim.TokenPrefix + "000004"})
		_, err := p.Read(t.Context(), w.volume)
		need.Error(t, err, "bad [secret]")
		w.SetLogin(openstacksim.Project, "member")
		w.Inject(createToken, fakecloud.Fault{Status: 400, Body: "bad " + openstacksim.CredentialSecret})
		_, err = p.Read(t.Context(), w.volume)
		need.Error(t, err, "bad [secret]")
	})
}

func TestAMissingRoleIsNamed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		v := volumes.Volume{ID: w.volume}
		need.NoError(t, w.provider(volumes.Settings{}).CheckAttach(t.Context(), v))
		w.SetLogin(openstacksim.Project, "reader")
		p := w.provider(volumes.Settings{})
		need.Error(t, p.CheckAttach(t.Context(), v), "needs member")
		need.Error(t, p.Attach(t.Context(), v), "os_compute_api:os-volumes-attachments:create", "role member")
		w.SetLogin(openstacksim.Project, "reader", "compute_admin")
		if err := w.provider(volumes.Settings{}).CheckAttach(t.Context(), v); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("with a cloud's own role: %v", err)
		}
	})
}

func TestAddresses(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		cidr := func(text string) volumes.Networks { return volumes.Networks{netip.MustParsePrefix(text)} }
		check := func(s volumes.Settings, want string) {
			t.Helper()
			got, err := w.provider(s).Address(t.Context(), volumes.Machine{ID: w.server})
			if got.String() != want && (want != "" || !errors.Is(err, volumes.ErrNoAddress)) {
				t.Errorf("with %+v: %v, %v; want %q", s, got, err, want)
			}
		}
		check(volumes.Settings{}, "10.0.0.1")
		check(volumes.Settings{NetworkCIDR: cidr("fd00::/8")}, "fd00::1")
		check(volumes.Settings{NetworkCIDR: cidr("192.0.2.0/24")}, "")
		_, err := New(volumes.Settings{UsePublicIP: true})
		need.Error(t, err, "drop --use-public-ip")
		w.Inject(getServer, fakecloud.Fault{Body: `{"server": {"id": "` + w.server + `", "addresses": {
			"b": [{"addr": "10.0.0.1", "OS-EXT-IPS:type": "fixed"}], "a": [{"addr": "fd00::9", "OS-EXT-IPS:type": "fixed"}, {"addr": "10.9.0.1", "OS-EXT-IPS:type": "fixed"}]}}}`})
		check(volumes.Settings{}, "fd00::9")
		check(volumes.Settings{PrivateNetwork: "b"}, "10.0.0.1")
		check(volumes.Settings{PrivateNetwork: "c"}, "")
	})
}

func TestPublishedSamplesAreUnderstood(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, reply := range [][2]string{{getServer, "nova-server"}, {listVolumes, "cinder-volumes-attached-paged"}, {listVolumes, "cinder-volumes-detail"}} {
			body, err := os.ReadFile(need.Shared(t, "openstack/"+reply[1]+".json"))
			need.NoError(t, err)
			w.Inject(reply[0], fakecloud.Fault{Times: 1, Body: string(body)})
		}
		p := w.provider(volumes.Settings{})
		if address, err := p.Address(t.Context(), volumes.Machine{ID: "0e44cc9c-e052-415d-afbf-469b0d384170"}); address.String() != "192.168.1.30" {
			t.Errorf("Address = %v, %v", address, err)
		}
		all, err := p.List(t.Context(), nil)
		if err != nil || len(all) != 3 || all[0].Holder != "83ec2e3b-4321-422b-8706-a84185f52a0a" || !slices.Contains(all[0].Tags, "foo=bar") ||
			all[1].State != volumes.Free || all[1].Zone != "nova" || all[2].State != volumes.Busy {
			t.Errorf("List = %+v, %v", all, err)
		}
	})
}

// drive lays files out as both kinds of config drive do.
func drive(files ...string) (image string) {
	for _, file := range files {
		image += strings.Repeat("\x00", 3*sectorSize-len(image)%sectorSize) + file
	}
	return image
}

func TestTheConfigDrive(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.SetFaults(fakecloud.Faults{MetadataOutage: 503})
		metadata := func(id string) string {
			return `{"random_seed": "` + strings.Repeat("x", 700) + `", "uuid": "` + id + `", "launch_index": 0}`
		}
		self := func(image string) (volumes.Machine, error) {
			w.write("dev/disk/by-label/config-2", image)
			return w.provider(volumes.Settings{}).Self(t.Context())
		}
		userData := `{"uuid": "` + w.volume + `"}`
		if m, err := self(drive(userData, `{"cut`, metadata(w.server), metadata(w.server))); m.ID != w.server || w.CallsOf(fakecloud.Metadata) != 0 {
			t.Errorf("Self = %+v, %v", m, err)
		}
		_, err := self(drive(metadata(w.server), metadata(w.volume)))
		need.Error(t, err, "several servers", "--metadata-url")
		w.SetFaults(fakecloud.Faults{})
		if m, err := self(drive(userData)); m.ID != w.server {
			t.Errorf("with a drive of no use, Self = %+v, %v", m, err)
		}
	})
}

func FuzzSearchDrive(f *testing.F) {
	f.Add(drive(`{"uuid": "0e44cc9c-0000-4000-8000-000000000001", "launch_index": 0}`))
	f.Fuzz(func(t *testing.T, image string) {
		if self, err := searchDrive(strings.NewReader(image)); err == nil && !isUUID(self.ID) {
			t.Fatalf("found %q", self.ID)
		}
	})
}

func TestDevices(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		p, v := w.provider(volumes.Settings{}), volumes.Volume{ID: w.volume, State: volumes.Attached}
		short, digits := v.ID[:20], strings.ReplaceAll(v.ID, "-", "")
		for link, serial := range map[string]string{"virtio-" + short: short, "scsi-0QEMU_QEMU_HARDDISK_" + v.ID: short, "wwn-0x" + digits: digits} {
			path := w.write("dev/disk/by-id/"+link, "")
			if d, err := p.Device(v); d.Path != path || d.Serial != serial {
				t.Errorf("with %s: %+v, %v", link, d, err)
			}
			need.NoError(t, os.Remove(path))
		}
		w.write("dev/vda", "")
		w.write("sys/block/vda/serial", w.server[:20])
		for _, step := range []struct {
			pause time.Duration
			want  string
		}{{0, "- - -"}, {time.Second, ""}, {rescanEvery, "- - -"}} {
			time.Sleep(step.pause)
			scan := w.write("sys/class/scsi_host/host0/scan", "")
			_, err := p.Device(v)
			if written, _ := os.ReadFile(scan); !errors.Is(err, volumes.ErrNoDevice) || string(written) != step.want {
				t.Errorf("after %s: %v, and the scan got %q", step.pause, err, written)
			}
		}
		w.write("sys/block/vdb/serial", short)
		want := w.write("dev/vdb", "")
		if d, err := p.Device(v); d.Path != want {
			t.Errorf("with no link: %+v, %v", d, err)
		}
	})
}

func TestAHangingCloudEndsACall(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.SetFaults(fakecloud.Faults{Hang: true})
		start := time.Now()
		_, err := w.provider(volumes.Settings{}).List(context.Background(), nil)
		if need.Error(t, err, "logging in"); time.Since(start) > 30*time.Second {
			t.Errorf("it took %s", time.Since(start))
		}
	})
}
