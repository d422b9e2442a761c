// Package gcesim is the fake cloud's adapter for the parts of Compute Engine that the
// provider uses, and for its metadata service.
package gcesim

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"etcd-manager/test/fakecloud"
)

// The defaults of the simulator's resources, and the start of each of its tokens.
const (
	Project     = "simulated-project"
	Zone        = "us-east1-b"
	Network     = "default"
	TokenPrefix = "ya29.simulated-"
)

type object = map[string]any

// Sim is one project. An instance's name is its machine's, or else the machine's ID.
type Sim struct {
	*fakecloud.Cloud
	http.Handler

	mu          sync.Mutex
	epoch       int // Tokens of an earlier one are refused.
	denied      map[string]bool
	multiWriter map[string]bool
	attachments map[string]Attachment // By volume ID.
	operations  map[string]object     // By name.
	refusals    int
}

// Attachment is how an instance has a disk. By default the device name is the disk's.
type Attachment struct {
	DeviceName string
	AutoDelete bool
}

// New makes an empty project. The seed is the fake cloud's.
func New(seed uint64) *Sim {
	mux := http.NewServeMux()
	s := &Sim{
		Cloud: fakecloud.New(Zone, seed), Handler: mux,
		denied: map[string]bool{}, multiWriter: map[string]bool{}, attachments: map[string]Attachment{}, operations: map[string]object{},
	}
	s.SetIDForms(func(n uint64) string { return fmt.Sprintf("vm-%x", n>>32) }, func(n uint64) string { return fmt.Sprint(n>>2 | 1<<62) })
	route := func(pattern, operation, permission string, kind fakecloud.Kind, answer func(*http.Request, []byte) fakecloud.Reply) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			s.Handle(w, r, s, fakecloud.Call{Operation: operation, Kind: kind, Zone: r.PathValue("zone")}, func(body []byte) fakecloud.Reply {
				if !s.allows(permission) {
					return forbidden(permission)
				}
				return answer(r, body)
			})
		})
	}
	const project = "/compute/v1/projects/" + Project
	const zone = project + "/zones/{zone}"
	route("GET /metadata/{id}/computeMetadata/v1/{path...}", "metadata", "", fakecloud.Metadata, s.metadata)
	route("GET "+project+"/aggregated/disks", "list_disks", "compute.disks.list", fakecloud.ListVolumes, s.listAllDisks)
	route("GET /compute/{version}/projects/"+Project+"/zones/{zone}/disks", "get_disk", "compute.disks.list", fakecloud.Other, s.listDisks)
	route("GET "+zone+"/instances/{name}", "get_instance", "compute.instances.get", fakecloud.Other, s.getInstance)
	route("POST "+zone+"/instances/{name}/attachDisk", "attach_disk", "compute.instances.attachDisk", fakecloud.AttachVolume, s.attachDisk)
	route("GET "+zone+"/operations/{name}", "get_operation", "compute.zoneOperations.get", fakecloud.Other, s.getOperation)
	route("POST "+zone+"/disks/{name}/testIamPermissions", "test_permissions", "compute.disks.list", fakecloud.Other, s.testPermissions)
	route("POST "+zone+"/instances/{name}/testIamPermissions", "test_permissions", "compute.instances.list", fakecloud.Other, s.testPermissions)
	route("/", "unknown", "", fakecloud.Unwanted, func(r *http.Request, _ []byte) fakecloud.Reply { return notFound(r.URL.Path) })
	return s
}

// Provider implements fakecloud.Adapter.
func (*Sim) Provider() string { return "gce" }

// Env implements fakecloud.Adapter. It keeps a client from the user's credentials and the real metadata service.
func (*Sim) Env(baseURL string) []string {
	return []string{"GCE_METADATA_HOST=" + strings.TrimPrefix(baseURL, "http://"), "GOOGLE_APPLICATION_CREDENTIALS=", "CLOUDSDK_CONFIG=" + os.DevNull}
}

// Tag implements fakecloud.Adapter.
func (*Sim) Tag(key, value string) string { return safe(key) + "=" + safe(value) }

func safe(name string) string {
	return strings.NewReplacer(".", "-", "/", "-").Replace(strings.ToLower(name))
}

const nameLabel = "k8s-io-etcd-"

// escapes are those that the names of members need.
var escapes = []string{"-", "-2d", "/", "-2f", ",", "-2c"}

