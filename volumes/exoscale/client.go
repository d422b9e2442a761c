package exoscale

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	v2 "github.com/exoscale/egoscale/v2"
	v3 "github.com/exoscale/egoscale/v3"
	"github.com/exoscale/egoscale/v3/credentials"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/volumes/internal/kit"
)

// settings is what the environment says.
type settings struct {
	key, secret string
	zone        string   // Empty if not given.
	endpoint    *url.URL // Nil for the real service.
}

func readSettings(env model.Env, apiURL string) (settings, error) {
	s := settings{key: env.Get("EXOSCALE_API_KEY"), secret: env.Get("EXOSCALE_API_SECRET"), zone: strings.ToLower(env.Get("EXOSCALE_ZONE"))}
	if strings.ContainsFunc(s.key, func(r rune) bool { return r <= ' ' || r > '~' || r == ',' }) {
		return s, errors.New("EXOSCALE_API_KEY holds a blank, a comma or a special character: copy the key again")
	}
	if s.zone != "" && !zonePattern.MatchString(s.zone) {
		return s, fmt.Errorf("EXOSCALE_ZONE %.40q is not a zone: write a name like ch-gva-2", s.zone)
	}
	setting := "--cloud-api-url"
	if apiURL == "" {
		setting, apiURL = "EXOSCALE_API_ENDPOINT", env.Get("EXOSCALE_API_ENDPOINT")
	}
	var err error
	if s.endpoint, err = parseEndpoint(apiURL, setting); err != nil || s.endpoint == nil {
		return s, err
	}
	if m := hostPattern.FindStringSubmatch(s.endpoint.Hostname()); m != nil && s.zone != "" && m[1] != s.zone {
		return s, fmt.Errorf("%s is that of zone %s, but EXOSCALE_ZONE is %s: correct one, or unset the endpoint", setting, m[1], s.zone)
	}
	return s, nil
}

// parseEndpoint keeps scheme and host. It takes no other path than /v2, since
// the path is signed and egoscale v2 drops it. The text may hold a password, so
// the error does not repeat it.
func parseEndpoint(text, setting string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	u := kit.ParseBaseURL(text)
	if u == nil || strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/v2") != "" {
		return nil, errors.New(setting + " is not a base URL: write it like https://api-ch-gva-2.exoscale.com, with or without /v2")
	}
	return &url.URL{Scheme: u.Scheme, Host: u.Host}, nil
}

var (
	zonePattern = regexp.MustCompile(`^[a-z]{2}-[a-z]{2,8}-[0-9]{1,2}$`)
	hostPattern = regexp.MustCompile(`^api-(.+)\.exoscale\.com$`)
	uuidPattern = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)

// client is both SDKs, aimed at one zone.
type client struct {
	zone    string
	host    string
	compute *v2.Client
	storage *v3.Client
	caller  kit.Caller
}

func (p *provider) newClient(zone string) (*client, error) {
	if p.options.NoKeys != nil {
		return nil, p.options.NoKeys
	}
	s := p.settings
	base := cmp.Or(s.endpoint, &url.URL{Scheme: "https", Host: "api-" + zone + ".exoscale.com"})
	t := transport{base, kit.APIClient(p.options, s.secret, nil).Transport}
	c := &client{zone: zone, host: base.Host, caller: kit.Caller{
		Tries: 6, CallLimit: 45 * time.Second, RequestLimit: 20 * time.Second, Backoff: wait.Backoff{Min: 100 * time.Millisecond, Max: 4 * time.Second},
		Secret: s.secret, Observe: p.options.Observe, Explain: explain,
	}}
	// v2 rewraps the transport of the http.Client it is given, so each SDK has its own.
	var err error
	c.compute, err = v2.NewClient(s.key, s.secret, v2.ClientOptWithAPIEndpoint(base.String()), v2.ClientOptWithHTTPClient(&http.Client{Transport: t}))
	if err != nil {
		return nil, fmt.Errorf("making the Exoscale compute client: %w", err)
	}
	c.storage, err = v3.NewClient(credentials.NewStaticCredentials(s.key, s.secret),
		v3.ClientOptWithEndpoint(v3.Endpoint(base.String()+"/v2")), v3.ClientOptWithHTTPClient(&http.Client{Transport: t}))
	if err != nil {
		return nil, fmt.Errorf("making the Exoscale storage client: %w", err)
	}
	return c, nil
}

