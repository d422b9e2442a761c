// Package hook calls the operator's URLs: the heartbeat, and the hook for notices. The URLs
// are secrets, so no error here quotes one, or anything that a server has said.
package hook

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"
)

const (
	maxURL = 4096
	// callLimit bounds one try.
	callLimit = 10 * time.Second
)

// URL is a hook's address. It prints as a placeholder, and encodes as nothing.
type URL struct{ address string }

// ParseURL refuses what cannot be called.
func ParseURL(s string) (URL, error) {
	refuse := func(why string) (URL, error) {
		return URL{}, fmt.Errorf("the URL %s: write it like https://host/path (it is a secret, and so not shown)", why)
	}
	u, err := url.Parse(s)
	switch {
	case len(s) > maxURL:
		return refuse(fmt.Sprintf("is longer than %d characters", maxURL))
	case strings.ContainsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) || strings.ContainsRune(`<>"`, r) }):
		return refuse("holds a space, a quote, an angle bracket or an invisible character")
	case err != nil:
		return refuse("is malformed")
	case u.Scheme != "http" && u.Scheme != "https":
		return refuse("starts with neither https:// nor http://")
	case u.Hostname() == "":
		return refuse("has no host")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return refuse("has a port that is not from 1 to 65535")
	}
	return URL{s}, nil
}

// IsSet is false for the zero URL.
func (u URL) IsSet() bool { return u.address != "" }

// Secret is the URL itself.
func (u URL) Secret() string { return u.address }

func (u URL) String() string {
	if u.IsSet() {
		return "(a secret URL)"
	}
	return ""
}

// refusal is an answer that another try would not change.
type refusal struct{ error }

// call makes one request: a POST of body, or a GET if that is nil. It keeps no connection.
func call(ctx context.Context, transport http.RoundTripper, u URL, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, u.address, bytes.NewReader(body))
	if err != nil {
		return refusal{errors.New("the URL is malformed")}
	}
	request.Close = true
	request.Header.Set("User-Agent", "etcd-manager")
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	client := http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return errors.New(causeOf(err))
	}
	defer response.Body.Close()
	code := response.StatusCode
	err = fmt.Errorf("it answered %d %s", code, http.StatusText(code))
	switch {
	case code/100 == 2:
		return nil
	case code/100 == 3:
		return refusal{fmt.Errorf("%w, and no redirect is followed", err)}
	case code/100 == 4 && code != http.StatusRequestTimeout && code != http.StatusTooManyRequests:
		return refusal{err}
	}
	return err
}

// causeOf uses only words of its own: Go's name the URL, its host, or what the server sent.
func causeOf(err error) string {
	who := "its server"
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "proxyconnect" {
		who = "the proxy"
	}
	_, unresolved := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case unresolved:
		return "the name of " + who + " cannot be resolved"
	case untrusted:
		return "the certificate of " + who + " is not trusted, has expired or is for another name"
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("%s did not answer within %s", who, callLimit)
	case errors.Is(err, syscall.ECONNREFUSED):
		return who + " refused the connection"
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		return "there is no route to " + who
	case errors.Is(err, http.ErrSchemeMismatch):
		return who + " speaks http, not https"
	}
	return "its server, or the proxy, gave no answer in HTTP"
}
