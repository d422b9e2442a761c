package exoscalesim

import (
	"context"
	"fmt"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	v2 "github.com/exoscale/egoscale/v2"
	v3 "github.com/exoscale/egoscale/v3"
	"github.com/exoscale/egoscale/v3/credentials"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
)

func TestKnownSignaturesPassUnlessChangedOrExpired(t *testing.T) {
	for _, c := range []struct{ method, target, body, fields string }{
		{"GET", "/v2/block-storage?instance-id=abc", "", "signed-query-args=instance-id,expires=1700000000,signature=sbLYljB/uZ1lkbeEhmSwXMDPkFPRw7lQ+FLE2XVPdcQ="},
		{"PUT", "/v2/block-storage/v1:attach", `{"instance":{"id":"i1"}}`, "expires=1700000000,signature=byjFK0Nxtd0+FlCQJ0+IQFF9Ig3yuSfGDHPWB4QZ7Z0="},
	} {
		valid := func(target, body, secret string, now int64) bool {
			r := httptest.NewRequest(c.method, target, nil)
			r.Header.Set("Authorization", "EXO2-HMAC-SHA256 credential=EXOtest,"+c.fields)
			return signedBy(r, []byte(body), "EXOtest", secret, time.Unix(now, 0))
		}
		if !valid(c.target, c.body, "secret", 1700000000) {
			t.Errorf("%s is refused", c.target)
		}
		if valid(c.target+"x", c.body, "secret", 0) || valid(c.target, c.body+" ", "secret", 0) ||
			valid(c.target, c.body, "other", 0) || valid(c.target, c.body, "secret", 1700000001) {
			t.Errorf("%s passes though changed or expired", c.target)
		}
	}
}

func TestTheSchemaCheckFindsMistakes(t *testing.T) {
	need.Shared(t, document)
	schema := New(t, Options{}).schemas["get-block-storage-volume"].reply
	for body, ok := range map[string]bool{
		`{"state":"attached","labels":{"a":"b"}}`: true, `{"state":"in-use"}`: false, `{"size":"10"}`: false, `{"instance":{"uuid":"x"}}`: false,
	} {
		if err := conform(schema, []byte(body)); (err == nil) != ok {
			t.Errorf("%s: %v", body, err)
		}
	}
}

func TestAPoolKeepsItsSize(t *testing.T) {
	var events []string
	s := New(t, Options{Hooks: Hooks{
		OnCreateInstance: func(i Instance) { events = append(events, "boot "+i.Name+" "+i.Address.String()) },
		OnDeleteInstance: func(i Instance) { events = append(events, "delete "+i.Name) },
		OnCreateVolume:   func(v fakecloud.Volume) { events = append(events, "create "+v.Name) },
	}})
	names := map[string]string{}
	s.OnAttach(func(machine, volume string) { events = append(events, "attach "+names[volume]+" "+names[machine]) })
	s.OnDetach(func(machine, volume string) { events = append(events, "detach "+names[volume]+" "+names[machine]) })
	s.AddPool(PoolSpec{Size: 1, InstanceSpec: InstanceSpec{Name: "p", Networks: []string{s.AddNetwork("n", netip.MustParsePrefix("10.0.0.0/24"))}}})
	old, v := s.Instances()[0], s.AddLabelled("v", nil)
	names[old.ID], names[v.ID] = old.Name, v.Name
	s.Attach(old.ID, v.ID)
	s.DeleteInstance(old.ID)
	need.Eventually(t, time.Minute, "a replacement", func(context.Context) error {
		if state := s.Pools()[0].State; state != "running" {
			return fmt.Errorf("the pool is %s", state)
		}
		return nil
	})
	const want = "boot p-1 10.0.0.10, create v, attach v p-1, delete p-1, detach v p-1, boot p-2 10.0.0.11"
	if got := strings.Join(events, ", "); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

// TestCallsThatOnlyOtherToolsMake uses the SDKs as they come, polling included.
func TestCallsThatOnlyOtherToolsMake(t *testing.T) {
	s := New(t, Options{Variants: Variants{PoolLabelsOnInstances: true, BackingPoolStatus: 400}})
	network, url, ctx := s.AddNetwork("n", netip.MustParsePrefix("10.0.0.0/24")), s.Serve(), t.Context()
	spec := PoolSpec{Size: 2, Labels: map[string]string{"a": "b"}, InstanceSpec: InstanceSpec{Networks: []string{network}}}
	plain := s.AddPool(spec)
	spec.Nodepool = true
	backing, youngest := s.AddPool(spec), s.Instances()[1]
	compute, err := v2.NewClient(Key, Secret, v2.ClientOptWithAPIEndpoint(url), v2.ClientOptWithPollInterval(10*time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	if err := compute.ScaleInstancePool(ctx, defaultZone, &v2.InstancePool{ID: &backing.ID}, 1); err == nil {
		t.Error("a nodepool's backing pool was scaled")
	}
	if err := compute.ScaleInstancePool(ctx, defaultZone, &v2.InstancePool{ID: &plain.ID}, 1); err != nil {
		t.Fatal(err)
	}
	left, err := compute.ListInstances(ctx, defaultZone, v2.ListInstancesByManagerID(plain.ID))
	if err != nil || len(left) != 1 || *left[0].ID != youngest.ID || left[0].Labels == nil {
		t.Errorf("left: %v, %v; want the youngest, with the pool's labels", left, err)
	}
	if networks, err := compute.ListPrivateNetworks(ctx, defaultZone); err != nil || len(networks) != 1 || networks[0].Leases != nil {
		t.Errorf("networks: %v, %v; want one, without leases", networks, err)
	}
	storage, err := v3.NewClient(credentials.NewStaticCredentials(Key, Secret), v3.ClientOptWithEndpoint(v3.Endpoint(url+"/v2")))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := storage.DetachBlockStorageVolume(ctx, v3.UUID(s.AddLabelled("v", nil).ID)); err == nil || !strings.HasSuffix(err.Error(), "Volume not attached") {
		t.Errorf("detaching a free volume: %v", err)
	}
}
