// Package openstack is the volume provider for OpenStack: Cinder's volumes on Nova's servers.
package openstack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"etcd-manager/internal/openstackauth"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// addressLife can be long: a server that gets a new address tells its peers.
const addressLife = time.Hour

// The operations, of which kOps' etcd-manager has the first four too.
const (
	getMetadata     = "metadata_get"
	getServer       = "server_get"
	listVolumes     = "volumes_list"
	attachVolume    = "volume_attach"
	getVolume       = "volume_get"
	listAttachments = "attachments_list"
	createToken     = "token_create"
)

// provider is OpenStack as one server sees it.
type provider struct {
	volumes.NamedByTag
	opts             volumes.Settings
	ignoreVolumeZone bool
	caller           kit.Caller
	client           *http.Client
	metadata         kit.REST
	session          *openstackauth.Session

	self      kit.Cache[identity]
	addresses kit.Cache[netip.Addr] // By server ID.
	rescanned atomic.Pointer[time.Time]
	asked     atomic.Value // The ID of the volume that this server last asked for, unless that was refused.
}

var _ volumes.AttachChecker = (*provider)(nil)

// New checks the options and the credentials' form. It does no network I/O.
func New(o volumes.Settings) (volumes.Provider, error) {
	if o.UsePublicIP {
		return nil, errors.New("an OpenStack server cannot listen on its floating IP: drop --use-public-ip")
	}
	metadataURL, badMetadataURL := kit.Override("http://169.254.169.254", o.MetadataURL, "--metadata-url")
	_, badAPIURL := kit.Override("", o.APIURL, "--cloud-api-url")
	credentials, err := openstackauth.ForVolumes(o.Env)
	if o.NoKeys != nil {
		err = nil
	} else if openstackauth.IsAbsent(err) {
		err = kit.NoKeys(err.Error())
	}
	if err := cmp.Or(kit.CheckNameKey(o), badMetadataURL, badAPIURL, err); err != nil {
		return nil, err
	}
	tls, err := credentials.TLS()
	if err != nil {
		return nil, err
	}
	p := &provider{
		opts: o, ignoreVolumeZone: credentials.IgnoreVolumeZone, caller: kit.NewCaller(o), client: kit.APIClient(o, "", tls),
		metadata:  kit.REST{Caller: kit.NewCaller(o), Client: kit.MetadataClient(o), Base: metadataURL},
		addresses: kit.Cache[netip.Addr]{Life: addressLife},
	}
	p.caller.Throttled = func(status int, _ []byte) bool { return status == http.StatusRequestEntityTooLarge }
	p.session = openstackauth.NewSession(p.logIn)
	return p, nil
}

// logIn finds the credentials anew, so that a changed file needs no restart.
func (p *provider) logIn(ctx context.Context) (*openstackauth.Login, error) {
	credentials, err := openstackauth.ForVolumes(p.opts.Env)
	if err != nil {
		return nil, err
	}
	base, err := kit.Override(credentials.AuthURL, p.opts.APIURL, "--cloud-api-url")
	if err != nil {
		return nil, err
	}
	keystone := kit.REST{Caller: p.caller, Client: p.client, Base: base, Refusal: readRefusal}
	keystone.Caller.Secret = credentials.Secret()
	request := kit.Request{Operation: createToken, Method: http.MethodPost, Path: openstackauth.LoginPath, JSON: credentials.Request()}
	login, err := kit.Fetch(ctx, keystone, request, func(r kit.Reply) (*openstackauth.Login, error) { return credentials.ParseLogin(r.Header, r.Body) })
	if err != nil {
		return nil, fmt.Errorf("logging in to OpenStack at %s: %w; %s", base, err, credentials.Advice(kit.Refused(err).Status))
	}
	p.caller.Secrets.Add(login.Token)
	return login, nil
}

// service is an API in the catalog.
type service struct {
	types []string
	// version follows an endpoint that names none.
	version func(project string) string
}

func nova() service { return service{[]string{"compute"}, func(string) string { return "/v2.1" }} }

func cinder() service {
	return service{[]string{"volumev3", "block-storage"}, func(project string) string { return "/v3/" + url.PathEscape(project) }}
}

// base is where a service is. The override is of every service's host, so that no call goes past it.
func (p *provider) base(login *openstackauth.Login, s service) (string, error) {
	base, err := login.Endpoint(s.types...)
	if err != nil {
		return "", err
	}
	endpoint := kit.ParseBaseURL(base)
	if versioned, _ := regexp.MatchString(`/v\d[\d.]*(/|$)`, endpoint.Path); !versioned {
		base += s.version(login.Project)
	}
	if strings.HasPrefix(base, strings.TrimRight(p.opts.APIURL, "/")+"/") {
		return base, nil // The catalog has the override already, with its path.
	}
	return kit.Override(base, p.opts.APIURL, "--cloud-api-url")
}

// call sends no microversion, with which Nova would attach a volume that has no lock.
func call[T any](ctx context.Context, p *provider, s service, r kit.Request) (reply T, err error) {
	login, err := p.session.Get(ctx)
	if err != nil {
		return reply, err
	}
	api := kit.REST{Caller: p.caller, Client: p.client, Authorize: p.authorize, Renew: p.session.Forget, Refusal: readRefusal}
	if api.Base, err = p.base(login, s); err != nil {
		return reply, err
	}
	api.Caller.Explain, r.Header = explain, http.Header{"Accept": {"application/json"}}
	return kit.JSON[T](ctx, api, r)
}

func (p *provider) authorize(r *http.Request, _ []byte) error {
	login, err := p.session.Get(r.Context())
	if err == nil {
		r.Header.Set(openstackauth.TokenHeader, login.Token)
	}
	return err
}

// readRefusal reads {"itemNotFound": {"message": "..."}} and its like.
func readRefusal(body []byte) (code, message string) {
	var reply map[string]struct{ Message string }
	if json.Unmarshal(body, &reply) == nil && len(reply) == 1 {
		for code, fault := range reply {
			return code + ":", fault.Message
		}
	}
	return "", ""
}

func explain(operation string, err error) error {
	rule := map[string]string{
		getServer: "os_compute_api:servers:show", listVolumes: "volume:get_all", getVolume: "volume:get",
		attachVolume: "os_compute_api:os-volumes-attachments:create", listAttachments: "os_compute_api:os-volumes-attachments:index",
	}[operation]
	var advice string
	switch refusal := kit.Refused(err); {
	case refusal.Status == http.StatusUnauthorized:
		advice = "; the token was refused: check that the credentials have not expired, and that their access rules allow this call"
	case refusal.Status == http.StatusForbidden && strings.Contains(refusal.Message, "maximum"):
		advice = "; detach another volume from this server"
	case refusal.Status == http.StatusForbidden:
		advice = "; the user needs the permission " + rule + ", which the role member gives in this project"
	}
	return fmt.Errorf("OpenStack %s: %w%s", operation, err, advice)
}

// CheckAttach goes by the usual roles, since no API tells of a cloud's own policy.
func (p *provider) CheckAttach(ctx context.Context, _ volumes.Volume) error {
	login, err := p.session.Get(ctx)
	switch {
	case err != nil:
		return err
	case slices.Equal(login.Roles, []string{"reader"}):
		return errors.New("the user has only the role reader in this project, and needs member to attach a volume")
	case slices.ContainsFunc(login.Roles, func(role string) bool {
		return slices.Contains([]string{"member", "_member_", "admin"}, strings.ToLower(role))
	}):
		return nil
	}
	return errors.ErrUnsupported
}
