package kit

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"unicode"
)

// Override puts the scheme, host and path of override, if there is one, in place of the
// scheme and host of a cloud's own URL. Setting names where the override came from.
func Override(own, override, setting string) (string, error) {
	if override == "" {
		return strings.TrimRight(own, "/"), nil
	}
	if ParseBaseURL(override) == nil {
		return "", fmt.Errorf("%s must be an http or https URL with no password and no query", setting)
	}
	u, err := url.Parse(own)
	if err != nil {
		return "", fmt.Errorf("%w: %.200q is no URL", ErrBadReply, own)
	}
	return strings.TrimRight(override, "/") + strings.TrimRight(u.EscapedPath(), "/"), nil
}

// REST is an API, or a metadata service, that is called without an SDK.
type REST struct {
	Caller Caller
	// Client comes from APIClient or MetadataClient.
	Client *http.Client
	// Base begins every URL, and has no closing slash.
	Base string
	// Authorize, if set, adds the credentials to each try.
	Authorize func(r *http.Request, body []byte) error
	// Renew, if set, drops the credentials after a 401. The call is then made once more.
	Renew func()
	// Refusal, if set, reads the body of a reply that is no success.
	Refusal func(body []byte) (code, message string)
}

// Request is one call.
type Request struct {
	Operation string
	Method    string // GET by default.
	// Path follows Base, with outside text escaped by the caller.
	Path  string
	Query url.Values
	// Link replaces both with a URL that the cloud gave, as of a next page. The request
	// still goes to Base's host, so that credentials reach no other.
	Link   string
	Header http.Header
	// The body is JSON or Form, if either is set.
	JSON any
	Form url.Values
	// Once is for a request that must not take effect twice: see Change.
	Once bool
}

// Reply is a success.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// StatusError is a reply that is no success.
type StatusError struct {
	Status        int
	Code, Message string
}

func (e *StatusError) Error() string {
	said := strings.FieldsFunc(e.Code+" "+e.Message, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) })
	return strings.TrimSuffix(fmt.Sprintf("status %d: %.400s", e.Status, strings.Join(said, " ")), ": ")
}

// Refused is the refusal behind an error, or the zero value if there was none.
func Refused(err error) StatusError {
	if e, ok := errors.AsType[*StatusError](err); ok {
		return *e
	}
	return StatusError{}
}

// Do makes a call, and returns its reply unread.
func (a REST) Do(ctx context.Context, r Request) (Reply, error) {
	return Fetch(ctx, a, r, func(reply Reply) (Reply, error) { return reply, nil })
}

// Text makes a call, and returns its reply without the space around it.
func (a REST) Text(ctx context.Context, r Request) (string, error) {
	reply, err := a.Do(ctx, r)
	return strings.TrimSpace(string(reply.Body)), err
}

// JSON makes a call, and decodes its reply. A field that is absent is the caller's to notice.
func JSON[T any](ctx context.Context, a REST, r Request) (T, error) {
	return Fetch(ctx, a, r, decoder[T](json.Unmarshal))
}

// XML is JSON for an API that answers in XML.
func XML[T any](ctx context.Context, a REST, r Request) (T, error) {
	return Fetch(ctx, a, r, decoder[T](xml.Unmarshal))
}

func decoder[T any](unmarshal func([]byte, any) error) func(Reply) (T, error) {
	return func(reply Reply) (value T, err error) {
		if err := unmarshal(reply.Body, &value); err != nil {
			return value, fmt.Errorf("%w: %.200q", ErrBadReply, err.Error())
		}
		return value, nil
	}
}

// Fetch makes a call, and has read make sense of a success.
func Fetch[T any](ctx context.Context, a REST, r Request, read func(Reply) (T, error)) (T, error) {
	call := Call[T]
	if r.Once {
		call = Change[T]
	}
	request := func(ctx context.Context) (value T, err error) {
		reply, err := a.send(ctx, r)
		if err != nil {
			return value, err
		}
		return read(reply)
	}
	value, err := call(ctx, a.Caller, r.Operation, request)
	if a.Renew != nil && Refused(err).Status == http.StatusUnauthorized {
		a.Renew()
		return call(ctx, a.Caller, r.Operation, request)
	}
	return value, err
}

func (a REST) send(ctx context.Context, r Request) (Reply, error) {
	target, err := a.url(r)
	if err != nil {
		return Reply{}, err
	}
	var body []byte
	header := http.Header{"User-Agent": {"etcd-manager"}}
	if r.JSON != nil {
		header.Set("Content-Type", "application/json")
		if body, err = json.Marshal(r.JSON); err != nil {
			return Reply{}, err
		}
	} else if r.Form != nil {
		header.Set("Content-Type", "application/x-www-form-urlencoded")
		body = []byte(r.Form.Encode())
	}
	maps.Copy(header, r.Header)
	request, err := http.NewRequestWithContext(ctx, cmp.Or(r.Method, http.MethodGet), target, bytes.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	request.Header = header
	if a.Authorize != nil {
		if err := a.Authorize(request, body); err != nil {
			return Reply{}, err
		}
	}
	response, err := a.Client.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	reply := Reply{Status: response.StatusCode, Header: response.Header}
	if reply.Body, err = io.ReadAll(response.Body); err != nil || succeeded(reply.Status) {
		return reply, err
	}
	refusal := &StatusError{Status: reply.Status}
	if a.Refusal != nil {
		refusal.Code, refusal.Message = a.Refusal(reply.Body)
	}
	if refusal.Code+refusal.Message == "" {
		refusal.Message = string(reply.Body)
	}
	return Reply{}, refusal
}

func (a REST) url(r Request) (string, error) {
	if r.Link == "" {
		return strings.TrimSuffix(a.Base+r.Path+"?"+r.Query.Encode(), "?"), nil
	}
	link, err := url.Parse(r.Link)
	if err != nil || !strings.HasPrefix(link.Path, "/") {
		return "", fmt.Errorf("%w: it has a link that is no URL", ErrBadReply)
	}
	base, err := url.Parse(a.Base)
	if err != nil {
		return "", err
	}
	// The link may have all of Base's path, its end (without an override's part) or none.
	front, rest := base.EscapedPath(), link.RequestURI()
	for i := range len(front) {
		if front[i] == '/' && strings.HasPrefix(rest, front[i:]+"/") {
			front = front[:i]
			break
		}
	}
	return base.Scheme + "://" + base.Host + front + rest, nil
}

// Pages reads a listing to its end. Page gets "" first, and then what it last returned
// as next, until that is empty. With an error the listing is partial.
func Pages[T any](page func(token string) (items []T, next string, err error)) (all []T, err error) {
	const most = 10000
	seen := map[string]bool{}
	for token := ""; !seen[token] && len(seen) < most; {
		seen[token] = true
		var items []T
		items, token, err = page(token)
		if all = append(all, items...); err != nil || token == "" {
			return all, err
		}
	}
	return all, fmt.Errorf("%w: the pages of a listing do not end", ErrBadReply)
}
