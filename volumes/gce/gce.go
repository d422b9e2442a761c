// Package gce is the volume provider for Google Compute Engine: zonal disks on instances.
package gce

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
	"time"

	"etcd-manager/internal/googleauth"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// instanceLife is short, since an instance that is made again keeps its name and may get another address.
const instanceLife = time.Minute

// provider is Compute Engine as one instance sees it. A disk names its users and gives no
// IDs for them, so a machine's ID is its name.
type provider struct {
	volumes.NamedByTag
	settings volumes.Settings
	metadata googleauth.Metadata
	api      kit.REST
	// identifyNVMe reads a namespace's description. Tests have no such device.
	identifyNVMe func(device string) ([]byte, error)

	self      kit.Cache[identity]
	instances kit.Cache[instance] // By path.

	mu       sync.Mutex
	disks    map[string]disk   // As last seen, by ID. A disk never moves, and keeps its name.
	unlinked map[string]string // The device at which each disk with no link was last found, by device name.
}

// identity is what never changes about this instance.
type identity struct {
	volumes.Machine
	project string
}

// path is that of a zonal resource of this project, such as "disks".
func (id identity) path(zone string, parts ...string) string {
	full := "projects/" + url.PathEscape(id.project) + "/zones/" + url.PathEscape(zone)
	for _, part := range parts {
		full += "/" + url.PathEscape(part)
	}
	return full
}

// sameRegion reports whether a zone, or a URL of one, is in this instance's region.
func (id identity) sameRegion(zone string) bool {
	region := func(zone string) string { return zone[:max(0, strings.LastIndex(zone, "-"))] }
	return region(path.Base(zone)) == region(id.Zone)
}

// New checks the settings. It does no network I/O.
func New(s volumes.Settings) (volumes.Provider, error) {
	if s.UsePublicIP {
		return nil, errors.New("a Compute Engine instance cannot listen on its public IPv4 address: drop --use-public-ip")
	}
	metadataURL, metadataErr := googleauth.MetadataURL(s.Env)
	if s.MetadataURL != "" {
		metadataURL, metadataErr = googleauth.Endpoint("--metadata-url", s.MetadataURL, "http")
	}
	base, apiErr := kit.Override("https://compute.googleapis.com", s.APIURL, "--cloud-api-url")
	if err := errors.Join(metadataErr, apiErr, kit.CheckNameKey(s), checkLabels(append([]string{s.NameTag}, s.Tags...))); err != nil {
		return nil, err
	}
	p := &provider{
		settings: s, metadata: googleauth.Metadata{URL: metadataURL, Client: kit.MetadataClient(s)}, identifyNVMe: identifyNamespace,
		instances: kit.Cache[instance]{Life: instanceLife}, disks: map[string]disk{}, unlinked: map[string]string{},
	}
	caller, client := kit.NewCaller(s), kit.APIClient(s, "", nil)
	caller.Explain, caller.Throttled, caller.Busy = explain, hasReason(reasonThrottled), hasReason("resourceNotReady")
	tokens := googleauth.NewTokens(s.Env, p.metadata, client)
	p.api = kit.REST{
		Caller: caller, Client: client, Base: base, Renew: tokens.Forget, Refusal: readRefusal,
		Authorize: func(r *http.Request, _ []byte) error {
			token, err := tokens.Get(r.Context())
			caller.Secrets.Add(token)
			r.Header.Set("Authorization", "Bearer "+token)
			return err
		},
	}
	return p, nil
}

// Self identifies this instance. A claim starts here, so the next look at it is a fresh one.
func (p *provider) Self(ctx context.Context) (volumes.Machine, error) {
	self, err := p.identify(ctx)
	p.instances.Forget(self.path(self.Zone, "instances", self.Name))
	return self.Machine, err
}

func (p *provider) identify(ctx context.Context) (identity, error) {
	return p.self.Get(ctx, "", func() (identity, error) {
		var values []string
		for _, name := range []string{"project/project-id", "instance/name", "instance/zone"} {
			value, err := kit.Call(ctx, kit.NewCaller(p.settings), "metadata", func(ctx context.Context) (string, error) { return p.metadata.Get(ctx, name) })
			if err == nil && (value == "" || strings.Trim(value, "abcdefghijklmnopqrstuvwxyz0123456789-.:/") != "") {
				err = fmt.Errorf("the metadata service gave %.40q for %s", value, name)
			}
			if err != nil {
				return identity{}, fmt.Errorf("%w; is this machine a Compute Engine instance?", err)
			}
			values = append(values, value)
		}
		return identity{volumes.Machine{ID: values[1], Name: values[1], Zone: path.Base(values[2])}, values[0]}, nil
	})
}
