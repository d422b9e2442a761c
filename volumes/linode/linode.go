// Package linode is the volume provider for Linode (Akamai): Block Storage volumes on instances.
package linode

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/text"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// addressLife can be long: an instance that gets a new address tells its peers.
const addressLife = time.Hour

// provider is Linode as one instance sees it.
type provider struct {
	opts          volumes.Settings
	api, metadata kit.REST

	self      kit.Cache[instance]
	addresses kit.Cache[netip.Addr] // By instance ID.
}

var (
	_ volumes.Selector      = (*provider)(nil)
	_ volumes.Pacer         = (*provider)(nil)
	_ volumes.AttachChecker = (*provider)(nil)
)

// instance is as both the API and the metadata service describe one. Only the API has the addresses.
type instance struct {
	ID            int64
	Label, Region string
	IPv4          []string
}

// New checks the options and the environment. It does no network I/O.
func New(o volumes.Settings) (volumes.Provider, error) {
	token := o.Env.Get("LINODE_TOKEN")
	switch {
	case token == "" && o.NoKeys == nil:
		return nil, kit.NoKeys("the linode provider needs an API token: set LINODE_TOKEN to one with the scopes volumes:read_write and linodes:read_write")
	case strings.ContainsFunc(token, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
		return nil, errors.New("LINODE_TOKEN must be one word: give the token alone")
	case o.PrivateNetwork != "":
		return nil, errors.New("the linode provider has no use for --private-network: choose the network with --network-cidr")
	}
	base, badAPIURL := apiURL(o)
	metadataURL, badMetadataURL := kit.Override("http://169.254.169.254/v1", o.MetadataURL, "--metadata-url")
	tls, err := trust(o.Env.Get("LINODE_CA"))
	if err := cmp.Or(badAPIURL, badMetadataURL, err); err != nil {
		return nil, err
	}
	caller := kit.NewCaller(o)
	caller.Secret, caller.Explain = token, explain
	caller.Busy = func(status int, body []byte) bool {
		return status == http.StatusRequestTimeout || status == http.StatusBadRequest && bytes.Contains(body, []byte("Linode busy"))
	}
	return &provider{
		opts: o, addresses: kit.Cache[netip.Addr]{Life: addressLife},
		metadata: kit.REST{Caller: kit.NewCaller(o), Client: kit.MetadataClient(o), Base: metadataURL},
		api: kit.REST{Caller: caller, Client: kit.APIClient(o, token, tls), Base: base, Refusal: readRefusal, Authorize: func(r *http.Request, _ []byte) error {
			r.Header.Set("Authorization", "Bearer "+token)
			return nil
		}},
	}, nil
}

// apiURL honours the variables of Linode's SDK.
func apiURL(o volumes.Settings) (string, error) {
	own := "https://api.linode.com/" + url.PathEscape(cmp.Or(o.Env.Get("LINODE_API_VERSION"), "v4"))
	if o.APIURL != "" {
		return kit.Override(own, o.APIURL, "--cloud-api-url")
	}
	host := strings.TrimSuffix(strings.TrimRight(o.Env.Get("LINODE_URL"), "/"), "/v4")
	if host != "" && !strings.Contains(host, "://") {
		host = "https://" + host
	}
	return kit.Override(own, host, "LINODE_URL")
}

func trust(caFile string) (*tls.Config, error) {
	if caFile == "" {
		return nil, nil
	}
	data, err := fsutil.ReadText(caFile, fsutil.MaxKeyFile)
	if err != nil {
		return nil, fmt.Errorf("reading LINODE_CA: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text.TrimLines(data)) {
		return nil, fmt.Errorf("LINODE_CA names %.200q, which holds no PEM certificate", caFile)
	}
	return &tls.Config{RootCAs: roots}, nil
}

// apiError stands for the code that the API's errors lack. A proxy's page has none.
const apiError = "error:"

func readRefusal(body []byte) (code, message string) {
	var reply struct{ Errors []struct{ Reason string } }
	if json.Unmarshal(body, &reply) != nil || len(reply.Errors) == 0 {
		return "", ""
	}
	for _, e := range reply.Errors {
		message += e.Reason + " "
	}
	return apiError, message
}

func explain(operation string, err error) error {
	var advice string
	switch kit.Refused(err).Status {
	case http.StatusUnauthorized:
		advice = "; check that LINODE_TOKEN has not expired, and has the scopes volumes:read_write and linodes:read_write"
	case http.StatusForbidden:
		advice = "; LINODE_TOKEN needs the scopes volumes:read_write and linodes:read_write, and its user the permission to change the cluster's volumes and instances"
	}
	return fmt.Errorf("asking Linode to %s: %w%s", strings.ReplaceAll(operation, "_", " "), err, advice)
}

// Pace keeps six waiting daemons within a user's 200 listings a minute.
func (*provider) Pace() volumes.Pace {
	return volumes.Pace{Shortest: 500 * time.Millisecond, Longest: 6 * time.Second}
}

// Self identifies this instance. A claim starts here, so the next lookup of its address is a fresh one.
func (p *provider) Self(ctx context.Context) (volumes.Machine, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return volumes.Machine{}, err
	}
	p.addresses.Forget(format(self.ID))
	return volumes.Machine{ID: format(self.ID), Name: self.Label, Zone: self.Region}, nil
}

func (p *provider) identify(ctx context.Context) (instance, error) {
	self, err := p.self.Get(ctx, "", func() (instance, error) { return p.readMetadata(ctx) })
	if err != nil {
		return self, fmt.Errorf("the metadata service: %w; is this machine a Linode instance? See --metadata-url", err)
	}
	return self, nil
}

func (p *provider) readMetadata(ctx context.Context) (instance, error) {
	tokens, err := kit.JSON[[]string](ctx, p.metadata, kit.Request{
		Operation: "metadata", Method: http.MethodPut, Path: "/token", Header: http.Header{"Accept": {"application/json"}, "Metadata-Token-Expiry-Seconds": {"300"}},
	})
	if err != nil || len(tokens) == 0 {
		return instance{}, cmp.Or(err, fmt.Errorf("%w: it has no token", kit.ErrBadReply))
	}
	p.metadata.Caller.Secrets.Add(tokens[0])
	self, err := kit.JSON[instance](ctx, p.metadata, kit.Request{
		Operation: "metadata", Path: "/instance", Header: http.Header{"Accept": {"application/json"}, "Metadata-Token": {tokens[0]}},
	})
	if err == nil && (self.ID <= 0 || self.Region == "") {
		err = fmt.Errorf("%w: it has no instance ID or no region", kit.ErrBadReply)
	}
	return self, err
}

// restricted reports whether the token's user sees only what was granted to it.
func (p *provider) restricted(ctx context.Context) (bool, error) {
	profile, err := kit.JSON[struct{ Restricted *bool }](ctx, p.api, kit.Request{Operation: "get_profile", Path: "/profile"})
	if err != nil || profile.Restricted == nil {
		return true, cmp.Or(err, fmt.Errorf("%w: it is no profile", kit.ErrBadReply))
	}
	return *profile.Restricted, nil
}

// CheckAttach goes by the token's scopes, which every reply names.
func (p *provider) CheckAttach(ctx context.Context, v volumes.Volume) error {
	reply, err := p.api.Do(ctx, kit.Request{Operation: "get_volume", Path: "/volumes/" + url.PathEscape(v.ID)})
	if err != nil {
		return err
	}
	scopes := strings.Fields(strings.ReplaceAll(reply.Header.Get("X-OAuth-Scopes"), ",", " "))
	if len(scopes) == 0 {
		return errors.ErrUnsupported
	}
	for _, kind := range []string{"volumes", "linodes"} {
		if !slices.ContainsFunc(scopes, func(s string) bool { return s == "*" || s == kind+":*" || s == kind+":read_write" }) {
			return fmt.Errorf("LINODE_TOKEN lacks the scope %s:read_write: make a token that has it", kind)
		}
	}
	if restricted, err := p.restricted(ctx); restricted {
		return cmp.Or(err, errors.ErrUnsupported)
	}
	return nil
}

func format(id int64) string { return strconv.FormatInt(id, 10) }

func isID(text string) bool {
	id, err := strconv.ParseInt(text, 10, 64)
	return err == nil && id > 0 && format(id) == text
}
