// Package hetzner is the volume provider for Hetzner Cloud. A project has 3,600 requests an
// hour for all its programs, so this one asks seldom.
package hetzner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// addressLife can be long: a server that is made again has a new ID.
const addressLife = time.Hour

// provider is a project as one server sees it.
type provider struct {
	settings      volumes.Settings
	api, metadata kit.REST

	self    kit.Cache[volumes.Machine]
	servers kit.Cache[server] // By ID.
}

var (
	_ volumes.Pacer    = (*provider)(nil)
	_ volumes.Selector = (*provider)(nil)
)

// New checks the settings. It does no network I/O.
func New(s volumes.Settings) (volumes.Provider, error) {
	token := s.Env.Get("HCLOUD_TOKEN")
	endpoint := cmp.Or(s.Env.Get("HCLOUD_ENDPOINT"), "https://api.hetzner.cloud/v1")
	switch {
	case token == "" && s.NoKeys == nil:
		return nil, kit.NoKeys("the hetzner provider needs an API token of the project, with Read & Write: set HCLOUD_TOKEN")
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\'' }):
		return nil, errors.New("HCLOUD_TOKEN must be the token alone, with no quotes or spaces")
	case kit.ParseBaseURL(endpoint) == nil:
		return nil, errors.New("HCLOUD_ENDPOINT must be an http or https URL with no password, such as https://api.hetzner.cloud/v1")
	case s.PrivateNetwork != "" && !isID(s.PrivateNetwork):
		return nil, fmt.Errorf("--private-network %.80q must be the network's ID: see `hcloud network list`", s.PrivateNetwork)
	case s.PrivateNetwork != "" && s.UsePublicIP:
		return nil, errors.New("--private-network and --use-public-ip exclude each other: drop one")
	}
	base, apiErr := kit.Override(endpoint, s.APIURL, "--cloud-api-url")
	metadata, metadataErr := kit.Override("http://169.254.169.254/hetzner/v1/metadata", s.MetadataURL, "--metadata-url")
	if err := errors.Join(apiErr, metadataErr, checkLabels(append([]string{s.NameTag}, s.Tags...))); err != nil {
		return nil, err
	}
	caller := kit.NewCaller(s)
	// The limit refills at one request a second.
	caller.Backoff = wait.Backoff{Min: 500 * time.Millisecond, Max: 4 * time.Second}
	caller.Secret, caller.Explain, caller.Busy = token, explain, isBusy
	return &provider{
		settings: s, servers: kit.Cache[server]{Life: addressLife},
		metadata: kit.REST{Caller: kit.NewCaller(s), Client: kit.MetadataClient(s), Base: metadata},
		api: kit.REST{
			Caller: caller, Client: kit.APIClient(s, token, nil), Base: base, Refusal: readRefusal,
			Authorize: func(r *http.Request, _ []byte) error {
				r.Header.Set("Authorization", "Bearer "+token)
				return nil
			},
		},
	}, nil
}

// Pace implements volumes.Pacer.
func (*provider) Pace() volumes.Pace {
	return volumes.Pace{Shortest: time.Second, Longest: 12 * time.Second}
}

func isID(text string) bool {
	n, err := strconv.ParseInt(text, 10, 64)
	return err == nil && n > 0 && formatID(n) == text
}

func formatID(n int64) string { return strconv.FormatInt(n, 10) }

// Self identifies this server. A claim starts here, so the next lookup of its address is a fresh one.
func (p *provider) Self(ctx context.Context) (volumes.Machine, error) {
	p.servers.Forget()
	return p.identify(ctx)
}

// identify asks the API too, which shows that the token is of this server's project.
func (p *provider) identify(ctx context.Context) (volumes.Machine, error) {
	return p.self.Get(ctx, "", func() (volumes.Machine, error) {
		id, err := p.metadata.Text(ctx, kit.Request{Operation: "metadata", Path: "/instance-id"})
		if err == nil && !isID(id) {
			err = fmt.Errorf("it gave %.40q for an ID", id)
		}
		if err != nil {
			return volumes.Machine{}, fmt.Errorf("asking the metadata service: %w; is this machine a Hetzner Cloud server?", err)
		}
		own, err := p.server(ctx, id)
		if kit.Refused(err).Code == codeNotFound {
			err = fmt.Errorf("the project of HCLOUD_TOKEN does not have this server, %s: use a token of the server's project", id)
		}
		return volumes.Machine{ID: id, Name: own.Name, Zone: own.Location.Name}, err
	})
}

const codeNotFound = "not_found"

// failure is how the API and its actions say what went wrong.
type failure struct{ Code, Message string }

func readRefusal(body []byte) (code, message string) {
	var reply struct{ Error failure }
	_ = json.Unmarshal(body, &reply) // A gateway's refusal is no JSON.
	return reply.Error.Code, reply.Error.Message
}

// isBusy is true while another action runs on the server, as when main and events attach at once.
func isBusy(_ int, body []byte) bool {
	code, _ := readRefusal(body)
	return code == "locked" || code == "conflict"
}

func explain(operation string, err error) error {
	var fix string
	switch refusal := kit.Refused(err); {
	case refusal.Code == "token_readonly", refusal.Code == "forbidden":
		fix = "; HCLOUD_TOKEN needs the permission Read & Write"
	case refusal.Status == http.StatusUnauthorized:
		fix = "; HCLOUD_TOKEN is wrong or was deleted: set it to an API token of the project"
	case refusal.Status == http.StatusTooManyRequests:
		fix = "; the project has used up its requests, which all its programs share"
	case refusal.Code == "limit_exceeded_error":
		fix = "; a server holds at most 16 volumes: detach one"
	case errors.Is(err, kit.ErrBadReply), refusal.Status == http.StatusNotFound && refusal.Code == "":
		fix = "; check --cloud-api-url, and that HCLOUD_ENDPOINT ends in /v1"
	}
	return fmt.Errorf("%s on Hetzner Cloud: %w%s", operation, err, fix)
}

// call makes a request. Whole tells whether the reply has what was asked for.
func call[T any](ctx context.Context, api kit.REST, r kit.Request, whole func(T) bool) (T, error) {
	return kit.Fetch(ctx, api, r, func(reply kit.Reply) (value T, err error) {
		if json.Unmarshal(reply.Body, &value) != nil || !whole(value) {
			err = fmt.Errorf("%w: it lacks what was asked for", kit.ErrBadReply)
		}
		return value, err
	})
}
