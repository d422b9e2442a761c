package openstacksim

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/sample"
)

func TestRepliesHaveTheShapesOfTheSamples(t *testing.T) {
	s := New(1)
	defer s.Close()
	server := s.AddMachine(fakecloud.Machine{Name: "a", Private: netip.MustParseAddr("10.0.0.1"), Public: netip.MustParseAddr("192.0.2.1")})
	volume, header := s.AddVolume(fakecloud.Volume{Name: "v", Tags: []string{"a=b"}}), http.Header{}
	check := func(file string, status int, method, path, body string) http.Header {
		t.Helper()
		reply, replyHeader := sample.Ask(t, s, header, status, method, path, body)
		sample.Within(t, file, reply, sample.Read[any](t, "openstack/"+file+".json"), "metadata", "addresses")
		return replyHeader
	}
	volumes, attachments := "/volume/v3/"+Project+"/volumes/", "/compute/v2.1/servers/"+server+"/os-volume_attachments"
	login := func(more string) string {
		return fmt.Sprintf(`{"auth": {"identity": {"methods": ["application_credential"], "application_credential": {"id": %q, "secret": %q}}%s}}`, CredentialID, CredentialSecret, more)
	}
	check("meta_data", 200, "GET", "/metadata/"+server+"/openstack/latest/meta_data.json", "")
	check("keystone-error-401", 401, "GET", volumes+volume, "")
	check("keystone-error-401", 401, "POST", loginPath, login(`, "scope": {}`))
	header.Set("X-Auth-Token", check("keystone-token", 201, "POST", loginPath, login("")).Get("X-Subject-Token"))
	check("nova-server", 200, "GET", "/compute/v2.1/servers/"+server, "")
	check("cinder-volume", 200, "GET", volumes+volume, "")
	check("cinder-volumes-detail", 200, "GET", volumes+"detail", "")
	check("nova-attach-reply", 200, "POST", attachments, `{"volumeAttachment": {"volumeId": "`+volume+`"}}`)
	check("nova-attachments", 200, "GET", attachments, "")
	s.Attach(server, volume)
	s.SetFaults(fakecloud.Faults{PageSize: 1})
	check("cinder-volumes-attached-paged", 200, "GET", volumes+"detail", "")
}
