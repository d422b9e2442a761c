// Package azure is the volume provider for Azure: managed disks, in the resource group of
// the machine, which is in a scale set or stands alone.
package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"etcd-manager/internal/azureauth"
	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// The oldest versions of the APIs that have what we use, since not every Azure cloud has the newest.
const (
	diskAPI    = "2023-04-02"
	machineAPI = "2024-03-01"
	networkAPI = "2018-10-01"
	roleAPI    = "2022-04-01"
)

// provider is Azure as one machine sees it.
type provider struct {
	volumes.NamedByTag
	settings volumes.Settings
	imds     kit.REST
	tokens   *azureauth.Source

	self      kit.Cache[*identity]
	metadata  kit.Cache[metadata]
	addresses kit.Cache[netip.Addr] // By machine ID.
	// Over time, all callers together may read a machine's record 12 times a minute, and change it 4 times.
	records           kit.Cache[record] // This machine's, by a disk's tenure.
	rereads, attaches pacer

	mu      sync.Mutex
	tenures map[string]string // The last seen, by volume ID.
}

// identity is what never changes about this machine.
type identity struct {
	machine      volumes.Machine
	ref          machineRef
	subscription string // The path of the subscription.
	location     string
	api          kit.REST
}

// New checks the settings and the environment. It does no network I/O.
func New(s volumes.Settings) (volumes.Provider, error) {
	metadataURL, metadataErr := kit.Override(azureauth.MetadataURL, s.MetadataURL, "--metadata-url")
	_, apiErr := kit.Override(publicCloud, s.APIURL, "--cloud-api-url")
	if err := cmp.Or(metadataErr, apiErr, kit.CheckNameKey(s)); err != nil {
		return nil, err
	}
	if s.UsePublicIP {
		return nil, errors.New("an Azure machine cannot listen on its public address: drop --use-public-ip")
	}
	if s.PrivateNetwork != "" {
		return nil, errors.New("the azure provider has no use for --private-network: choose among a machine's addresses with --network-cidr")
	}
	tokens, err := azureauth.New(azureauth.Options{Env: s.Env, MetadataURL: s.MetadataURL, Transport: s.Transport})
	if err != nil {
		return nil, err
	}
	caller := kit.NewCaller(s)
	caller.RequestLimit = 3 * time.Second
	return &provider{
		settings: s, tokens: tokens, tenures: map[string]string{},
		imds:     kit.REST{Caller: caller, Client: kit.MetadataClient(s), Base: metadataURL},
		metadata: kit.Cache[metadata]{Life: 5 * time.Second}, addresses: kit.Cache[netip.Addr]{Life: time.Hour}, records: kit.Cache[record]{Life: time.Minute},
		rereads:  pacer{gaps: wait.Backoff{Min: time.Second, Max: time.Minute}},
		attaches: pacer{gaps: wait.Backoff{Min: time.Second, Max: time.Minute}},
	}, nil
}

const publicCloud = "https://management.azure.com"

// resourceManager is the API of the cloud that the metadata service names.
func (p *provider) resourceManager(cloud string) (kit.REST, error) {
	own := map[string]string{
		"": publicCloud, "azurepubliccloud": publicCloud,
		"azureusgovernmentcloud": "https://management.usgovcloudapi.net", "azurechinacloud": "https://management.chinacloudapi.cn",
	}[strings.ToLower(cloud)]
	if own == "" && p.settings.APIURL == "" {
		return kit.REST{}, fmt.Errorf("this machine is in the unknown cloud %.40q: set --cloud-api-url to its Resource Manager", cloud)
	}
	base, err := kit.Override(own, p.settings.APIURL, "--cloud-api-url")
	caller := kit.NewCaller(p.settings)
	caller.Explain = explain
	return kit.REST{
		Caller: caller, Client: kit.APIClient(p.settings, "", nil), Base: base, Renew: p.tokens.Forget,
		Authorize: func(r *http.Request, _ []byte) error {
			token, err := p.tokens.Token(r.Context(), cmp.Or(own, base)+"/")
			caller.Secrets.Add(token)
			r.Header.Set("Authorization", "Bearer "+token)
			return err
		},
		Refusal: func(body []byte) (code, message string) {
			var reply struct{ Error apiError }
			_ = json.Unmarshal(body, &reply) // Then the body is shown as it is.
			return reply.Error.Code, reply.Error.Message
		},
	}, err
}

type apiError struct{ Code, Message string }

const roleFix = "give this machine's identity the role Contributor on its resource group"

// explain names the fix. Azure's own words name a missing permission.
func explain(operation string, err error) error {
	var fix string
	switch refusal := kit.Refused(err); {
	case refusal.Status == http.StatusUnauthorized:
		fix = "; the login has expired or is of another tenant: check the AZURE_ variables, or unset them to use this machine's identity"
	case refusal.Status == http.StatusForbidden:
		fix = "; " + roleFix + ", which can take some minutes to apply"
	case refusal.Status == http.StatusTooManyRequests:
		fix = "; Azure is throttling this machine or subscription"
	case refusal.Code == "ConflictingUserInput":
		fix = "; if that disk is another machine's and stays in this machine's list of data disks, remove it from the list"
	case refusal.Code == "BadRequest" && strings.Contains(strings.ToLower(refusal.Message), "zone"):
		fix = "; a disk and its machine must be in one zone"
	}
	return fmt.Errorf("Azure %s: %w%s", operation, err, fix) //nolint:staticcheck // It is a name.
}

func get(operation, path, version string) kit.Request {
	return kit.Request{Operation: operation, Path: path, Query: url.Values{"api-version": {version}}}
}

// list reads every page of a collection. With an error the listing is partial.
func list[T any](ctx context.Context, api kit.REST, r kit.Request) ([]T, error) {
	return kit.Pages(func(link string) ([]T, string, error) {
		r.Link = link
		page, err := kit.JSON[struct {
			Value    []T
			NextLink string
		}](ctx, api, r)
		if err == nil && page.Value == nil {
			err = explain(r.Operation, fmt.Errorf("%w: it is no listing", kit.ErrBadReply))
		}
		return page.Value, page.NextLink, err
	})
}

// pacer spaces out requests of one kind, ever further while they keep coming.
type pacer struct {
	mu   sync.Mutex
	gaps wait.Backoff
	next time.Time
}

// take uses up a turn, or else says how long it is until the next.
func (p *pacer) take() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	left := time.Until(p.next)
	if left > 0 {
		return left
	}
	if left < -2*p.gaps.Max {
		p.gaps.Reset()
	}
	p.next = time.Now().Add(p.gaps.Next())
	return 0
}

func (p *pacer) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.next = time.Time{}
}

func (p *pacer) await(ctx context.Context) error {
	for left := p.take(); left > 0; left = p.take() {
		if err := wait.For(ctx, left); err != nil {
			return err
		}
	}
	return nil
}
