package hetzner

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

// checked holds both sides of each exchange against the API's description.
type checked struct {
	t      *testing.T
	next   http.RoundTripper
	router routers.Router
	seen   map[string]bool
}

func (c checked) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.HasPrefix(r.URL.Path, fakecloud.MetadataPrefix) {
		return c.next.RoundTrip(r)
	}
	route, params, err := c.router.FindRoute(r)
	need.NoError(c.t, err)
	options := &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true, SkipSettingDefaults: true}
	request := &openapi3filter.RequestValidationInput{Request: r, PathParams: params, Route: route, Options: options}
	need.NoError(c.t, openapi3filter.ValidateRequest(r.Context(), request))
	for name := range r.URL.Query() {
		if route.Operation.Parameters.GetByInAndName("query", name) == nil {
			c.t.Errorf("%s takes no parameter %s", route.Path, name)
		}
	}
	resp, err := c.next.RoundTrip(r)
	need.NoError(c.t, err)
	body, err := io.ReadAll(resp.Body)
	need.NoError(c.t, err)
	resp.Body, c.seen[route.Path] = io.NopCloser(bytes.NewReader(body)), true
	need.NoError(c.t, openapi3filter.ValidateResponse(r.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: request, Status: resp.StatusCode, Header: resp.Header, Body: io.NopCloser(bytes.NewReader(body)), Options: options,
	}))
	return resp, nil
}

func TestBothSidesKeepToTheDescription(t *testing.T) {
	doc, err := openapi3.NewLoader().LoadFromFile(need.Shared(t, "hetzner/openapi.json"))
	need.NoError(t, err)
	doc.Servers = openapi3.Servers{{URL: nowhere + "/v1"}}
	router, err := legacy.NewRouter(doc, openapi3.DisableExamplesValidation())
	need.NoError(t, err)
	for _, item := range doc.Paths.Map() { // The validator knows ranges only in capitals.
		for _, op := range item.Operations() {
			op.Responses.Set("4XX", op.Responses.Value("4xx"))
		}
	}
	inWorld(t, func(w world) {
		c := checked{w.t, fakecloud.Transport{Handler: w.Sim}, router, map[string]bool{}}
		w.p = w.provider(volumes.Settings{Transport: c})
		w.SetFaults(fakecloud.Faults{PageSize: 1, ThrottleEvery: 3})
		second := w.AddVolume(fakecloud.Volume{Name: "two", Tags: tags()})
		w.Attach(w.AddMachine(fakecloud.Machine{Private: address("10.0.0.2"), Public: address("2001:db8::1")}), second)
		need.NoError(w.t, w.p.Attach(w.t.Context(), w.read(w.volume)))
		need.Error(w.t, w.p.Attach(w.t.Context(), w.read(second)), "volume_already_attached")
		if all, err := volumes.Peers(w.t.Context(), w.p, tags()); err != nil || len(all) != 2 || len(c.seen) != 5 {
			t.Errorf("%+v, %v, by way of %v", all, err, c.seen)
		}
	})
}
