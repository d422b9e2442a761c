package scalewaysim

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
)

func ask(t *testing.T, s *Sim, method, path, body string) (int, []byte) {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, "http://127.0.0.1"+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	r.Header.Set("X-Auth-Token", SecretKey)
	response, err := fakecloud.Transport{Handler: s}.RoundTrip(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, data
}

// sameShape wants the same keys and types, and the same values where they name a
// state or a kind. Null stands for any type.
func sameShape(t *testing.T, path string, got, want any) {
	t.Helper()
	if got == nil || want == nil {
		return
	}
	if reflect.TypeOf(got) != reflect.TypeOf(want) {
		t.Errorf("%s is a %T, recorded as a %T", path, got, want)
		return
	}
	switch want := want.(type) {
	case object:
		got := got.(object)
		for key := range got {
			if _, ok := want[key]; !ok {
				t.Errorf("%s.%s was not recorded", path, key)
			}
		}
		for key, value := range want {
			if _, ok := got[key]; !ok {
				t.Errorf("%s.%s is missing", path, key)
			}
			if (key == "status" || strings.HasSuffix(key, "type") || key == "is_ipv6") && got[key] != value {
				t.Errorf("%s.%s is %v, recorded as %v", path, key, got[key], value)
			}
			sameShape(t, path+"."+key, got[key], value)
		}
	case []any:
		got := got.([]any)
		if (strings.HasSuffix(path, ".references") || strings.HasSuffix(path, ".ips")) && len(got) != len(want) {
			t.Errorf("%s has %d items, recorded with %d", path, len(got), len(want))
		}
		for i := range min(len(got), len(want)) {
			sameShape(t, fmt.Sprintf("%s[%d]", path, i), got[i], want[i])
		}
	}
}

func TestRepliesHaveTheRecordedShapes(t *testing.T) {
	s := New(1)
	defer s.Close()
	server := s.AddMachine(fakecloud.Machine{Name: "a", Private: netip.MustParseAddr("10.1.220.3"), Public: netip.MustParseAddr("2001:db8::1")})
	volume := s.AddVolume(fakecloud.Volume{Name: "v", Tags: []string{"a"}})
	check := func(file string, status int, method, path, body string) {
		t.Helper()
		code, data := ask(t, s, method, path, body)
		recorded, err := os.ReadFile(need.Shared(t, "scaleway/"+file+".json"))
		var got, want any
		if err != nil || code != status || json.Unmarshal(data, &got) != nil || json.Unmarshal(recorded, &want) != nil {
			t.Fatalf("%s: status %d, body %s, %v", file, code, data, err)
		}
		sameShape(t, file, got, want)
	}
	const volumes, servers, ips = "/block/v1/zones/fr-par-1/volumes", "/instance/v1/zones/fr-par-1/servers/", "/ipam/v1/regions/fr-par/ips"
	attach := `{"volume_id":"` + volume + `","volume_type":"sbs_volume"}`

	check("server-running-two-nics", 200, "GET", servers+server, "")
	check("error-404-server", 404, "GET", servers+volume, "")
	check("ipam-private-v6-v4", 200, "GET", ips+"?resource_type=instance_private_nic", "")
	check("ipam-public-v6", 200, "GET", ips+"?zonal=fr-par-1&resource_type=unknown_type", "")
	check("ipam-empty", 200, "GET", ips+"?resource_id="+volume, "")
	check("block-volumes-by-tag", 200, "GET", volumes+"?tags=a", "")
	check("block-volumes-empty", 200, "GET", volumes+"?tags=b", "")
	check("block-volume-available", 200, "GET", volumes+"/"+volume, "")
	check("error-404-block-volume", 404, "GET", volumes+"/"+server, "")
	s.SetFaults(fakecloud.Faults{AttachDelay: time.Hour})
	if code, data := ask(t, s, "POST", servers+server+"/attach-volume", attach); code != 200 {
		t.Fatalf("attach: %d %s", code, data)
	}
	check("block-volume-attaching", 200, "GET", volumes+"/"+volume, "")
	s.Attach(server, volume)
	check("block-volume-attached", 200, "GET", volumes+"/"+volume, "")
	for status, file := range map[int]string{400: "error-400-not-attached", 409: "error-409-transient-state", 412: "error-412-precondition-failed"} {
		s.refusals = []int{status}
		check(file, status, "POST", servers+server+"/attach-volume", attach)
	}
	for status, file := range map[int]string{401: "error-401-denied-authentication", 403: "error-403-permissions-denied"} {
		s.SetFaults(fakecloud.Faults{Outage: status})
		check(file, status, "GET", volumes, "")
	}
	s.SetFaults(fakecloud.Faults{Throttle: 1})
	if code, data := ask(t, s, "GET", volumes, ""); code != 429 || len(data) != 0 {
		t.Errorf("a throttled call got %d %q, want 429 and no body", code, data)
	}
}

func TestTagFilterIsAnOrAndPagesAreCapped(t *testing.T) {
	s := New(1)
	defer s.Close()
	for _, tag := range []string{"a", "a", "b", "c"} {
		s.AddVolume(fakecloud.Volume{Tags: []string{tag}})
	}
	s.SetFaults(fakecloud.Faults{PageSize: 2})
	for number, want := range map[int]int{1: 2, 2: 1, 3: 0} {
		_, data := ask(t, s, "GET", fmt.Sprint("/block/v1/zones/fr-par-1/volumes?tags=a&tags=b&page_size=100&page=", number), "")
		var got struct {
			Volumes []object
			Total   int `json:"total_count"`
		}
		if err := json.Unmarshal(data, &got); err != nil || len(got.Volumes) != want || got.Total != 3 {
			t.Errorf("page %d is %s (%v), want %d of 3", number, data, err, want)
		}
	}
}
