// Package scaleway is the volume provider for Scaleway: Block Storage volumes on
// Instances, with addresses from IPAM.
package scaleway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	block "github.com/scaleway/scaleway-sdk-go/api/block/v1"
	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	ipam "github.com/scaleway/scaleway-sdk-go/api/ipam/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"
	"github.com/scaleway/scaleway-sdk-go/validation"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

const (
	metadataTimeout = 3 * time.Second
	// addressLife can be long: an address changes only if the server's NIC is
	// replaced, and then that server tells its peers.
	addressLife = time.Hour
)

// provider is Scaleway as one Instance sees it.
type provider struct {
	opts     volumes.Settings
	caller   kit.Caller
	block    *block.API
	instance *instance.API
	ipam     *ipam.API

	self      kit.Cache[*identity]
	addresses kit.Cache[netip.Addr] // By server ID.

	mu       sync.Mutex
	networks []string            // This server's Private Networks.
	zones    map[string]scw.Zone // By volume ID. A volume never moves.
	rarest   map[string]string   // The tag to send, by set of tags.
}

var _ volumes.ZoneLister = (*provider)(nil)

// identity is what never changes about this server.
type identity struct {
	machine volumes.Machine
	region  scw.Region
	project string
}

// New checks the options and the environment. It does no network I/O.
func New(o volumes.Settings) (volumes.Provider, error) {
	o.MetadataURL = strings.TrimRight(o.MetadataURL, "/")
	o.PrivateNetwork = strings.ToLower(o.PrivateNetwork)
	access, secret := o.Env.Get("SCW_ACCESS_KEY"), o.Env.Get("SCW_SECRET_KEY")
	apiURL := strings.TrimRight(cmp.Or(o.APIURL, o.Env.Get("SCW_API_URL"), "https://api.scaleway.com"), "/")
	// The SDK's own messages quote the secret, so it is checked here first.
	switch {
	case o.NoKeys == nil && (access == "" || secret == ""):
		return nil, kit.NoKeys("the scaleway provider needs an API key: set SCW_ACCESS_KEY and SCW_SECRET_KEY")
	case o.NoKeys == nil && !validation.IsAccessKey(access):
		return nil, errors.New("SCW_ACCESS_KEY must be SCW followed by 17 capitals or digits")
	case o.NoKeys == nil && !validation.IsSecretKey(secret):
		return nil, errors.New("SCW_SECRET_KEY must be a UUID")
	case o.APIURL != "" && kit.ParseBaseURL(o.APIURL) == nil:
		return nil, errors.New("--cloud-api-url must be an http or https URL with no password")
	case kit.ParseBaseURL(apiURL) == nil:
		return nil, errors.New("SCW_API_URL must be an http or https URL with no password, such as https://api.scaleway.com")
	case o.MetadataURL != "" && kit.ParseBaseURL(o.MetadataURL) == nil:
		return nil, errors.New("--metadata-url must be an http or https URL with no password")
	case o.PrivateNetwork != "" && !validation.IsUUID(o.PrivateNetwork):
		return nil, fmt.Errorf("--private-network %.80q must be the network's ID: see `scw vpc private-network list`", o.PrivateNetwork)
	case o.PrivateNetwork != "" && o.UsePublicIP:
		return nil, errors.New("--private-network and --use-public-ip exclude each other: drop one")
	}
	insecure, _ := strconv.ParseBool(o.Env.Get("SCW_INSECURE")) // Anything else leaves the check on.
	api := kit.APIClient(o, secret, &tls.Config{InsecureSkipVerify: insecure})
	auth := scw.WithAuth(access, secret)
	if o.NoKeys != nil {
		auth = scw.WithoutAuth()
	}
	client, err := scw.NewClient(auth, scw.WithAPIURL(apiURL), scw.WithUserAgent("etcd-manager"), scw.WithHTTPClient(doer{api}))
	if err != nil {
		return nil, errors.New("setting up the Scaleway client: " + kit.Redact(err.Error(), secret))
	}
	caller := kit.NewCaller(o)
	caller.Secret, caller.Explain = secret, explain
	return &provider{
		opts: o, caller: caller, block: block.NewAPI(client), instance: instance.NewAPI(client), ipam: ipam.NewAPI(client),
		addresses: kit.Cache[netip.Addr]{Life: addressLife}, zones: map[string]scw.Zone{}, rarest: map[string]string{},
	}, nil
}

// doer hides the client's type from the SDK, which under SCW_DEBUG would
// otherwise log requests with part of the key.
type doer struct{ client *http.Client }

// Do drops the request for /metadata that the SDK adds to each call. It has no
// deadline, its cache is not safe for concurrent use, and it only fills in
// resource names that we never read. The SDK ignores its failure.
func (d doer) Do(r *http.Request) (*http.Response, error) {
	if strings.HasSuffix(r.URL.Path, "/metadata") {
		return nil, errors.ErrUnsupported
	}
	return d.client.Do(r)
}

