// Package openstacksim is the fake cloud's adapter for the parts of OpenStack that the provider
// uses: Keystone, Nova, Cinder and the metadata service. Its replies have the shapes of samples.
package openstacksim

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"

	"etcd-manager/test/fakecloud"
)

// The application credential that the simulator accepts, and the defaults of its resources.
const (
	CredentialID     = "c4ede0000000400080000000000000aa"
	CredentialSecret = "simulated-application-secret"
	TokenPrefix      = "gAAAAABsimulated"
	Project          = "11111111111141118111111111111111"
	Region           = "RegionOne"
	Zone             = "nova-a"
)

type object = map[string]any

// Sim is one OpenStack project.
type Sim struct {
	*fakecloud.Cloud
	http.Handler

	mu      sync.Mutex
	issued  int
	tokens  map[string]bool
	hosts   map[string]string // By service.
	project string
	roles   []string
}

// New makes an empty project. The seed is the fake cloud's.
func New(seed uint64) *Sim {
	mux := http.NewServeMux()
	s := &Sim{Cloud: fakecloud.New(Zone, seed), Handler: mux, tokens: map[string]bool{}, hosts: map[string]string{}, project: Project, roles: []string{"reader", "member"}}
	route := func(pattern, operation string, kind fakecloud.Kind, answer func(*http.Request, []byte) fakecloud.Reply) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			s.Handle(w, r, s, fakecloud.Call{Operation: operation, Kind: kind}, func(body []byte) fakecloud.Reply { return answer(r, body) })
		})
	}
	route("GET /metadata/{id}/openstack/latest/meta_data.json", "metadata_get", fakecloud.Metadata, s.metadata)
	route("POST "+loginPath, "token_create", fakecloud.Other, s.logIn)
	route("GET /volume/v3/{project}/volumes/detail", "volumes_list", fakecloud.ListVolumes, s.listVolumes)
	route("GET /volume/v3/{project}/volumes/{id}", "volume_get", fakecloud.Other, s.getVolume)
	route("GET /compute/v2.1/servers/{id}", "server_get", fakecloud.Other, s.getServer)
	route("GET /compute/v2.1/servers/{id}/os-volume_attachments", "attachments_list", fakecloud.Other, s.listAttachments)
	route("POST /compute/v2.1/servers/{id}/os-volume_attachments", "volume_attach", fakecloud.AttachVolume, s.attach)
	route("/", "unknown", fakecloud.Unwanted, func(*http.Request, []byte) fakecloud.Reply {
		return fault(http.StatusNotFound, "The resource could not be found.")
	})
	return s
}

// Provider implements fakecloud.Adapter.
func (*Sim) Provider() string { return "openstack" }

// Env implements fakecloud.Adapter. It keeps a client from this machine's own cloud.config.
func (*Sim) Env(baseURL string) []string {
	return []string{
		"OS_AUTH_URL=" + baseURL + "/identity", "OS_REGION_NAME=" + Region, "OS_TENANT_ID=" + Project,
		"OS_APPLICATION_CREDENTIAL_ID=" + CredentialID, "OS_APPLICATION_CREDENTIAL_SECRET=" + CredentialSecret,
		"OS_CLOUD=", "OS_PASSWORD=", "OPENSTACK_CLOUD_CONFIG=" + os.DevNull,
	}
}

// CloudConfig is what kOps writes to a node's /etc/kubernetes/cloud.config.
func CloudConfig(baseURL string, ignoreVolumeZone bool) string {
	return fmt.Sprintf(`[global]
auth-url="%s/identity/v3"
username=""
password=""
region="%s"
tenant-id="%s"
tenant-name=""
domain-name=""
domain-id=""
application-credential-id="%s"
application-credential-secret="%s"

[BlockStorage]
bs-version=v3
ignore-volume-az=%t
`, baseURL, Region, Project, CredentialID, CredentialSecret, ignoreVolumeZone)
}

const nameTagPrefix = "k8s.io/etcd/"

// Kops implements fakecloud.Adapter.
func (*Sim) Kops(seat fakecloud.Seat) fakecloud.Layout {
	key, plane, cluster := nameTagPrefix+seat.Role, "k8s.io/role/control-plane=1", "KubernetesCluster="+seat.Cluster
	return fakecloud.Layout{
		Volume:     fakecloud.Volume{Name: seat.VolumeName(), Tags: []string{key + "=" + seat.NameValue(), plane, "k8s.io/role/master=1", cluster}},
		VolumeTags: []string{key, plane, cluster}, NameTag: key,
	}
}

// Names implements fakecloud.Adapter.
func (*Sim) Names(v fakecloud.Volume) (member, mount string) {
	return v.MemberFromTag(nameTagPrefix, v.Name), "master-" + v.Name
}

// DevicePath implements fakecloud.Adapter. A virtio disk's serial number is cut to 20 bytes.
func (*Sim) DevicePath(deviceDir, volumeID string) string {
	return filepath.Join(deviceDir, "by-id", "virtio-"+volumeID[:20])
}

// Failure implements fakecloud.Protocol.
func (*Sim) Failure(call fakecloud.Call, status int) fakecloud.Reply {
	switch {
	case status == http.StatusUnauthorized, call.Operation == "token_create":
		return keystoneFault(status)
	case status == http.StatusForbidden:
		return fault(status, "Policy doesn't allow this to be performed.")
	}
	return fault(status, http.StatusText(status))
}

// fault is a refusal of Nova's or Cinder's.
func fault(status int, message string) fakecloud.Reply {
	name, known := map[int]string{400: "badRequest", 403: "forbidden", 404: "itemNotFound", 409: "conflictingRequest", 413: "overLimit", 429: "overLimit"}[status]
	if !known {
		name = "computeFault"
	}
	return fakecloud.Reply{Status: status, Body: object{name: object{"code": status, "message": message}}}
}

// orNull is how the APIs give what is not set.
func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}
