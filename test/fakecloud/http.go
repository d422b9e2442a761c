package fakecloud

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"time"
)

// MetadataPrefix begins the path of every machine's metadata service.
const MetadataPrefix = "/metadata/"

// MetadataURL is one machine's --metadata-url, for an adapter served at baseURL.
func MetadataURL(baseURL, machineID string) string { return baseURL + MetadataPrefix + machineID }

// Kind is what an operation is for, in terms that hold on every cloud.
type Kind int

// The kinds that faults and tests tell apart.
const (
	Other Kind = iota
	Metadata
	ListVolumes
	AttachVolume
	// Unwanted is what no daemon has a use for, such as a detach.
	Unwanted
)

// Call is a request as an adapter has understood it.
type Call struct {
	Operation string // In the cloud's own words.
	Kind      Kind
	Zone      string
}

// Reply is a status, and either text or a JSON body. The body is written without an
// SDK's types, so that a mistake in them cannot cancel out.
type Reply struct {
	Status int
	Header http.Header
	Body   map[string]any
	Text   string
}

// OK is a reply with status 200.
func OK(body map[string]any) Reply { return Reply{Status: http.StatusOK, Body: body} }

// Protocol is how a cloud checks keys and reports failures.
type Protocol interface {
	// Authenticate gives the reply to an API request that lacks the account's key.
	Authenticate(r *http.Request, body []byte) (refusal Reply, ok bool)
	// Failure is the reply with a status that a fault has chosen.
	Failure(call Call, status int) Reply
}

// Handle counts a request, and has answer do the work unless a fault prevents it.
func (c *Cloud) Handle(w http.ResponseWriter, r *http.Request, p Protocol, call Call, answer func(body []byte) Reply) {
	body, err := io.ReadAll(io.LimitReader(r.Body, 1<<20))
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	fault := c.arrive(r, call)
	out, authentic := p.Authenticate(r, body)
	switch late := c.Faults().LateAttach; {
	case fault.Body != "":
		out = Reply{Status: cmp.Or(fault.Status, http.StatusOK), Text: fault.Body, Header: http.Header{"Content-Type": {cmp.Or(fault.ContentType, "application/json")}}}
	case call.Kind == Metadata && fault.Status != 0:
		out = Reply{Status: fault.Status}
	case call.Kind != Metadata && !authentic:
	case fault.Status != 0:
		out = p.Failure(call, fault.Status)
	case call.Kind == AttachVolume && late > 0:
		c.After(late, func() { answer(body) })
		out = Reply{Status: http.StatusGatewayTimeout}
	default:
		out = answer(body)
	}
	if fault.LoseReply || call.Kind == AttachVolume && out.Status < http.StatusMultipleChoices && c.losesReply() {
		panic(http.ErrAbortHandler)
	}
	out.write(w)
}

// arrive counts and delays a request. It cuts the connection if the client gives up.
func (c *Cloud) arrive(r *http.Request, call Call) Fault {
	c.mu.Lock()
	c.calls[call]++
	if call.Kind != Metadata {
		c.apiCalls++
	}
	fault, hang, delay := c.faultFor(call), c.faults.Hang, time.Duration(c.random.Int64N(int64(c.faults.Latency)+1))
	c.mu.Unlock()
	var arrived <-chan time.Time
	if !hang {
		arrived = time.After(delay)
	}
	select {
	case <-arrived:
		return fault
	case <-r.Context().Done():
	case <-c.closed:
	}
	panic(http.ErrAbortHandler)
}

func (r Reply) write(w http.ResponseWriter) {
	if r.Body != nil {
		w.Header().Set("Content-Type", "application/json")
	}
	maps.Copy(w.Header(), r.Header)
	w.WriteHeader(r.Status)
	// The client may have gone.
	if r.Body != nil {
		_ = json.NewEncoder(w).Encode(r.Body)
	} else {
		_, _ = io.WriteString(w, r.Text)
	}
}

// Page cuts a page, counted from 1, out of a listing. PageSize may shorten it.
func Page[T any](c *Cloud, all []T, number, size int) []T {
	size = min(size, cmp.Or(c.Faults().PageSize, size))
	from := min(len(all), (max(number, 1)-1)*size)
	return all[from:min(len(all), from+size)]
}

// Calls counts the API requests so far by operation, failed ones included.
func (c *Cloud) Calls() map[string]int {
	calls := map[string]int{}
	c.locked(func() {
		for call, n := range c.calls {
			if call.Kind != Metadata {
				calls[call.Operation] += n
			}
		}
	})
	return calls
}

// APICalls is the sum of Calls.
func (c *Cloud) APICalls() (total int) {
	c.locked(func() { total = c.apiCalls })
	return total
}

// CallsOf counts the requests of one kind so far.
func (c *Cloud) CallsOf(kind Kind) (total int) {
	c.locked(func() {
		for call, n := range c.calls {
			if call.Kind == kind {
				total += n
			}
		}
	})
	return total
}

// Transport lets an adapter answer requests with no network, whatever their host.
// That suits tests under testing/synctest.
type Transport struct{ http.Handler }

// RoundTrip fails where the adapter would cut the connection.
func (t Transport) RoundTrip(r *http.Request) (response *http.Response, err error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	if r.Body == nil {
		r.Body = http.NoBody
	}
	defer r.Body.Close()
	defer func() {
		if cause := recover(); cause != nil {
			if cut, _ := cause.(error); !errors.Is(cut, http.ErrAbortHandler) {
				panic(cause)
			}
			err = cmp.Or(r.Context().Err(), io.ErrUnexpectedEOF)
		}
	}()
	w := httptest.NewRecorder()
	t.ServeHTTP(w, r)
	return w.Result(), nil
}
