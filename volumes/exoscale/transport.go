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
	"strconv"
	"strings"
	"time"
)

// maxReply bounds one reply. The API has no paging, so a listing is one reply.
const maxReply = 32 << 20

var errBadReply = errors.New("unexpected reply")

// transport sends every request to one host, whatever the SDK made of the URL:
// egoscale v2 swaps any host but an IP literal for the real service's. It also
// turns all but a JSON success into an error, since v2 drops the status, and so
// follows no redirect.
type transport struct {
	base   *url.URL
	secret string
	next   http.RoundTripper
}

func newTransport(base *url.URL, secret string) *transport {
	return &transport{base: base, secret: secret, next: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     30 * time.Second,
		MaxIdleConnsPerHost: 4,
	}}
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Scheme, req.URL.Host, req.Host = t.base.Scheme, t.base.Host, t.base.Host
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, &networkError{t.base.Host, err}
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
	resp.Body.Close()
	switch {
	case err != nil:
		return nil, &networkError{t.base.Host, err}
	case len(body) > maxReply:
		return nil, fmt.Errorf("%w: it is larger than %d MiB", errBadReply, maxReply>>20)
	case resp.StatusCode != http.StatusOK:
		return nil, t.refusal(resp, body)
	case !json.Valid(body):
		return nil, fmt.Errorf("%w: %s did not answer in JSON", errBadReply, t.base.Host)
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

func (t *transport) refusal(resp *http.Response, body []byte) *apiError {
	var reply struct {
		Message, Error, Detail string
		RetryAfter             float64 `json:"retry_after"`
	}
	_ = json.Unmarshal(body, &reply) // A proxy's page has no message, and the status says enough.
	seconds := reply.RetryAfter
	if n, err := strconv.Atoi(resp.Header.Get("Retry-After")); err == nil {
		seconds = float64(n)
	}
	return &apiError{
		status:     resp.StatusCode,
		message:    strings.ReplaceAll(cmp.Or(reply.Message, reply.Error, reply.Detail, http.StatusText(resp.StatusCode)), t.secret, "(secret)"),
		retryAfter: time.Duration(min(max(seconds, 0), callLimit.Seconds()) * float64(time.Second)),
	}
}

// networkError is a request that got no answer.
type networkError struct {
	host string
	err  error
}

func (e *networkError) Error() string { return fmt.Sprintf("no answer from %s: %v", e.host, e.err) }
func (e *networkError) Unwrap() error { return e.err }

// apiError is any answer but 200.
type apiError struct {
	status     int
	message    string
	retryAfter time.Duration
}

func (e *apiError) Error() string { return fmt.Sprintf("HTTP %d %.200q", e.status, e.message) }

func hasStatus(err error, status int) bool {
	e, ok := errors.AsType[*apiError](err)
	return ok && e.status == status
}

func isNotFound(err error) bool  { return hasStatus(err, http.StatusNotFound) }
func isThrottled(err error) bool { return hasStatus(err, http.StatusTooManyRequests) }

func isPassing(err error) bool {
	if e, ok := errors.AsType[*apiError](err); ok {
		return isThrottled(err) || e.status >= 500 && e.status != http.StatusNotImplemented
	}
	_, ok := errors.AsType[*networkError](err)
	return ok
}

func retryAfter(err error) time.Duration {
	if e, ok := errors.AsType[*apiError](err); ok {
		return e.retryAfter
	}
	return 0
}

// explain names the fix, and drops the SDKs' wrapping, whose URL may not be the
// one that was called.
func explain(operation string, err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	e, ok := errors.AsType[*apiError](err)
	switch {
	case !ok || e.status != http.StatusUnauthorized && e.status != http.StatusForbidden:
		return fmt.Errorf("exoscale %s: %w", operation, err)
	case e.status == http.StatusUnauthorized || strings.Contains(e.message, "Invalid key"):
		return fmt.Errorf("exoscale %s: %w: check EXOSCALE_API_KEY, EXOSCALE_API_SECRET and this machine's clock", operation, e)
	}
	return fmt.Errorf("exoscale %s: %w: allow the operation %s in the API key's IAM role", operation, e, operation)
}
