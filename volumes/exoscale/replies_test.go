package exoscale

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

func TestPoolsNeedOnlyTheFieldsThatTheyUse(t *testing.T) {
	const (
		id       = "00000000-0000-0000-0000-000000000001"
		managed  = `"state":"running","manager":{"type":"sks-nodepool","id":"ours"}`
		instance = `{"id":"` + id + `",` + managed + `}`
		pool     = `{"size":1,"instances":[{"id":"i"}],` + managed + `}`
		clusters = `{"sks-clusters":[{"id":"other","nodepools":[{"id":"new","state":"creating"}]},` +
			`{"id":"c","nodepools":[{"id":"ours","size":1,"state":"running","instance-pool":{"id":"p"}}]}]}`
	)
	for _, c := range []struct {
		old, new           string
		ofInstance, ofPool error
	}{
		{"", "", nil, nil},
		{instance, `{"id":"` + id + `","state":"destroyed","manager":{}}`, volumes.ErrNoInstance, nil},
		{instance, `{"id":"` + id + `"}`, kit.ErrBadReply, nil},
		{`,"instance-pool":{"id":"p"}`, "", kit.ErrBadReply, nil},
		{`"type":"sks-nodepool",`, "", kit.ErrBadReply, kit.ErrBadReply},
		{clusters, "{}", kit.ErrBadReply, kit.ErrBadReply},
		{`"id":"c",`, "", nil, kit.ErrBadReply},
		{`{"size":1,`, "{", nil, kit.ErrBadReply},
		{`"ours","size":1`, `"ours"`, nil, kit.ErrBadReply},
		{`{"id":"i"}`, "{}", nil, kit.ErrBadReply},
	} {
		z := newZone(t, exoscalesim.Options{})
		for operation, body := range map[string]string{"get-instance": instance, "get-instance-pool": pool, "list-sks-clusters": clusters} {
			z.Inject(operation, fakecloud.Fault{Body: strings.Replace(body, c.old, c.new, 1)})
		}
		pools, err := NewPools(t.Context(), volumes.Settings{Env: os.Environ(), MetadataURL: z.url})
		need.NoError(t, err)
		if got, err := pools.Instance(t.Context(), id); !errors.Is(err, c.ofInstance) || err == nil && got.Pool != "p" {
			t.Errorf("with %q for %q, the instance is %+v, %v", c.new, c.old, got, err)
		}
		if got, err := pools.Pool(t.Context(), id); !errors.Is(err, c.ofPool) || err == nil && (!got.Ready || got.Size != 1) {
			t.Errorf("with %q for %q, the pool is %+v, %v", c.new, c.old, got, err)
		}
	}
}

func TestALeaseWithoutAnAddressConcernsOnlyItsInstance(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	whole, bare := z.instance(), z.instance()
	z.Inject("get-private-network", fakecloud.Fault{Body: fmt.Sprintf(
		`{"id":%q,"start-ip":"10.0.0.1","leases":[{"instance-id":%q},{"instance-id":%q,"ip":%q}]}`, z.network, bare.ID, whole.ID, whole.Address)})
	p := z.provider(whole, volumes.Settings{})
	if got, err := p.Address(t.Context(), volumes.Machine{ID: whole.ID}); err != nil || got != whole.Address {
		t.Errorf("the whole lease gives %v, %v", got, err)
	}
	if _, err := p.Address(t.Context(), volumes.Machine{ID: bare.ID}); !errors.Is(err, kit.ErrBadReply) {
		t.Errorf("the bare lease gives %v", err)
	}
}
