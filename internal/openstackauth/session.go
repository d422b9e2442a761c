package openstackauth

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// TokenHeader carries the token in a request to any service.
const TokenHeader = "X-Auth-Token"

// Login is what Keystone grants.
type Login struct {
	Token, Project string
	Roles          []string
	// Credentials are those that were used.
	Credentials Credentials

	catalog []service
	renew   time.Time
}

type service struct {
	Type, Name string
	Endpoints  []struct {
		Interface, Region, URL string
		RegionID               string `json:"region_id"`
	}
}

// ParseLogin reads Keystone's answer to the Request.
func (c Credentials) ParseLogin(header http.Header, body []byte) (*Login, error) {
	var reply struct {
		Token struct {
			Issued  time.Time `json:"issued_at"`
			Expires time.Time `json:"expires_at"`
			Project entity
			Roles   []entity
			Catalog []service
		}
	}
	token := header.Get("X-Subject-Token")
	if json.Unmarshal(body, &reply) != nil || token == "" || reply.Token.Expires.IsZero() {
		return nil, errors.New("the answer is not one of Keystone's")
	}
	// Its life is taken as a span, since clocks may differ.
	life := reply.Token.Expires.Sub(cmp.Or(reply.Token.Issued, time.Now()))
	l := &Login{Token: token, Project: reply.Token.Project.ID, Credentials: c, catalog: reply.Token.Catalog, renew: time.Now().Add(life - life/10)}
	for _, role := range reply.Token.Roles {
		l.Roles = append(l.Roles, role.Name)
	}
	return l, nil
}

// SwiftEndpoint is the URL of the project's account in Swift.
func (l *Login) SwiftEndpoint() (string, error) {
	s := l.Credentials.settings
	return l.endpoint(s["swift_name"], cmp.Or(s["swift_type"], "object-store"))
}

// Endpoint is the URL of the first of these types of service that the region has.
func (l *Login) Endpoint(types ...string) (string, error) { return l.endpoint("", types...) }

func (l *Login) endpoint(name string, types ...string) (string, error) {
	region, face, source := l.Credentials.settings["region_name"], l.Credentials.settings["interface"], l.Credentials.Source
	var regions []string
	for _, kind := range types {
		var urls []string
		for _, s := range l.catalog {
			for _, e := range s.Endpoints {
				if s.Type != kind || name != "" && s.Name != name || e.Interface != face || !isBaseURL(e.URL) {
					continue
				}
				regions = append(regions, cmp.Or(e.RegionID, e.Region))
				if region == "" || region == e.RegionID || region == e.Region {
					urls = append(urls, strings.TrimRight(e.URL, "/"))
				}
			}
		}
		regions = slices.Compact(slices.Sorted(slices.Values(regions)))
		// A guess could lead to another region's empty store.
		if len(urls) > 0 && (region != "" || len(regions) == 1) {
			return urls[0], nil
		}
	}
	switch {
	case len(regions) == 0:
		return "", fmt.Errorf("OpenStack's catalog has no %.20q endpoint of the service %q: check the project and the interface in %s", face, types[0], source)
	case region == "":
		return "", fmt.Errorf("OpenStack has the service %q in the regions %.40q: name one in OS_REGION_NAME", types[0], regions)
	}
	return "", fmt.Errorf("OpenStack has no service %q in the region %.40q, only in %.40q: correct the region in %s", types[0], region, regions, source)
}

// Session keeps a login until most of its life has passed.
type Session struct {
	logIn func(context.Context) (*Login, error)
	turn  chan struct{} // Holds a token while a caller logs in.
	login atomic.Pointer[Login]
}

// NewSession does not log in yet.
func NewSession(logIn func(context.Context) (*Login, error)) *Session {
	return &Session{logIn: logIn, turn: make(chan struct{}, 1)}
}

// Get returns a login that is still good.
func (s *Session) Get(ctx context.Context) (*Login, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l := s.login.Load(); l != nil && time.Now().Before(l.renew) {
		return l, nil
	}
	l, err := s.logIn(ctx)
	if err != nil {
		// Only the text is kept, or Keystone's 404 would pass for that of a volume or an object.
		return nil, cmp.Or(ctx.Err(), errors.New(err.Error()))
	}
	s.login.Store(l)
	return l, nil
}

// Forget drops a login whose token was refused.
func (s *Session) Forget() { s.login.Store(nil) }
