package kit

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

// maxReply bounds one reply. Some APIs have no paging, so a listing is one reply.
const maxReply = 32 << 20

// APIClient reaches a cloud's API, through the proxy if there is one. TLS may be nil.
func APIClient(s volumes.Settings, secret string, tls *tls.Config) *http.Client {
	return newClient(s, secret, s.NoKeys, &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: tls,
		TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: 4,
	})
}

// NoKeys says which credentials to set.
func NoKeys(advice string) error { return Reword(volumes.ErrNoKeys, advice) }

// MetadataClient uses no proxy, which would answer for its own machine.
func MetadataClient(s volumes.Settings) *http.Client {
	return newClient(s, "", nil, &http.Transport{DisableKeepAlives: true})
}

func newClient(s volumes.Settings, secret string, noKeys error, network http.RoundTripper) *http.Client {
	return &http.Client{
		Transport: transport{cmp.Or(s.Transport, network), secret, noKeys},
		// A key travels in a header that Go would pass on to wherever a redirect led.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// ParseBaseURL returns nil unless text is an http or https URL with no password and no query.
func ParseBaseURL(text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil
	}
	return u
}

// outcome is how a request went on the wire. A call puts one in the context, under
// outcomeKey, for the transport to fill in.
type outcome struct {
	caller          *Caller
	unanswered      bool
	throttled, busy bool
	status          int
	retryAfter      time.Duration
}

type outcomeKey struct{}

func (o outcome) turnedAway() bool { return o.throttled || o.busy }

func succeeded(status int) bool {
	return status >= http.StatusOK && status < http.StatusMultipleChoices
}

// passing is false for a refusal, which the caller must think about first.
func (o outcome) passing() bool {
	return o.unanswered || o.turnedAway() || o.status >= http.StatusInternalServerError && o.status != http.StatusNotImplemented
}

func (o outcome) result(err error) model.CallResult {
	switch {
	case err == nil:
		return model.CallOK
	case o.throttled:
		return model.CallThrottled
	}
	return model.CallError
}

// transport reads each reply whole, so that one that is cut off counts as no answer.
type transport struct {
	next   http.RoundTripper
	secret string
	noKeys error
}

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.noKeys != nil {
		return nil, t.noKeys
	}
	seen, ok := req.Context().Value(outcomeKey{}).(*outcome)
	if !ok {
		seen = &outcome{caller: new(Caller)}
	}
	c := seen.caller
	var body []byte
	resp, err := t.next.RoundTrip(req)
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
		resp.Body.Close()
	}
	if err != nil {
		*seen = outcome{caller: c, unanswered: true}
		return nil, fmt.Errorf("no answer from %s: %w", req.URL.Host, err)
	}
	*seen = outcome{caller: c, status: resp.StatusCode}
	if len(body) > maxReply {
		return nil, fmt.Errorf("%w: it is larger than %d MiB", ErrBadReply, maxReply>>20)
	}
	if status := resp.StatusCode; !succeeded(status) {
		seen.throttled = status == http.StatusTooManyRequests || c.Throttled != nil && c.Throttled(status, body)
		seen.busy = c.Busy != nil && c.Busy(status, body)
		// A refusal may quote the key, and a message that is cut short would keep a part of it.
		body, seen.retryAfter = []byte(c.redact(Redact(string(body), t.secret))), retryAfter(resp.Header, body)
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}

// retryAfter is the pause that a refusal asks for, in its header or else in its JSON.
func retryAfter(header http.Header, body []byte) time.Duration {
	var reply struct {
		Seconds float64 `json:"retry_after"`
	}
	_ = json.Unmarshal(body, &reply) // Most refusals ask for none.
	if n, err := strconv.Atoi(header.Get("Retry-After")); err == nil {
		reply.Seconds = float64(n)
	}
	return time.Duration(min(max(reply.Seconds, 0), time.Hour.Seconds()) * float64(time.Second))
}
