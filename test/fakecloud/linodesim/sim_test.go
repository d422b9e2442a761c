package linodesim

import (
	"net/http"
	"net/netip"
	"reflect"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/sample"
	"etcd-manager/test/need"
)

func TestRepliesFitTheDocumentAndTheRecordings(t *testing.T) {
	doc, err := openapi3.NewLoader().LoadFromFile(need.Shared(t, "linode/openapi.json"))
	need.NoError(t, err)
	s := New(1)
	defer s.Close()
	machine := s.AddMachine(fakecloud.Machine{Name: "node-1", Private: netip.MustParseAddr("10.0.0.1"), Public: netip.MustParseAddr("192.0.2.1"), IPv6: netip.MustParseAddr("fd00::1")})
	volume := "/volumes/" + s.AddVolume(s.Kops(fakecloud.NewSeat("demo.k8s.local", "events", 1, "cp-1")).Volume)
	header := http.Header{"Authorization": {"Bearer " + Token}}
	check := func(file, method, route, path, body string) {
		t.Helper()
		recorded := sample.Read[struct {
			Status int
			Body   any
		}](t, "linode/"+file+".json")
		reply, _ := sample.Ask(t, s, header, recorded.Status, method, "/v4"+path, body)
		sample.Within(t, file, reply, recorded.Body)
		responses := doc.Paths.Value("/{apiVersion}" + route).GetOperation(method).Responses
		response := responses.Status(recorded.Status)
		if recorded.Status != http.StatusOK {
			if response = responses.Default(); !reflect.DeepEqual(reply, recorded.Body) {
				t.Errorf("%s is %v, recorded as %v", file, reply, recorded.Body)
			}
		}
		if err := response.Value.Content.Get("application/json").Schema.Value.VisitJSON(reply); err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
	const volumeRoute, instanceRoute = "/volumes/{volumeId}", "/linode/instances/{linodeId}"
	attach := `{"linode_id": ` + machine + `}`
	check("instance-running", "GET", instanceRoute, "/linode/instances/"+machine, "")
	check("instance-ips-vpc", "GET", instanceRoute+"/ips", "/linode/instances/"+machine+"/ips", "")
	check("volumes", "GET", "/volumes", "/volumes", "")
	check("volume-detached", "GET", volumeRoute, volume, "")
	check("error-404", "GET", volumeRoute, "/volumes/1", "")
	s.SetFaults(fakecloud.Faults{OneAttachAtATime: true, AttachDelay: 1 << 50})
	check("volume-attach-reply", "POST", volumeRoute+"/attach", volume+"/attach", attach)
	check("volume-attached-no-io-ready", "GET", volumeRoute, volume, "")
	check("error-400-busy", "POST", volumeRoute+"/attach", "/volumes/"+s.AddVolume(fakecloud.Volume{Name: "other"})+"/attach", attach)
	s.SetFaults(fakecloud.Faults{Throttle: 1})
	check("error-429", "GET", volumeRoute, volume, "")
	clear(header)
	check("error-401", "GET", volumeRoute, volume, "")
}
