// Package linodesim is the fake cloud's adapter for the parts of Linode that the provider uses.
// Its replies fit Linode's OpenAPI document, and have the shapes of recorded ones.
package linodesim

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"

	"etcd-manager/test/fakecloud"
)

// The token that the simulator accepts, and the region of its resources.
const (
	Token = "5ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e7c0de"
	Zone  = "us-ord"
)

type object = map[string]any

// Access is what the token may do.
type Access struct {
	Scopes string
	// Restricted is true of a user who sees only what is granted, and Foreign of one in another account.
	Restricted, Foreign bool
}

// Sim is one Linode account.
type Sim struct {
	*fakecloud.Cloud
	http.Handler
	access atomic.Pointer[Access]
}

// New makes an empty account, and a token with the least scopes that will do. The seed is the fake cloud's.
func New(seed uint64) *Sim {
	mux := http.NewServeMux()
	s := &Sim{Cloud: fakecloud.New(Zone, seed), Handler: mux}
	number := func(random uint64) string { return fmt.Sprint(10_000_000 + random%90_000_000) }
	s.SetIDForms(number, number)
	s.SetAccess(Access{Scopes: "linodes:read_write volumes:read_write"})
	route := func(pattern, operation string, kind fakecloud.Kind, answer func(*http.Request, []byte) fakecloud.Reply) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-OAuth-Scopes", s.access.Load().Scopes)
			s.Handle(w, r, s, fakecloud.Call{Operation: operation, Kind: kind}, func(body []byte) fakecloud.Reply { return answer(r, body) })
		})
	}
	route("PUT /metadata/{id}/v1/token", "metadata", fakecloud.Metadata, s.metadataToken)
	route("GET /metadata/{id}/v1/instance", "metadata", fakecloud.Metadata, s.metadata)
	route("GET /v4/volumes", "list_volumes", fakecloud.ListVolumes, s.listVolumes)
	route("GET /v4/volumes/{id}", "get_volume", fakecloud.Other, s.getVolume)
	route("POST /v4/volumes/{id}/attach", "attach_volume", fakecloud.AttachVolume, s.attach)
	route("GET /v4/linode/instances/{id}", "get_instance", fakecloud.Other, s.getInstance)
	route("GET /v4/linode/instances/{id}/ips", "get_addresses", fakecloud.Other, s.getAddresses)
	route("GET /v4/profile", "get_profile", fakecloud.Other, func(*http.Request, []byte) fakecloud.Reply {
		return fakecloud.OK(object{"username": "etcd", "restricted": s.access.Load().Restricted})
	})
	route("/", "unknown", fakecloud.Unwanted, func(*http.Request, []byte) fakecloud.Reply { return notFound() })
	return s
}

// SetAccess changes what the token may do.
func (s *Sim) SetAccess(a Access) { s.access.Store(&a) }

// Provider implements fakecloud.Adapter.
func (*Sim) Provider() string { return "linode" }

// Env implements fakecloud.Adapter.
func (*Sim) Env(baseURL string) []string {
	return []string{"LINODE_TOKEN=" + Token, "LINODE_URL=" + baseURL}
}

// Tag implements fakecloud.Adapter.
func (*Sim) Tag(key, value string) string {
	return "kops.k8s.io/" + key + ":" + strings.Trim(regexp.MustCompile(`[^A-Za-z0-9_-]+`).ReplaceAllString(value, "-"), "-_")
}

// Kops implements fakecloud.Adapter. The label is one that the API allows, unlike that for which kOps asks.
func (s *Sim) Kops(seat fakecloud.Seat) fakecloud.Layout {
	cluster, role, group := s.Tag("cluster", seat.Cluster), s.Tag("volume-role", seat.Role), s.Tag("instance-group", seat.Group)
	label := strings.ReplaceAll(seat.Member+"-"+seat.Role+"-"+seat.Cluster, ".", "-")
	return fakecloud.Layout{
		Volume:     fakecloud.Volume{Name: label[:min(len(label), 32)], Tags: []string{cluster, role, group}},
		VolumeTags: []string{cluster, role}, NameTag: group,
	}
}

// Names implements fakecloud.Adapter.
func (*Sim) Names(v fakecloud.Volume) (member, mount string) { return "vol-" + v.ID, "linode-" + v.ID }

// DevicePath implements fakecloud.Adapter.
func (s *Sim) DevicePath(deviceDir, volumeID string) string {
	v, _ := s.Volume(volumeID)
	return link(deviceDir, v)
}

func link(deviceDir string, v fakecloud.Volume) string {
	return filepath.Join(deviceDir, "by-id", "scsi-0Linode_Volume_"+v.Name)
}

// Authenticate implements fakecloud.Protocol.
func (s *Sim) Authenticate(r *http.Request, _ []byte) (fakecloud.Reply, bool) {
	return s.Failure(fakecloud.Call{}, http.StatusUnauthorized), r.Header.Get("Authorization") == "Bearer "+Token
}

// Failure implements fakecloud.Protocol.
func (*Sim) Failure(_ fakecloud.Call, status int) fakecloud.Reply {
	reason, known := map[int]string{401: "Invalid Token", 403: "Unauthorized", 404: "Not found", 429: "Too many requests"}[status]
	if !known {
		reason = http.StatusText(status)
	}
	return refusal(status, reason)
}

func refusal(status int, reason string) fakecloud.Reply {
	return fakecloud.Reply{Status: status, Body: object{"errors": []object{{"reason": reason}}}}
}

func notFound() fakecloud.Reply { return refusal(http.StatusNotFound, "Not found") }
