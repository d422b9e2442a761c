package exoscale

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"etcd-manager/volumes/internal/kit"
)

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
