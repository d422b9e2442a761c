package digitalocean

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

// TestTheWireKeepsToTheAPIDescription checks the provider's requests and the simulator's replies.
func TestTheWireKeepsToTheAPIDescription(t *testing.T) {
	doc, err := openapi3.NewLoader().LoadFromFile(need.Shared(t, "digitalocean/openapi.json"))
	need.NoError(t, err)
	inWorld(t, func(t *testing.T, w *world) {
		checked, mux := map[string]bool{}, http.NewServeMux()
		mux.Handle(fakecloud.MetadataPrefix, w.Sim)
		for path, item := range doc.Paths.Map() {
			for method, operation := range item.Operations() {
				mux.HandleFunc(method+" "+path, func(out http.ResponseWriter, r *http.Request) {
					checked[operation.OperationID] = true
					validate(t, &routers.Route{Spec: doc, Path: path, PathItem: item, Method: method, Operation: operation}, w.Sim, out, r)
				})
			}
		}
		w.handler = mux
		w.SetFaults(fakecloud.Faults{PageSize: 1, ThrottleEvery: 3})
		first, second := w.AddVolume(w.layout("main", 1).Volume), w.AddVolume(w.layout("main", 2).Volume)
		w.Attach(w.AddMachine(fakecloud.Machine{Private: netip.MustParseAddr("10.0.0.2"), IPv6: netip.MustParseAddr("2001:db8::2")}), second)
		p := w.provider(w.droplet(1), volumes.Settings{})
		need.NoError(t, p.Attach(t.Context(), volumes.Volume{ID: first}))
		need.Error(t, p.Attach(t.Context(), volumes.Volume{ID: second}), "already attached")
		_, err := volumes.Peers(t.Context(), p, []string{"k8s-index"})
		need.NoError(t, err)
		_, err = p.Read(t.Context(), first)
		need.NoError(t, err)
		_, err = p.Read(t.Context(), w.NewID())
		need.Error(t, err, "deleted")
		if len(checked) != len(w.Calls()) || len(checked) != 5 {
			t.Errorf("checked were %v, of %v", checked, w.Calls())
		}
	})
}

func validate(t *testing.T, route *routers.Route, server http.Handler, out http.ResponseWriter, r *http.Request) {
	request := &openapi3filter.RequestValidationInput{
		Request: r, Route: route, PathParams: map[string]string{},
		Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, SkipSettingDefaults: true},
	}
	for _, name := range []string{"volume_id", "action_id", "droplet_id"} {
		request.PathParams[name] = r.PathValue(name)
	}
	if err := openapi3filter.ValidateRequest(t.Context(), request); err != nil {
		t.Errorf("the request %s: %v", r.URL, err)
	}
	reply := httptest.NewRecorder()
	server.ServeHTTP(reply, r)
	if err := openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: request, Status: reply.Code, Header: reply.Header(), Body: io.NopCloser(bytes.NewReader(reply.Body.Bytes())),
		Options: &openapi3filter.Options{IncludeResponseStatus: true},
	}); err != nil {
		t.Errorf("the reply to %s: %v", r.URL, err)
	}
	maps.Copy(out.Header(), reply.Header())
	out.WriteHeader(reply.Code)
	_, _ = out.Write(reply.Body.Bytes()) // It is a recorder too.
}
