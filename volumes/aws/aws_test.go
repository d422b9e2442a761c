package aws

import (
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/awssim"
	"etcd-manager/test/need"
	"etcd-manager/test/providertest"
	"etcd-manager/volumes"
)

// TestMain keeps the SDK's chain from the keys of whoever runs the tests.
func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	_ = errors.Join(os.Setenv("AWS_CONFIG_FILE", os.DevNull), os.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull))
	os.Exit(m.Run())
}

// cluster is the one that kOps' policy in the test data names.
const cluster = "minimal.example.com"

// site is an instance, and a volume of its main cluster, as kOps makes them.
type site struct {
	*providertest.Account
	sim             *awssim.Sim
	layout          fakecloud.Layout
	machine, volume string
	p               volumes.Provider
}

func newSite(t *testing.T) site {
	s := site{sim: awssim.New(1)}
	s.Account, s.layout = providertest.NewAccount(t, s.sim, New), s.sim.Kops(fakecloud.NewSeat(cluster, "main", 1, ""))
	s.machine, _ = s.Machine(fakecloud.Machine{Tags: s.layout.MachineTags})
	s.volume = s.sim.AddVolume(s.layout.Volume)
	s.p = s.Provider(s.machine, volumes.Settings{Cluster: "etcd", NameTag: s.layout.NameTag})
	return s
}

func read(t *testing.T, p volumes.Provider, id string) volumes.Volume {
	t.Helper()
	v, err := p.Read(t.Context(), id)
	need.NoError(t, err)
	return v
}

func TestContract(t *testing.T) {
	for name, xen := range map[string]bool{"Nitro": false, "Xen": true} {
		account := func(t *testing.T) *providertest.Account {
			sim := awssim.New(1)
			sim.Xen = xen
			return providertest.NewAccount(t, sim, New)
		}
		t.Run(name, func(t *testing.T) {
			providertest.Run(t, func(t *testing.T) providertest.Cloud { return account(t) })
			providertest.RunKops(t, account(t))
		})
	}
}

func TestKopsLeastPolicyIsEnough(t *testing.T) {
	policy, err := os.ReadFile(need.Shared(t, "kops-manifests/aws-control-plane-policy-irsa.json"))
	need.NoError(t, err)
	sim := awssim.New(1)
	need.NoError(t, sim.SetPolicy([]byte(strings.ReplaceAll(string(policy), cluster, "demo.k8s.local"))))
	providertest.RunKops(t, providertest.NewAccount(t, sim, New))

	s := newSite(t)
	need.NoError(t, s.sim.SetPolicy(policy))
	v, checker := read(t, s.p, s.volume), s.p.(volumes.AttachChecker)
	need.NoError(t, checker.CheckAttach(t.Context(), v))
	s.sim.SetTags(s.volume, s.layout.VolumeTags)
	need.Error(t, checker.CheckAttach(t.Context(), v), "ec2:AttachVolume", "KubernetesCluster")
	need.Error(t, s.p.Attach(t.Context(), v), "ec2:AttachVolume")
	if holder := s.sim.Holder(s.volume); holder != "" {
		t.Errorf("the volume went to %s", holder)
	}
}

func TestNamesAreThoseOfKops(t *testing.T) {
	s := newSite(t)
	for value, want := range map[string]string{"a/a,b,c": "etcd-events-a", "us-east-1a/us-east-1a": "etcd-events-us-east-1a", "b": "etcd-events-b", "": s.volume} {
		s.sim.SetTags(s.volume, []string{"k8s.io/etcd/events=" + value})
		v := read(t, s.Provider(s.machine, volumes.Settings{Cluster: "etcd-events", NameTag: "k8s.io/etcd/events"}), s.volume)
		if string(v.Member) != want || v.MountName != "master-"+s.volume {
			t.Errorf("%q gives %s, mounted as %s", value, v.Member, v.MountName)
		}
	}
}

