// Package hetznersim is the fake cloud's adapter for the parts of Hetzner Cloud that the
// provider uses, and for its metadata service. Its replies keep to the API's description.
package hetznersim

import (
	"fmt"
	"net/http"
	"path/filepath"
	"sync"

	"etcd-manager/test/fakecloud"
)

// The tokens that the simulator accepts, and the defaults of its resources.
const (
	Token = "simulated0token0with0read0and0write00000000000000000000000000000"
	// ReadOnlyToken may change nothing, and OtherToken is of a project that is empty.
	ReadOnlyToken = "simulated0token0that0only0reads000000000000000000000000000000000"
	OtherToken    = "simulated0token0of0another0project000000000000000000000000000000"
	Network       = 4711
	Location      = "fsn1"
)

type object = map[string]any

// Sim is one project.
type Sim struct {
	*fakecloud.Cloud
	http.Handler

	mu       sync.Mutex
	actions  []action
	refusals int
}

// New makes an empty project. The seed is the fake cloud's.
func New(seed uint64) *Sim {
	mux := http.NewServeMux()
	s := &Sim{Cloud: fakecloud.New(Location, seed), Handler: mux}
	form := func(n uint64) string { return fmt.Sprint(1e8 + n%9e8) }
	s.SetIDForms(form, form)
	route := func(pattern, operation string, kind fakecloud.Kind, answer func(*http.Request, []byte) fakecloud.Reply) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			s.Handle(w, r, s, fakecloud.Call{Operation: operation, Kind: kind}, func(body []byte) fakecloud.Reply {
				switch {
				case uses(r, ReadOnlyToken) && r.Method != http.MethodGet:
					return s.Failure(fakecloud.Call{}, http.StatusForbidden)
				case uses(r, OtherToken) && kind != fakecloud.ListVolumes:
					return notFound()
				}
				return answer(r, body)
			})
		})
	}
	route("GET /metadata/{id}/hetzner/v1/metadata/instance-id", "metadata", fakecloud.Metadata, s.instanceID)
	route("GET /v1/volumes", "list_volumes", fakecloud.ListVolumes, s.listVolumes)
	route("GET /v1/volumes/{id}", "get_volume", fakecloud.Other, s.getVolume)
	route("POST /v1/volumes/{id}/actions/attach", "attach_volume", fakecloud.AttachVolume, s.attachVolume)
	route("GET /v1/actions/{id}", "get_action", fakecloud.Other, s.getAction)
	route("GET /v1/servers/{id}", "get_server", fakecloud.Other, s.getServer)
	route("/", "unknown", fakecloud.Unwanted, func(*http.Request, []byte) fakecloud.Reply { return fakecloud.Reply{Status: http.StatusNotFound} })
	return s
}

// Provider implements fakecloud.Adapter.
func (*Sim) Provider() string { return "hetzner" }

// Env implements fakecloud.Adapter.
func (*Sim) Env(baseURL string) []string {
	return []string{"HCLOUD_TOKEN=" + Token, "HCLOUD_ENDPOINT=" + baseURL + "/v1"}
}

// Tag implements fakecloud.Adapter.
func (*Sim) Tag(key, value string) string { return "kops.k8s.io/" + key + "=" + value }

// Kops implements fakecloud.Adapter.
func (s *Sim) Kops(seat fakecloud.Seat) fakecloud.Layout {
	cluster, role, group := s.Tag("cluster", seat.Cluster), s.Tag("volume-role", seat.Role), s.Tag("instance-group", seat.Group)
	return fakecloud.Layout{Volume: fakecloud.Volume{Name: seat.VolumeName(), Tags: []string{cluster, role, group}}, VolumeTags: []string{cluster, role}, NameTag: group}
}

// Names implements fakecloud.Adapter.
func (*Sim) Names(v fakecloud.Volume) (member, mount string) { return "vol-" + v.ID, "hcloud-" + v.ID }

// DevicePath implements fakecloud.Adapter.
func (*Sim) DevicePath(deviceDir, volumeID string) string {
	return filepath.Join(deviceDir, "by-id", "scsi-0HC_Volume_"+volumeID)
}

func (s *Sim) instanceID(r *http.Request, _ []byte) fakecloud.Reply {
	if m, found := s.Machine(r.PathValue("id")); found {
		return fakecloud.Reply{Status: http.StatusOK, Text: m.ID}
	}
	return fakecloud.Reply{Status: http.StatusNotFound}
}

func uses(r *http.Request, token string) bool {
	return r.Header.Get("Authorization") == "Bearer "+token
}

// Authenticate implements fakecloud.Protocol.
func (s *Sim) Authenticate(r *http.Request, _ []byte) (fakecloud.Reply, bool) {
	return s.Failure(fakecloud.Call{}, http.StatusUnauthorized), uses(r, Token) || uses(r, ReadOnlyToken) || uses(r, OtherToken)
}

// Failure implements fakecloud.Protocol.
func (*Sim) Failure(_ fakecloud.Call, status int) fakecloud.Reply {
	code, known := map[int]string{401: "unauthorized", 403: "forbidden", 404: "not_found", 409: "conflict", 423: "locked", 429: "rate_limit_exceeded"}[status]
	if !known {
		code = "unavailable"
	}
	return refusal(status, code)
}

func refusal(status int, code string) fakecloud.Reply {
	return fakecloud.Reply{Status: status, Body: object{"error": object{"code": code, "message": http.StatusText(status), "details": nil}}}
}

func notFound() fakecloud.Reply { return refusal(http.StatusNotFound, "not_found") }