// Self identifies this server. A claim starts here, so the next lookup of its
// address is a fresh one.
func (p *provider) Self(ctx context.Context) (volumes.Machine, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return volumes.Machine{}, err
	}
	p.addresses.Forget(self.machine.ID)
	return self.machine, nil
}

func (p *provider) identify(ctx context.Context) (*identity, error) {
	return p.self.Get(ctx, "", func() (*identity, error) { return p.readMetadata(ctx) })
}

func (p *provider) readMetadata(ctx context.Context) (*identity, error) {
	client := kit.MetadataClient(p.opts)
	client.Timeout = metadataTimeout
	meta, err := kit.Call(ctx, p.caller, "metadata", func(ctx context.Context) (*instance.Metadata, error) {
		api := instance.NewMetadataAPI(instance.WithMetadataHTTPClient(client))
		if p.opts.MetadataURL != "" {
			api.MetadataURL = &p.opts.MetadataURL
		}
		return api.GetMetadataWithContext(ctx)
	})
	if err != nil {
		return nil, fmt.Errorf("%w; is this machine a Scaleway Instance?", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.networks = nil
	for _, nic := range meta.PrivateNICs {
		p.networks = append(p.networks, nic.PrivateNetworkID)
	}
	return parseIdentity(meta, p.opts.Env)
}

func parseIdentity(meta *instance.Metadata, env model.Env) (*identity, error) {
	project := cmp.Or(meta.Project, env.Get("SCW_DEFAULT_PROJECT_ID"))
	if !validation.IsUUID(meta.ID) || !validation.IsUUID(project) {
		return nil, errors.New("the metadata service gave no server ID or no project ID: check --metadata-url")
	}
	for _, text := range []string{meta.Zone, meta.Location.ZoneID, env.Get("SCW_DEFAULT_ZONE")} {
		if zone, err := scw.ParseZone(text); err == nil {
			region, err := zone.Region()
			return &identity{volumes.Machine{ID: meta.ID, Name: meta.Name, Zone: zone.String()}, region, project}, err
		}
	}
	return nil, fmt.Errorf("the metadata service gave the unknown zone %.40q: set SCW_DEFAULT_ZONE", cmp.Or(meta.Zone, meta.Location.ZoneID))
}

// call makes a request through the SDK, which takes an empty reply for a success.
// Whole tells whether the reply has what was asked for.
func call[Request, Reply any](ctx context.Context, p *provider, operation string, method func(Request, ...scw.RequestOption) (Reply, error), request Request, whole func(Reply) bool) (Reply, error) {
	return kit.Call(ctx, p.caller, operation, func(ctx context.Context) (Reply, error) {
		reply, err := method(request, scw.WithContext(ctx))
		if err == nil && !whole(reply) {
			err = errors.New("the API gave an empty reply")
		}
		return reply, err
	})
}

// explain makes one short line of the SDK's error.
func explain(operation string, err error) error {
	said := strings.ReplaceAll(err.Error(), "scaleway-sdk-go: ", "")
	text := fmt.Sprintf("Scaleway %s: %.400s", operation, strings.Join(strings.Fields(said), " "))
	if _, ok := errors.AsType[*scw.DeniedAuthenticationError](err); ok {
		text += "; check SCW_ACCESS_KEY and SCW_SECRET_KEY"
	}
	if _, ok := errors.AsType[*scw.PermissionsDeniedError](err); ok {
		text += "; the key needs InstancesFullAccess, BlockStorageFullAccess and IPAMReadOnly in this project"
	}
	return kit.Reword(err, text)
}

func notFound(err error, resource string) bool {
	missing, ok := errors.AsType[*scw.ResourceNotFoundError](err)
	return ok && missing.Resource == resource
}

const pageSize = 100

// allPages reads a listing to its end. The SDK's own paging trusts the first
// total, and fails whole if one page is throttled. Here a listing that changed
// between pages, and so may have skipped an item, is an error.
func allPages[T any](page func(number int32) (items []T, total uint64, err error)) ([]T, error) {
	const mostPages = 1000
	var all []T
	var first uint64
	for number := int32(1); number <= mostPages; number++ {
		items, total, err := page(number)
		if err != nil {
			return all, err
		}
		if number == 1 {
			first = total
		}
		all = append(all, items...)
		switch count := uint64(len(all)); {
		case total != first || count > total || count < total && len(items) == 0:
			return all, errors.New("a Scaleway listing changed while it was read")
		case count == total:
			return all, nil
		}
	}
	return all, fmt.Errorf("a Scaleway listing has more than %d pages", mostPages)
}
