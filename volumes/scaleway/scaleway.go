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
	"net/url"
	"strconv"
	"strings"
	"sync"

	block "github.com/scaleway/scaleway-sdk-go/api/block/v1"
	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	ipam "github.com/scaleway/scaleway-sdk-go/api/ipam/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"
	"github.com/scaleway/scaleway-sdk-go/validation"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

// provider is Scaleway as one Instance sees it.
type provider struct {
	opts           volumes.Settings
	secret         string
	block          *block.API
	instance       *instance.API
	ipam           *ipam.API
	apiClient      *http.Client
	metadataClient *http.Client

	mu        sync.Mutex
	self      *identity
	networks  []string                 // This server's Private Networks.
	zones     map[string]scw.Zone      // By volume ID. A volume never moves.
	filters   map[string]string        // The tag to send, by set of tags.
	addresses map[string]cachedAddress // By server ID.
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
	apiURL := strings.TrimRight(cmp.Or(o.Env.Get("SCW_API_URL"), "https://api.scaleway.com"), "/")
	// The SDK's own messages quote the secret, so it is checked here first.
	switch {
	case access == "" || secret == "":
		return nil, errors.New("the scaleway provider needs an API key: set SCW_ACCESS_KEY and SCW_SECRET_KEY")
	case !validation.IsAccessKey(access):
		return nil, errors.New("SCW_ACCESS_KEY must be SCW followed by 17 capitals or digits")
	case !validation.IsSecretKey(secret):
		return nil, errors.New("SCW_SECRET_KEY must be a UUID")
	case !isHTTPURL(apiURL):
		return nil, errors.New("SCW_API_URL must be an http or https URL with no password, such as https://api.scaleway.com")
	case o.MetadataURL != "" && !isHTTPURL(o.MetadataURL):
		return nil, errors.New("--metadata-url must be an http or https URL with no password")
	case o.PrivateNetwork != "" && !validation.IsUUID(o.PrivateNetwork):
		return nil, fmt.Errorf("--private-network %.80q must be the network's ID: see `scw vpc private-network list`", o.PrivateNetwork)
	case o.PrivateNetwork != "" && o.UsePublicIP:
		return nil, errors.New("--private-network and --use-public-ip exclude each other: drop one")
	}
	api := newAPIClient(o.Env)
	api.Transport = cmp.Or(o.Transport, api.Transport)
	client, err := scw.NewClient(scw.WithAuth(access, secret), scw.WithAPIURL(apiURL), scw.WithUserAgent("etcd-manager"),
		scw.WithHTTPClient(doer{api}))
	if err != nil {
		return nil, errors.New("setting up the Scaleway client: " + strings.ReplaceAll(err.Error(), secret, "[secret]"))
	}
	return &provider{
		opts: o, secret: secret, block: block.NewAPI(client), instance: instance.NewAPI(client), ipam: ipam.NewAPI(client),
		apiClient: api, metadataClient: &http.Client{Transport: cmp.Or[http.RoundTripper](o.Transport, &http.Transport{DisableKeepAlives: true}), Timeout: metadataTimeout},
		zones: map[string]scw.Zone{}, filters: map[string]string{}, addresses: map[string]cachedAddress{},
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

func isHTTPURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil
}

func newAPIClient(env model.Env) *http.Client {
	insecure, _ := strconv.ParseBool(env.Get("SCW_INSECURE"))
	return &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, IdleConnTimeout: callLimit, MaxIdleConnsPerHost: 4,
			TLSClientConfig: &tls.Config{InsecureSkipVerify: insecure},
		},
		// The key travels in a header that Go would pass on to wherever a redirect led.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Self identifies this server. A claim starts here, so the next lookup of its
// address is a fresh one.
func (p *provider) Self(ctx context.Context) (volumes.Machine, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return volumes.Machine{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.addresses, self.machine.ID)
	return self.machine, nil
}

func (p *provider) identify(ctx context.Context) (*identity, error) {
	p.mu.Lock()
	self := p.self
	p.mu.Unlock()
	if self != nil {
		return self, nil
	}
	meta, err := call(ctx, p, "metadata", func(ctx context.Context) (*instance.Metadata, error) {
		api := instance.NewMetadataAPI(instance.WithMetadataHTTPClient(p.metadataClient))
		if p.opts.MetadataURL != "" {
			api.MetadataURL = &p.opts.MetadataURL
		}
		return api.GetMetadataWithContext(ctx)
	})
	if err != nil {
		return nil, fmt.Errorf("%w; is this machine a Scaleway Instance?", err)
	}
	if self, err = parseIdentity(meta, p.opts.Env); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.self == nil {
		p.self = self
		for _, nic := range meta.PrivateNICs {
			p.networks = append(p.networks, nic.PrivateNetworkID)
		}
	}
	return self, nil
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
