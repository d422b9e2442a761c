package exoscale

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"

	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

func TestSettings(t *testing.T) {
	for _, c := range []struct{ name, value, want string }{
		{"EXOSCALE_API_KEY", "", "set both"},
		{"EXOSCALE_API_KEY", "EXO a", "copy the key again"},
		{"EXOSCALE_ZONE", "geneva", "is not a zone"},
		{"EXOSCALE_API_ENDPOINT", "api.test", "not a base URL"},
		{"EXOSCALE_API_ENDPOINT", "https://api.test/v3", "not a base URL"},
		{"EXOSCALE_API_ENDPOINT", "https://me:hunter2@api.test", "not a base URL"},
		{"EXOSCALE_API_ENDPOINT", "https://api-de-fra-1.exoscale.com/v2", "EXOSCALE_ZONE is ch-gva-2"},
	} {
		newZone(t, exoscalesim.Options{})
		t.Setenv(c.name, c.value)
		_, err := New(volumes.Settings{Env: os.Environ()})
		if need.Error(t, err, c.name, c.want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v shows the password", err)
		}
	}
}

func TestEndpointSpellings(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	i := z.instance()
	t.Setenv("EXOSCALE_ZONE", "")
	for _, suffix := range []string{"", "/", "/v2", "/v2/", "/v2 \r\n"} {
		t.Setenv("EXOSCALE_API_ENDPOINT", z.url+suffix)
		_, err := z.provider(i, volumes.Settings{}).List(t.Context(), nil) // With no volumes it uses both SDKs.
		need.NoError(t, err)
	}
}

// The dialler stands in for the network, so a failure of this test sends nothing anywhere.
func TestAnEndpointWithAHostNameIsKept(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	i := z.instance()
	base := &url.URL{Scheme: "http", Host: "api.test:8080"}
	t.Setenv("EXOSCALE_API_ENDPOINT", base.String())
	pinned := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != base.Host {
			t.Errorf("a request was meant for %s", address)
			return nil, errors.New("not the endpoint")
		}
		return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(z.url, "http://"))
	}}
	c, err := z.provider(i, volumes.Settings{Transport: pinned}).connect(t.Context())
	need.NoError(t, err)
	_, err = c.getInstance(t.Context(), i.ID)
	need.NoError(t, err)
	_, err = c.listVolumes(t.Context())
	need.NoError(t, err)
}

func TestARedirectIsNotFollowed(t *testing.T) {
	z := newZone(t, exoscalesim.Options{})
	i := z.instance()
	server := httptest.NewServer(http.RedirectHandler(z.url+"/v2/instance/"+i.ID, http.StatusFound))
	defer server.Close()
	t.Setenv("EXOSCALE_API_ENDPOINT", server.URL)
	_, err := z.provider(i, volumes.Settings{}).Address(t.Context(), volumes.Machine{ID: i.ID})
	if need.Error(t, err, "HTTP 302"); z.APICalls() != 0 {
		t.Errorf("the redirect's target saw %v", z.Calls())
	}
}

func FuzzParseEndpoint(f *testing.F) {
	for _, seed := range []string{"http://127.0.0.1:1/v2/", "https://[::1]", "x", "https://a:b@c/?d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if u, err := parseEndpoint(text, "--cloud-api-url"); err == nil && u != nil && (u.Host == "" || u.Path != "" || u.User != nil) {
			t.Errorf("%q gave %v", text, u)
		}
	})
}
