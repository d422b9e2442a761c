// Package digitalocean is the volume provider for DigitalOcean: block storage volumes on Droplets.
package digitalocean

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

const tokenVariable = "DIGITALOCEAN_ACCESS_TOKEN"

// provider is DigitalOcean as one Droplet sees it.
type provider struct {
	settings volumes.Settings
	api      kit.REST
	service  kit.REST // The metadata service.

	self      kit.Cache[volumes.Machine]
	metadata  kit.Cache[metadata] // Briefly, since a Droplet's tags can change.
	droplets  kit.Cache[droplet]  // Only this one, as the token sees it.
	addresses kit.Cache[netip.Addr]
}

var (
	_ volumes.Selector = (*provider)(nil)
	_ volumes.Pacer    = (*provider)(nil)
)

// New checks the settings and the environment. It does no network I/O.
func New(s volumes.Settings) (volumes.Provider, error) {
	setting, override := "--cloud-api-url", s.APIURL
	if override == "" {
		setting, override = "DIGITALOCEAN_API_URL", s.Env.Get("DIGITALOCEAN_API_URL")
	}
	apiURL, apiErr := kit.Override("https://api.digitalocean.com/v2", override, setting)
	metadataURL, metadataErr := kit.Override("http://169.254.169.254", s.MetadataURL, "--metadata-url")
	token := s.Env.Get(tokenVariable)
	switch err := cmp.Or(apiErr, metadataErr); {
	case err != nil:
		return nil, err
	case token == "" && s.NoKeys == nil:
		return nil, kit.NoKeys("the do provider needs an API token: set " + tokenVariable)
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return nil, errors.New(tokenVariable + " must be the token alone, with no spaces or line breaks in it")
	case s.PrivateNetwork != "":
		return nil, errors.New("the do provider has no use for --private-network, since a Droplet is in one VPC: drop it")
	}
	caller, local := kit.NewCaller(s), kit.NewCaller(s)
	caller.Secret, caller.Explain, local.RequestLimit = token, explain, 3*time.Second
	// A Droplet takes one action at a time, so main and events collide at boot.
	caller.Busy = func(status int, body []byte) bool {
		return status == http.StatusUnprocessableEntity && strings.Contains(string(body), "pending event")
	}
	return &provider{
		settings: s, service: kit.REST{Caller: local, Client: kit.MetadataClient(s), Base: metadataURL},
		api: kit.REST{
			Caller: caller, Client: kit.APIClient(s, token, nil), Base: apiURL,
			Authorize: func(r *http.Request, _ []byte) error {
				r.Header.Set("Authorization", "Bearer "+token)
				return nil
			},
			Refusal: func(body []byte) (code, message string) {
				var reply struct{ ID, Message string }
				_ = json.Unmarshal(body, &reply) // Then the body is shown as it is.
				return reply.ID, reply.Message
			},
		},
		metadata: kit.Cache[metadata]{Life: 5 * time.Second}, droplets: kit.Cache[droplet]{Life: 5 * time.Minute},
		// A Droplet's ID is never reused, and its addresses last as long as it does.
		addresses: kit.Cache[netip.Addr]{Life: time.Hour},
	}, nil
}

// Pace leaves most of a token's 5,000 requests an hour to its other users, even while every daemon waits.
func (*provider) Pace() volumes.Pace {
	return volumes.Pace{Shortest: 250 * time.Millisecond, Longest: 12 * time.Second}
}

// explain names the fix. A refusal does not say which scope is missing.
func explain(operation string, err error) error {
	var fix string
	switch kit.Refused(err).Status {
	case http.StatusUnauthorized:
		fix = "; the token in " + tokenVariable + " is wrong, revoked or expired"
	case http.StatusForbidden:
		fix = "; the token in " + tokenVariable + " needs the scope " + map[string]string{
			"list_volumes": "block_storage:read", "get_volume": "block_storage:read", "get_droplet": "droplet:read",
			"attach_volume": "block_storage_action:create", "get_action": "block_storage_action:read",
		}[operation]
	case http.StatusTooManyRequests:
		fix = "; a token may make 250 requests a minute and 5,000 an hour, so give etcd-manager one of its own"
	}
	return fmt.Errorf("DigitalOcean %s: %w%s", operation, err, fix)
}

func badReply(operation, why string) error {
	return explain(operation, fmt.Errorf("%w: %s", kit.ErrBadReply, why))
}