// await polls an operation to its end. The SDKs' own waits pause 3 s between
// polls, and v3's takes an operation that has already failed for a success.
func (c *client) await(ctx context.Context, what string, op *v3.Operation) error {
	began, id := time.Now(), op.ID
	for op.State == v3.OperationStatePending || op.State == "" {
		if !uuidPattern.MatchString(string(id)) {
			return fmt.Errorf("%s: %w: it names no operation", what, kit.ErrBadReply)
		}
		pause := min(max(time.Since(began)/4, 100*time.Millisecond), 3*time.Second)
		if err := wait.For(ctx, pause); err != nil {
			return fmt.Errorf("%s: operation %s is still pending: %w", what, id, err)
		}
		var err error
		op, err = kit.Call(ctx, c.caller, "get-operation", func(ctx context.Context) (*v3.Operation, error) { return c.storage.GetOperation(ctx, id) })
		if err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
	}
	if op.State != v3.OperationStateSuccess {
		return fmt.Errorf("%s: the operation ended in state %.20q, reason %.20q: %.200q", what, op.State, op.Reason, op.Message)
	}
	return nil
}

// value reads one of the SDK's optional fields.
func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

func (c *client) getInstance(ctx context.Context, id string) (*v2.Instance, error) {
	if !uuidPattern.MatchString(id) {
		return nil, fmt.Errorf("%.40q is not the ID of an Exoscale instance", id)
	}
	instance, err := kit.Call(ctx, c.caller, "get-instance", func(ctx context.Context) (*v2.Instance, error) {
		r, err := c.compute.GetInstanceWithResponse(ctx, id)
		if err != nil {
			return nil, err
		}
		return readInstance(id, value(r.JSON200))
	})
	if isNotFound(err) {
		return nil, fmt.Errorf("%s knows no instance %s: unless it was deleted, check that EXOSCALE_ZONE and EXOSCALE_API_ENDPOINT name its zone, and that the API key is of its organization: %w", c.host, id, err)
	}
	return instance, err
}

func (c *client) getNetwork(ctx context.Context, id string) (*v2.PrivateNetwork, error) {
	return kit.Call(ctx, c.caller, "get-private-network", func(ctx context.Context) (*v2.PrivateNetwork, error) {
		r, err := c.compute.GetPrivateNetworkWithResponse(ctx, id)
		if err != nil {
			return nil, err
		}
		return readNetwork(id, value(r.JSON200))
	})
}

// transport sends every request to one host, whatever the SDK made of the URL:
// egoscale v2 swaps any host but an IP literal for the real service's. It also
// turns all but a JSON success into an error, since v2 drops the status, and so
// follows no redirect.
type transport struct {
	base *url.URL
	next http.RoundTripper
}

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Scheme, req.URL.Host, req.Host = t.base.Scheme, t.base.Host, t.base.Host
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return nil, err
	case resp.StatusCode != http.StatusOK:
		var reply struct{ Message, Error, Detail string }
		_ = json.Unmarshal(body, &reply) // A proxy's page has no message, and the status says enough.
		return nil, &apiError{resp.StatusCode, cmp.Or(reply.Message, reply.Error, reply.Detail, http.StatusText(resp.StatusCode))}
	case !json.Valid(body):
		return nil, fmt.Errorf("%w: %s did not answer in JSON", kit.ErrBadReply, t.base.Host)
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

// apiError is any answer but 200.
type apiError struct {
	status  int
	message string
}

func (e *apiError) Error() string { return fmt.Sprintf("HTTP %d %.200q", e.status, e.message) }

func hasStatus(err error, status int) bool {
	e, ok := errors.AsType[*apiError](err)
	return ok && e.status == status
}

func isNotFound(err error) bool { return hasStatus(err, http.StatusNotFound) }

// explain names the fix. The operation is the API's own ID for it, which is also
// its name in an IAM role.
func explain(operation string, err error) error {
	e, ok := errors.AsType[*apiError](err)
	switch {
	case !ok || e.status != http.StatusUnauthorized && e.status != http.StatusForbidden:
		return fmt.Errorf("exoscale %s: %w", operation, err)
	case e.status == http.StatusUnauthorized || strings.Contains(e.message, "Invalid key"):
		return fmt.Errorf("exoscale %s: %w: check EXOSCALE_API_KEY, EXOSCALE_API_SECRET and this machine's clock", operation, e)
	}
	return fmt.Errorf("exoscale %s: %w: allow the operation %s in the API key's IAM role", operation, e, operation)
}
