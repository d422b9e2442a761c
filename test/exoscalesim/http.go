package exoscalesim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// AnyOperation stands for every operation in Inject.
const AnyOperation = "*"

// Fault spoils the requests of one operation.
type Fault struct {
	// Times is how many requests it spoils. Zero means all, until ClearFaults.
	Times int
	// Status is answered in place of doing the work; 403 is a denial by IAM.
	Status int
	// Body, with ContentType (JSON by default), is answered unchecked in place
	// of doing the work, with Status or 200.
	Body, ContentType string
	// LoseReply does the work, and then drops the connection.
	LoseReply bool
}

// Inject queues a fault for an operation, named by its ID in the OpenAPI document.
func (s *Sim) Inject(operation string, f Fault) {
	s.locked(func() { s.faults[operation] = append(s.faults[operation], f) })
}

// ClearFaults undoes Inject.
func (s *Sim) ClearFaults() { s.locked(func() { clear(s.faults) }) }

// Calls counts the API requests so far by operation ID, refused ones included.
func (s *Sim) Calls() (calls map[string]int) {
	s.locked(func() { calls = maps.Clone(s.calls) })
	return calls
}

// TotalCalls is the sum of Calls.
func (s *Sim) TotalCalls() (n int) {
	s.locked(func() { n = s.requests })
	return n
}

func (s *Sim) takeFault(operation string) Fault {
	for _, key := range []string{operation, AnyOperation} {
		queue := s.faults[key]
		if len(queue) == 0 {
			continue
		}
		if queue[0].Times == 1 {
			s.faults[key] = queue[1:]
		} else if queue[0].Times > 1 {
			queue[0].Times--
		}
		return queue[0]
	}
	if n := s.options.ThrottleEvery; n > 0 && s.requests%n == 0 {
		return Fault{Status: http.StatusTooManyRequests}
	}
	return Fault{}
}

// object is a JSON object on its way out; the schema is its type.
type object = map[string]any

type request struct {
	ids   []string // The path's parameters.
	query url.Values
	// The union of the bodies that the operations take.
	Name      string
	Size      int
	Labels    map[string]string
	Instance  struct{ ID string }
	Instances []string
}

type reply struct {
	status int
	body   object
}

func success(body object) reply { return reply{http.StatusOK, body} }

func failure(status int, format string, args ...any) reply {
	return reply{status, object{"message": fmt.Sprintf(format, args...)}}
}

func (s *Sim) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, metadataPrefix) {
		s.serveMetadata(w, r)
		return
	}
	for _, route := range s.routes {
		if match := route.path.FindStringSubmatch(r.URL.Path); match != nil && route.method == r.Method {
			s.serveAPI(w, r, route, match[1:])
			return
		}
	}
	write(w, http.StatusNotFound, "", []byte(`{"message":"No such route"}`))
}

func (s *Sim) serveAPI(w http.ResponseWriter, r *http.Request, route route, ids []string) {
	body, err := io.ReadAll(io.LimitReader(r.Body, 1<<20))
	if err != nil {
		return
	}
	var fault Fault
	s.locked(func() {
		s.calls[route.id]++
		s.requests++
		fault = s.takeFault(route.id)
	})
	var out reply
	switch {
	case fault.Body != "":
		write(w, cmp.Or(fault.Status, http.StatusOK), fault.ContentType, []byte(fault.Body))
		return
	case !signedBy(r, body, Key, Secret, time.Now().Add(s.options.ClockSkew)):
		out = failure(http.StatusForbidden, "Invalid key or request signature")
	case fault.Status != 0:
		out = s.injected(w, fault.Status, route.id)
	default:
		out = s.carryOut(route, request{ids: ids, query: r.URL.Query()}, body)
	}
	data, err := json.Marshal(out.body)
	if err == nil && out.status == http.StatusOK {
		err = conform(route.reply, data)
	}
	if err != nil {
		s.t.Errorf("the simulator's reply to %s breaks Exoscale's schema: %v\n%s", route.id, err, data)
	}
	if fault.LoseReply {
		panic(http.ErrAbortHandler)
	}
	write(w, out.status, "", data)
}

func (s *Sim) injected(w http.ResponseWriter, status int, operation string) reply {
	switch {
	case status == http.StatusForbidden:
		return failure(status, "Forbidden by role policy for compute - no rule allows %s", operation)
	case status == http.StatusTooManyRequests && s.options.RetryAfter > 0:
		w.Header().Set("Retry-After", strconv.Itoa(s.options.RetryAfter))
		return reply{status, object{"error": "Too many requests", "retry_after": s.options.RetryAfter}}
	}
	return failure(status, "%s", http.StatusText(status))
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", cmp.Or(contentType, "application/json; charset=utf-8"))
	w.WriteHeader(status)
	_, _ = w.Write(body) // The client may have left.
}

func (s *Sim) carryOut(route route, req request, body []byte) reply {
	if route.request != nil {
		if err := cmp.Or(conform(route.request, body), json.Unmarshal(body, &req)); err != nil {
			return reply{http.StatusBadRequest, object{"message": "Invalid request", "errors": []object{{"message": err.Error()}}}}
		}
	}
	handler := map[string]func(request) reply{
		"list-block-storage-volumes":              s.listVolumes,
		"get-block-storage-volume":                s.getVolume,
		"create-block-storage-volume":             s.createVolume,
		"attach-block-storage-volume-to-instance": s.attachVolume,
		"detach-block-storage-volume":             s.detachVolume,
		"get-operation":                           s.getOperation,
		"list-instances":                          s.listInstances,
		"get-instance":                            s.getInstance,
		"list-private-networks":                   s.listNetworks,
		"get-private-network":                     s.getNetwork,
		"get-instance-pool":                       s.getPool,
		"scale-instance-pool":                     s.onPool(s.scale),
		"evict-instance-pool-members":             s.onPool(s.evict),
		"list-sks-clusters":                       s.listClusters,
		"get-sks-nodepool":                        s.onNodepool(func(p *Pool, _ request) reply { return success(nodepoolJSON(p)) }),
		"scale-sks-nodepool":                      s.onNodepool(s.scale),
		"evict-sks-nodepool-members":              s.onNodepool(s.evict),
		"list-quotas":                             s.listQuotas,
	}[route.id]
	if handler == nil {
		s.t.Errorf("a client called %s, which etcd-manager has no business calling", route.id)
		return failure(http.StatusNotImplemented, "Not simulated")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return handler(req)
}

type operation struct {
	id, subject, state, reason, message string
}

func (o *operation) json() object {
	out := object{"id": o.id, "state": o.state, "reference": object{"id": o.subject}}
	if o.reason != "" {
		out["reason"], out["message"] = o.reason, o.message
	}
	return out
}

// begin answers with a pending operation, and runs work as an event after the
// delay. An error from work fails the operation.
func (s *Sim) begin(subject string, delay time.Duration, work func() error) reply {
	op := &operation{id: s.newID(), subject: subject, state: "pending"}
	s.operations[op.id] = op
	s.later(delay, func() {
		err := work()
		s.locked(func() {
			op.state = "success"
			if err != nil {
				op.state, op.reason, op.message = "failure", "conflict", err.Error()
			}
		})
	})
	return success(op.json())
}

func (s *Sim) getOperation(r request) reply {
	if op := s.operations[r.ids[0]]; op != nil {
		return success(op.json())
	}
	return failure(http.StatusNotFound, "Operation not found")
}
