// Package swift is the store in a container of OpenStack's Swift, reached through Keystone.
package swift

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/openstackauth"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

const (
	// copyLimit is how long Swift may be silent while it copies a segment or checks a manifest.
	copyLimit = 10 * time.Minute
	maxName   = 256
)

type container struct {
	name, prefix string
	session      *openstackauth.Session
	// client makes most requests, and patient those that may take up to copyLimit.
	client, patient *rest.Client

	// Tests shrink these.
	smallSize   int
	maxListed   int
	segmentSize int64
	rivalLimit  time.Duration
}

// Open returns the store at container/path. The host and the account come from Keystone's catalog.
func Open(_, location string, env model.Env) (store.Store, error) {
	name, path, _ := strings.Cut(location, "/")
	if store.CheckKey(name) != nil || len(name) > maxName || strings.ContainsAny(location, "?#@") || strings.Contains(name, ":") {
		return nil, errors.New("the backup store's URL is malformed: write swift://container/path, and put the endpoint and credentials in OS_AUTH_URL and the other OS_ variables")
	}
	prefix, err := store.ParsePrefix(path)
	if err != nil {
		return nil, err
	}
	credentials, err := openstackauth.ForStore(env)
	if err != nil && !openstackauth.IsAbsent(err) { // Each call says so, and etcd starts without its store.
		return nil, err
	}
	tls, err := credentials.TLS()
	if err != nil {
		return nil, err
	}
	keystone := rest.NewClient(rest.Timeout, tls)
	c := &container{
		name: name, prefix: prefix, client: rest.NewClient(rest.Timeout, tls), patient: rest.NewClient(copyLimit, tls),
		session:   openstackauth.NewSession(func(ctx context.Context) (*openstackauth.Login, error) { return logIn(ctx, keystone, env) }),
		smallSize: smallSize, segmentSize: segmentSize, rivalLimit: rivalLimit,
	}
	for _, client := range []*rest.Client{c.client, c.patient} {
		client.Authorize, client.Rejected = c.authorize, c.session.Forget
	}
	return c, nil
}

// logIn finds the credentials anew, so that a changed file needs no restart.
func logIn(ctx context.Context, keystone *rest.Client, env model.Env) (*openstackauth.Login, error) {
	credentials, err := openstackauth.ForStore(env)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(credentials.Request())
	if err != nil {
		return nil, err
	}
	reply, err := keystone.Do(ctx, rest.Request{
		Method: http.MethodPost, URL: credentials.AuthURL + openstackauth.LoginPath, Header: http.Header{"Content-Type": {"application/json"}}, Body: body,
	})
	var login *openstackauth.Login
	if err == nil {
		login, err = credentials.ParseLogin(reply.Header, reply.Body)
	}
	status := rest.Status(err)
	if status != 0 { // The body may quote the secret, in any encoding.
		err = fmt.Errorf("the server answered %d %s", status, http.StatusText(status))
	}
	if err != nil {
		return nil, fmt.Errorf("logging in at %s: %w; %s", credentials.AuthURL, err, credentials.Advice(status))
	}
	return login, nil
}

func (c *container) authorize(r *http.Request) (string, error) {
	login, err := c.session.Get(r.Context())
	if err != nil {
		return "", err
	}
	r.Header.Set(openstackauth.TokenHeader, login.Token)
	return login.Token, nil
}

func (c *container) String() string {
	return strings.TrimSuffix("swift://"+c.name+"/"+c.prefix, "/")
}

// path follows the account's URL. With no key it is the container's own.
func (c *container) path(key string) string {
	path := "/" + c.name
	if key != "" {
		path += "/" + c.prefix + key
	}
	// Ceph reads a plus sign as a space.
	return strings.ReplaceAll((&url.URL{Path: path}).EscapedPath(), "+", "%2B")
}

// at is the path of a version, or of the current one if there is no ID.
func (c *container) at(key, version string) string {
	if version == "" {
		return c.path(key)
	}
	return c.path(key) + "?version-id=" + url.QueryEscape(version)
}

// resolve puts the account's URL in front of the request's.
func (c *container) resolve(ctx context.Context, r rest.Request) (rest.Request, error) {
	login, err := c.session.Get(ctx)
	if err != nil {
		return r, err
	}
	account, err := login.SwiftEndpoint()
	r.URL = account + r.URL
	return r, err
}

func (c *container) do(ctx context.Context, client *rest.Client, r rest.Request) (rest.Reply, error) {
	r, err := c.resolve(ctx, r)
	if err != nil {
		return rest.Reply{}, err
	}
	return client.Do(ctx, r)
}

// newest has Swift ask every replica, since any one of them may be behind.
func newest() http.Header { return http.Header{"X-Newest": {"true"}} }

// head closes its connection, since Swift may follow the refusal of a HEAD with bytes that spoil the next answer.
func (c *container) head(ctx context.Context, path string) (http.Header, error) {
	header := newest()
	header.Set("Connection", "close")
	reply, err := c.do(ctx, c.client, rest.Request{Method: http.MethodHead, URL: path, Header: header})
	return reply.Header, err
}

// reach fails unless the container is there for us.
func (c *container) reach(ctx context.Context) error {
	_, err := c.do(ctx, c.client, rest.Request{Method: http.MethodGet, URL: c.path("") + "?limit=1"})
	return err
}

// absent turns the 404 of an object into store.ErrNotFound. A missing container gives a 404 too.
func (c *container) absent(ctx context.Context, err error) error {
	if rest.Status(err) != http.StatusNotFound {
		return err
	}
	if err := c.reach(ctx); err != nil {
		return err
	}
	return store.ErrNotFound
}

// failure is nil if err is.
func (c *container) failure(doing, key string, err error) error {
	if err == nil {
		return nil
	}
	_, unreachable := errors.AsType[*rest.Unreachable](err)
	switch status := rest.Status(err); {
	case unreachable:
		err = fmt.Errorf("%w: check that this machine reaches the catalog's object-store endpoint, or set OS_INTERFACE or OS_CACERT", err)
	case status == http.StatusNotFound:
		err = fmt.Errorf("the container %q does not exist in this project and region: create it, or correct the URL", c.name)
	case status == http.StatusUnauthorized:
		err = errors.New("a new token from Keystone was refused by Swift (401): check that the project may use Swift")
	case status == http.StatusForbidden:
		err = fmt.Errorf("%w (403): give the user a role that Swift accepts in this project, such as member or swiftoperator, or add it to the container's ACLs", store.ErrDenied)
	}
	return fmt.Errorf("%s %s/%s: %w", doing, c, key, err)
}