func TestTagsAreComparedWhole(t *testing.T) {
	s := newSite(t)
	odd := s.sim.AddVolume(fakecloud.Volume{Tags: []string{"a=x*", "b=", `c=\<&`}})
	s.sim.AddVolume(fakecloud.Volume{Tags: []string{"a=xy", "d=1"}})
	for want, cases := range map[string][][]string{
		odd:      {{"a=x*"}, {"b", "a"}, {"a", "b="}, {`c=\<&`}},
		s.volume: {s.layout.MachineTags}, // The root disk has these too.
	} {
		for _, tags := range cases {
			if got, err := s.p.List(t.Context(), tags); err != nil || len(got) != 1 || got[0].ID != want {
				t.Errorf("%q selects %+v, %v", tags, got, err)
			}
		}
	}
}

func TestStates(t *testing.T) {
	on := func(instance, status string) attachment {
		return attachment{Instance: instance, Status: status, Device: "/dev/xvdu"}
	}
	for want, raw := range map[string]volume{
		"free  false ":                 {Status: "available", Attachments: []attachment{on("i-1", "detached")}},
		"busy  false ":                 {Status: "in-use"},
		"busy  true ":                  {Status: "creating", MultiAttach: true},
		"busy i-1 false ":              {Status: "available", Attachments: []attachment{on("i-1", "detaching")}},
		"attaching i-1 false ":         {Status: "in-use", Attachments: []attachment{on("i-1", "attaching")}},
		"attached i-2 false ":          {Status: "in-use", Attachments: []attachment{on("i-2", "attached")}},
		"attached i-1 false /dev/xvdu": {Status: "in-use", Attachments: []attachment{on("i-1", "attached")}},
		"attached i-1 true /dev/xvdu":  {Status: "in-use", Attachments: []attachment{on("i-2", "attached"), on("i-1", "attached")}},
	} {
		v := new(provider).convert(raw, volumes.Machine{ID: "i-1"})
		if got := fmt.Sprintf("%s %s %t %s", v.State, v.Holder, v.Shared, v.Attachment); got != want {
			t.Errorf("%+v is %q, want %q", raw, got, want)
		}
	}
}

func TestATakenDeviceNameIsPassedOver(t *testing.T) {
	s := newSite(t)
	for range 5 {
		s.sim.Attach(s.machine, s.sim.AddVolume(fakecloud.Volume{}))
	}
	need.NoError(t, s.p.Attach(t.Context(), volumes.Volume{ID: s.volume}))
	need.Error(t, s.p.Attach(t.Context(), volumes.Volume{ID: s.sim.AddVolume(fakecloud.Volume{})}), "uses all of /dev/xvdu to /dev/xvdz")
	need.Error(t, s.p.Attach(t.Context(), volumes.Volume{ID: s.sim.AddVolume(fakecloud.Volume{Zone: "us-east-1b"})}), "in the volume's zone")
}

func TestDevices(t *testing.T) {
	root := t.TempDir()
	p := &provider{opts: volumes.Settings{DeviceDir: filepath.Join(root, "dev/disk")}}
	for path, content := range map[string]string{
		"sys/block/nvme1n1/device/serial": "vol0aa1   \n", "sys/block/nvme2n1/device/serial": "vol0aa    \n", "dev/nvme1n1": "", "dev/nvme2n1": "", "dev/xvdf": "",
	} {
		need.NoError(t, fsutil.WriteFile(filepath.Join(root, path), []byte(content), 0o600))
	}
	for _, stale := range []string{"dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_vol0aa", "dev/xvdu"} {
		need.NoError(t, fakecloud.Link(filepath.Join(root, stale), filepath.Join(root, "dev/nvme1n1")))
	}
	for _, c := range []struct{ id, attachment, want string }{
		{"vol-0aa", "/dev/xvdu", "/dev/nvme2n1"}, {"vol-0bb", "/dev/xvdu", ""}, {"vol-0bb", "/dev/sdf", "/dev/xvdf"}, {"vol-0bb", "", ""}, {"vol-0bb", "/dev/nvme1n1", ""},
	} {
		got, err := p.Device(volumes.Volume{ID: c.id, Attachment: c.attachment})
		if strings.TrimPrefix(got.Path, root) != c.want || errors.Is(err, volumes.ErrNoDevice) != (c.want == "") {
			t.Errorf("%+v is at %q, %v", c, got.Path, err)
		}
	}
}

