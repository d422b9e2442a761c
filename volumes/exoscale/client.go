package exoscale

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"time"

	v2 "github.com/exoscale/egoscale/v2"
	v3 "github.com/exoscale/egoscale/v3"
	"github.com/exoscale/egoscale/v3/credentials"

	"cmp"

	"etcd-manager/internal/wait"
	"etcd-manager/volumes/internal/kit"
)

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
		return c.compute.GetInstance(ctx, c.zone, id)
	})
	if isNotFound(err) {
		return nil, fmt.Errorf("%s knows no instance %s: unless it was deleted, check that EXOSCALE_ZONE and EXOSCALE_API_ENDPOINT name its zone, and that the API key is of its organization: %w", c.host, id, err)
	}
	return instance, err
}

func (c *client) getNetwork(ctx context.Context, id string) (*v2.PrivateNetwork, error) {
	return kit.Call(ctx, c.caller, "get-private-network", func(ctx context.Context) (*v2.PrivateNetwork, error) {
		return c.compute.GetPrivateNetwork(ctx, c.zone, id)
	})
}