// Kops implements fakecloud.Adapter.
func (s *Sim) Kops(seat fakecloud.Seat) fakecloud.Layout {
	cluster, key, master := s.Tag("k8s.io/cluster-name", seat.Cluster), nameLabel+seat.Role, "k8s-io-role-master=master"
	return fakecloud.Layout{
		Volume:     fakecloud.Volume{Name: safe(seat.VolumeName()), Tags: []string{cluster, key + "=" + strings.NewReplacer(escapes...).Replace(seat.NameValue()), master}},
		VolumeTags: []string{cluster, key, master}, NameTag: key,
	}
}

// Names implements fakecloud.Adapter.
func (*Sim) Names(v fakecloud.Volume) (member, mount string) {
	member = v.Name
	for key, value := range v.Labels() {
		if role, ok := strings.CutPrefix(key, nameLabel); ok && value != "" {
			own, _, _ := strings.Cut(value, "-2f")
			member = fakecloud.ClusterName(role) + "-" + strings.ReplaceAll(own, "-2d", "-")
		}
	}
	return member, "master-" + cmp.Or(v.Zone, Zone) + "-" + v.Name
}

// DevicePath implements fakecloud.Adapter.
func (s *Sim) DevicePath(deviceDir, volumeID string) string {
	v, _ := s.Volume(volumeID)
	return filepath.Join(deviceDir, "by-id", "google-"+s.attachment(v).DeviceName)
}

func (s *Sim) attachment(v fakecloud.Volume) (a Attachment) {
	s.locked(func() { a = s.attachments[v.ID] })
	a.DeviceName = cmp.Or(a.DeviceName, v.Name)
	return a
}

// SetAttachment says how the next Attach is made.
func (s *Sim) SetAttachment(volumeID string, a Attachment) {
	s.locked(func() { s.attachments[volumeID] = a })
}

// SetMultiWriter puts a disk in the mode that only the beta API shows.
func (s *Sim) SetMultiWriter(volumeID string) { s.locked(func() { s.multiWriter[volumeID] = true }) }

// Deny takes a permission from the service account.
func (s *Sim) Deny(permission string) { s.locked(func() { s.denied[permission] = true }) }

// RevokeTokens refuses the tokens that were given out so far.
func (s *Sim) RevokeTokens() { s.locked(func() { s.epoch++ }) }

func (s *Sim) allows(permission string) (ok bool) {
	s.locked(func() { ok = !s.denied[permission] })
	return ok
}

func (s *Sim) token() (token string) {
	s.locked(func() { token = fmt.Sprint(TokenPrefix, s.epoch) })
	return token
}

func (s *Sim) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *Sim) metadata(r *http.Request, _ []byte) fakecloud.Reply {
	m, found := s.Machine(r.PathValue("id"))
	reply := fakecloud.Reply{Status: http.StatusOK, Header: http.Header{"Metadata-Flavor": {"Google"}}, Text: map[string]string{
		"project/project-id": Project, "instance/name": nameOf(m), "instance/zone": "projects/123456789012/zones/" + m.Zone,
		"instance/service-accounts/default/token": fmt.Sprintf(`{"access_token":%q,"expires_in":3599,"token_type":"Bearer"}`, s.token()),
	}[r.PathValue("path")]}
	if r.Header.Get("Metadata-Flavor") != "Google" {
		reply.Status, reply.Text = http.StatusForbidden, ""
	} else if !found || reply.Text == "" {
		reply.Status, reply.Text = http.StatusNotFound, ""
	}
	return reply
}

// Authenticate implements fakecloud.Protocol.
func (s *Sim) Authenticate(r *http.Request, _ []byte) (fakecloud.Reply, bool) {
	return s.Failure(fakecloud.Call{}, http.StatusUnauthorized), r.Header.Get("Authorization") == "Bearer "+s.token()
}

// Failure implements fakecloud.Protocol.
func (*Sim) Failure(_ fakecloud.Call, status int) fakecloud.Reply {
	switch status {
	case http.StatusTooManyRequests:
		return refusal(http.StatusForbidden, "rateLimitExceeded", "Quota exceeded for quota metric 'Read requests'.")
	case http.StatusUnauthorized:
		return refusal(status, "authError", "Request had invalid authentication credentials.")
	case http.StatusForbidden:
		return refusal(status, "forbidden", "A permission is required.")
	}
	return refusal(status, "backendError", http.StatusText(status))
}

func refusal(status int, reason, message string) fakecloud.Reply {
	return fakecloud.Reply{Status: status, Body: object{"error": object{
		"code": status, "message": message, "errors": []object{{"domain": "global", "reason": reason, "message": message}},
	}}}
}

func forbidden(permission string) fakecloud.Reply {
	return refusal(http.StatusForbidden, "forbidden", "Required '"+permission+"' permission")
}

func notFound(what string) fakecloud.Reply {
	return refusal(http.StatusNotFound, "notFound", "The resource '"+what+"' was not found")
}