func TestEachSideChoosesTheSameAddress(t *testing.T) {
	s, six := newSite(t), netip.MustParseAddr("2001:db8::7")
	dual, four := s.Machine(fakecloud.Machine{IPv6: six, Public: netip.MustParseAddr("203.0.113.1")})
	for cidr, want := range map[string]netip.Addr{"": six, "10.0.0.0/8": four, "2001:db8::/32": six, "203.0.113.0/24": {}} {
		var o volumes.Settings
		if cidr != "" {
			o.NetworkCIDR = volumes.Networks{netip.MustParsePrefix(cidr)}
		}
		for _, asker := range []string{dual, s.machine} {
			if got, err := s.Provider(asker, o).Address(t.Context(), volumes.Machine{ID: dual}); got != want || errors.Is(err, volumes.ErrNoAddress) == want.IsValid() {
				t.Errorf("within %q, %s finds %v, %v", cidr, asker, got, err)
			}
		}
	}

	o := s.Settings(dual, volumes.Settings{})
	o.Transport = fakecloud.Transport{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/ipv6") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		s.sim.ServeHTTP(w, r)
	})}
	p, err := New(o)
	need.NoError(t, err)
	if got, err := p.Address(t.Context(), volumes.Machine{ID: dual}); err == nil || errors.Is(err, volumes.ErrNoAddress) {
		t.Errorf("with no word on IPv6 the address is %v, %v", got, err)
	}
}

func TestFailuresNameTheirFixAndNoSecret(t *testing.T) {
	s := newSite(t)
	list := func(p volumes.Provider) error {
		_, err := p.List(t.Context(), s.layout.VolumeTags)
		return err
	}
	s.sim.Inject("DescribeVolumes", fakecloud.Fault{Times: 1, Status: http.StatusTooManyRequests})
	need.NoError(t, list(s.p))

	old := s.sim.RoleKeys()
	s.sim.RotateKeys()
	err := list(s.p)
	need.Error(t, err, "wrong or expired", "[secret]")
	if strings.Contains(err.Error(), old.Token) {
		t.Errorf("the token is in %q", err)
	}
	need.NoError(t, list(s.p))
	need.Error(t, list(s.Provider(s.machine, volumes.Settings{Env: model.Env{"AWS_ACCESS_KEY_ID=a", "AWS_SECRET_ACCESS_KEY=hunter2"}})), "wrong or expired")

	s.sim.Inject("DescribeVolumes", fakecloud.Fault{Times: 2, Status: http.StatusForbidden})
	first, second := list(s.p), list(s.p)
	need.Error(t, first, "allow ec2:DescribeVolumes", second.Error())

	for _, body := range []string{"<html>Welcome</html>", "{}", "<DescribeVolumesResponse><volumeSet>"} {
		s.sim.Inject("DescribeVolumes", fakecloud.Fault{Times: 1, Body: body})
		need.Error(t, list(s.p), "unexpected reply")
	}

	o := s.Settings(s.machine, volumes.Settings{})
	o.Transport = fakecloud.Transport{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/iam/") {
			http.NotFound(w, r)
			return
		}
		s.sim.ServeHTTP(w, r)
	})}
	roleless, err := New(o)
	need.NoError(t, err)
	need.Error(t, list(roleless), "give this instance an IAM role")
	need.Error(t, list(s.Provider("i-0none", volumes.Settings{})), "is not EC2's")
}

func TestAnotherAccountProvesNoDeletion(t *testing.T) {
	s := newSite(t)
	read(t, s.p, s.volume)
	s.sim.DeleteVolume(s.volume)
	s.sim.DeleteMachine(s.machine)
	if _, err := s.p.Read(t.Context(), s.volume); err == nil || errors.Is(err, volumes.ErrDeleted) {
		t.Errorf("where not even this instance is known, Read gives %v", err)
	}
}

