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

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	attemptLimit = 20 * time.Second // One request.
	callLimit    = 45 * time.Second // One request and its retries.
	maxAttempts  = 6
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
	observe model.CallObserver
}

func newClient(s settings, zone string, observe model.CallObserver) (*client, error) {
	base := s.endpoint
	if base == nil {
		base = &url.URL{Scheme: "https", Host: "api-" + zone + ".exoscale.com"}
	}
	return clientOn(newTransport(base, s.secret), s, zone, observe)
}

func clientOn(t *transport, s settings, zone string, observe model.CallObserver) (*client, error) {
	base := t.base
	c := &client{zone: zone, host: base.Host, observe: observe}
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

// call makes a request that is safe to repeat. Operation is the API's own ID
// for it, which is also its name in an IAM role.
func call[T any](ctx context.Context, c *client, operation string, request func(context.Context) (T, error)) (T, error) {
	return retry(ctx, c, operation, isPassing, request)
}

// change makes a request that must not take effect twice: it is repeated only
// when the service says that it turned the request away.
func change[T any](ctx context.Context, c *client, operation string, request func(context.Context) (T, error)) (T, error) {
	return retry(ctx, c, operation, isThrottled, request)
}

func retry[T any](ctx context.Context, c *client, operation string, again func(error) bool, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	backoff := wait.Backoff{Min: 100 * time.Millisecond, Max: 4 * time.Second}
	for n := 1; ; n++ {
		reply, err := attempt(ctx, request)
		c.report(operation, err)
		if err == nil {
			return reply, nil
		}
		if !again(err) || n == maxAttempts {
			return reply, explain(operation, err)
		}
		if ended := wait.For(ctx, max(backoff.Next(), retryAfter(err))); ended != nil {
			return reply, fmt.Errorf("%w (%w)", explain(operation, err), ended)
		}
	}
}

// attempt turns a panic into an error: egoscale v2 dereferences fields that the
// API does not promise.
func attempt[T any](ctx context.Context, request func(context.Context) (T, error)) (reply T, err error) {
	ctx, cancel := context.WithTimeout(ctx, attemptLimit)
	defer cancel()
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: the SDK could not read it (%v)", errBadReply, r)
		}
	}()
	return request(ctx)
}

func (c *client) report(operation string, err error) {
	switch {
	case c.observe == nil:
	case err == nil:
		c.observe(operation, model.CallOK)
	case isThrottled(err):
		c.observe(operation, model.CallThrottled)
	default:
		c.observe(operation, model.CallError)
	}
}

// await polls an operation to its end. The SDKs' own waits pause 3 s between
// polls, and v3's takes an operation that has already failed for a success.
func (c *client) await(ctx context.Context, what string, op *v3.Operation) error {
	began, id := time.Now(), op.ID
	for op.State == v3.OperationStatePending || op.State == "" {
		if !uuidPattern.MatchString(string(id)) {
			return fmt.Errorf("%s: %w: it names no operation", what, errBadReply)
		}
		pause := min(max(time.Since(began)/4, 100*time.Millisecond), 3*time.Second)
		if err := wait.For(ctx, pause); err != nil {
			return fmt.Errorf("%s: operation %s is still pending: %w", what, id, err)
		}
		var err error
		op, err = call(ctx, c, "get-operation", func(ctx context.Context) (*v3.Operation, error) { return c.storage.GetOperation(ctx, id) })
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
	instance, err := call(ctx, c, "get-instance", func(ctx context.Context) (*v2.Instance, error) {
		return c.compute.GetInstance(ctx, c.zone, id)
	})
	if isNotFound(err) {
		return nil, fmt.Errorf("%s knows no instance %s: unless it was deleted, check that EXOSCALE_ZONE and EXOSCALE_API_ENDPOINT name its zone, and that the API key is of its organization: %w", c.host, id, err)
	}
	return instance, err
}
