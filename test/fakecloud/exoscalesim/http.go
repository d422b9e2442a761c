package exoscalesim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"etcd-manager/test/fakecloud"
)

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

func failure(status int, format string, args ...any) fakecloud.Reply {
	return fakecloud.Reply{Status: status, Body: object{"message": fmt.Sprintf(format, args...)}}
}

// route is one operation, under its ID in the OpenAPI document.
type route struct {
	id, method string
	path       *regexp.Regexp
	kind       fakecloud.Kind
	answer     func(request) fakecloud.Reply
}

func (s *Sim) newRoutes() (routes []route) {
	add := func(id, pattern string, kind fakecloud.Kind, answer func(request) fakecloud.Reply) {
		method, path, _ := strings.Cut(pattern, " ")
		routes = append(routes, route{id, method, regexp.MustCompile("^/v2" + strings.ReplaceAll(path, "*", "([^/:]+)") + "$"), kind, answer})
	}
	add("list-block-storage-volumes", "GET /block-storage", fakecloud.ListVolumes, s.listVolumes)
	add("get-block-storage-volume", "GET /block-storage/*", fakecloud.Other, s.getVolume)
	add("attach-block-storage-volume-to-instance", "PUT /block-storage/*:attach", fakecloud.AttachVolume, s.attachVolume)
	add("get-operation", "GET /operation/*", fakecloud.Other, s.getOperation)
	add("list-instances", "GET /instance", fakecloud.Other, s.listInstances)
	add("get-instance", "GET /instance/*", fakecloud.Other, s.getInstance)
	add("list-private-networks", "GET /private-network", fakecloud.Other, s.listNetworks)
	add("get-private-network", "GET /private-network/*", fakecloud.Other, s.getNetwork)
	// Only the pool commands, and other tools, make the rest.
	add("create-block-storage-volume", "POST /block-storage", fakecloud.Unwanted, s.createVolume)
	add("detach-block-storage-volume", "PUT /block-storage/*:detach", fakecloud.Unwanted, s.detachVolume)
	add("get-instance-pool", "GET /instance-pool/*", fakecloud.Unwanted, s.getPool)
	add("scale-instance-pool", "PUT /instance-pool/*:scale", fakecloud.Unwanted, s.onPool(s.scale))
	add("evict-instance-pool-members", "PUT /instance-pool/*:evict", fakecloud.Unwanted, s.onPool(s.evict))
	add("list-sks-clusters", "GET /sks-cluster", fakecloud.Unwanted, s.listClusters)
	add("get-sks-nodepool", "GET /sks-cluster/*/nodepool/*", fakecloud.Unwanted, s.onNodepool(getNodepool))
	add("scale-sks-nodepool", "PUT /sks-cluster/*/nodepool/*:scale", fakecloud.Unwanted, s.onNodepool(s.scale))
	add("evict-sks-nodepool-members", "PUT /sks-cluster/*/nodepool/*:evict", fakecloud.Unwanted, s.onNodepool(s.evict))
	add("list-quotas", "GET /quota", fakecloud.Unwanted, s.listQuotas)
	return routes
}

func (s *Sim) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, fakecloud.MetadataPrefix) {
		s.Handle(w, r, s, fakecloud.Call{Kind: fakecloud.Metadata}, func([]byte) fakecloud.Reply { return s.metadata(r) })
		return
	}
	for _, route := range s.routes {
		if match := route.path.FindStringSubmatch(r.URL.Path); match != nil && route.method == r.Method {
			s.Handle(w, r, s, fakecloud.Call{Operation: route.id, Kind: route.kind, Zone: s.Zone()}, func(body []byte) fakecloud.Reply {
				return s.carryOut(route, request{ids: match[1:], query: r.URL.Query()}, body)
			})
			return
		}
	}
	s.t.Errorf("a client called %s %s, which etcd-manager has no business calling", r.Method, r.URL.Path)
	http.NotFound(w, r)
}

// Authenticate implements fakecloud.Protocol.
func (s *Sim) Authenticate(r *http.Request, body []byte) (fakecloud.Reply, bool) {
	return failure(http.StatusForbidden, "Invalid key or request signature"), signedBy(r, body, Key, Secret, time.Now().Add(s.options.ClockSkew))
}

// Failure implements fakecloud.Protocol.
func (s *Sim) Failure(call fakecloud.Call, status int) fakecloud.Reply {
	switch seconds := s.options.RetryAfter; {
	case status == http.StatusForbidden:
		return failure(status, "Forbidden by role policy for compute - no rule allows %s", call.Operation)
	case status == http.StatusTooManyRequests && seconds > 0:
		return fakecloud.Reply{Status: status, Header: http.Header{"Retry-After": {strconv.Itoa(seconds)}}, Body: object{"error": "Too many requests", "retry_after": seconds}}
	}
	return failure(status, "%s", http.StatusText(status))
}

func (s *Sim) carryOut(route route, req request, body []byte) (out fakecloud.Reply) {
	schema := s.schemas[route.id]
	if len(body) > 0 || schema.request != nil {
		if err := cmp.Or(conform(schema.request, body), json.Unmarshal(body, &req)); err != nil {
			return fakecloud.Reply{Status: http.StatusBadRequest, Body: object{"message": "Invalid request", "errors": []object{{"message": err.Error()}}}}
		}
	}
	s.locked(func() { out = route.answer(req) })
	if out.Status == http.StatusOK {
		data, err := json.Marshal(out.Body)
		if err := cmp.Or(err, conform(schema.reply, data)); err != nil {
			s.t.Errorf("the simulator's reply to %s breaks Exoscale's schema: %v\n%s", route.id, err, data)
		}
	}
	return out
}