func TestAVolumeThatGoesWithItsInstanceIsReported(t *testing.T) {
	s := newSite(t)
	s.sim.Attach(s.machine, s.volume)
	s.sim.DeleteOnTermination(s.volume)
	if v := read(t, s.p, s.volume); !strings.Contains(v.Warning, "DeleteOnTermination") {
		t.Errorf("the warning is %q", v.Warning)
	}
}

func TestTheSDKsVariablesStandInForTheFlags(t *testing.T) {
	s := newSite(t)
	metadata := "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + fakecloud.MetadataURL(s.URL, s.machine)
	for _, env := range []model.Env{{metadata, "AWS_ENDPOINT_URL=" + s.URL}, {metadata, "AWS_ENDPOINT_URL=http://127.0.0.1:1", "AWS_ENDPOINT_URL_EC2=" + s.URL, "AWS_REGION=eu-west-1"}} {
		// The simulator is the transport, so a variable that was ignored reaches no network.
		p, err := New(volumes.Settings{Env: env, Transport: fakecloud.Transport{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if "http://"+r.URL.Host != s.URL {
				t.Errorf("a request went to %s", r.URL)
			}
			s.sim.ServeHTTP(w, r)
		})}})
		need.NoError(t, err)
		read(t, p, s.volume)
	}
}

func TestEndpointsOfEachPartition(t *testing.T) {
	for _, c := range []struct{ region, env, host string }{
		{"eu-west-3", "", "ec2.eu-west-3.amazonaws.com"},
		{"us-east-1", "", "ec2.us-east-1.amazonaws.com"},
		{"cn-north-1", "", "ec2.cn-north-1.amazonaws.com.cn"},
		{"eusc-de-east-1", "", "ec2.eusc-de-east-1.amazonaws.eu"},
		{"us-east-2", "AWS_USE_DUALSTACK_ENDPOINT=true", "ec2.us-east-2.api.aws"},
		{"us-east-2", "AWS_USE_FIPS_ENDPOINT=true", "ec2-fips.us-east-2.amazonaws.com"},
		{"us-gov-west-1", "AWS_USE_FIPS_ENDPOINT=true", "ec2.us-gov-west-1.amazonaws.com"},
	} {
		if got, err := regionalEndpoint(t.Context(), volumes.Settings{Env: model.Env{c.env}}, aws.Config{Region: c.region}); got != "https://"+c.host {
			t.Errorf("%+v gives %s, %v", c, got, err)
		}
	}
}

func TestBadSettings(t *testing.T) {
	for want, o := range map[string]volumes.Settings{
		"--metadata-url":                    {MetadataURL: "metadata.test"},
		"--cloud-api-url":                   {APIURL: "https://me:hunter2@ec2.test"},
		"AWS_ENDPOINT_URL_EC2":              {Env: model.Env{"AWS_ENDPOINT_URL_EC2=ec2.test"}},
		"AWS_EC2_METADATA_SERVICE_ENDPOINT": {Env: model.Env{"AWS_EC2_METADATA_SERVICE_ENDPOINT=metadata.test"}},
		`write "member"`:                    {NameTag: "member=a"},
		"drop --use-public-ip":              {UsePublicIP: true},
		"--network-cidr":                    {PrivateNetwork: "vpc-1"},
	} {
		_, err := New(o)
		need.Error(t, err, want)
	}
}

func FuzzVolumes(f *testing.F) {
	f.Add(`<DescribeVolumesResponse><volumeSet><item><status>available</status><attachmentSet><item><status>busy</status></item></attachmentSet></item></volumeSet></DescribeVolumesResponse>`)
	f.Fuzz(func(t *testing.T, body string) {
		var reply volumesReply
		_ = xml.Unmarshal([]byte(body), &reply) // A part of a reply must be as safe as a whole one.
		for _, raw := range reply.Volumes {
			if v := new(provider).convert(raw, volumes.Machine{ID: "i-1"}); v.State == volumes.Free && (raw.Status != "available" || v.Holder != "") {
				t.Errorf("%+v is free", raw)
			}
		}
	})
}
