// Package digitaloceansim is the fake cloud's adapter for the parts of DigitalOcean that the
// provider uses: volumes, their actions, Droplets and the metadata service. It has the token's
// rate limits, and a Droplet takes one action at a time.
package digitaloceansim

import (
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"etcd-manager/test/fakecloud"
)

// The token that the simulator accepts, and the default region.
const (
	Token  = "dop_v1_simulated0000000000000000000000000000000000000000000000000000000"
	Region = "nyc3"
)

type object = map[string]any

// Sim is one team's account.
type Sim struct {
	*fakecloud.Cloud
	http.Handler
	// early is whether a volume names its Droplet from the start of an attach, or only at its end.
	early bool

	mu       sync.Mutex
	denied   []string
	requests []time.Time // Those of the last hour.
	overruns int
	actions  []action
}

// New makes an empty account. The seed is the fake cloud's.
func New(seed uint64) *Sim {
	mux := http.NewServeMux()
	s := &Sim{Cloud: fakecloud.New(Region, seed), Handler: mux, early: seed%2 == 0}
	s.SetIDForms(func(random uint64) string { return strconv.FormatUint(400_000_000+random%100_000_000, 10) }, nil)
	route := func(pattern, operation string, kind fakecloud.Kind, scope string, answer func(*http.Request, []byte) fakecloud.Reply) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			call := fakecloud.Call{Operation: operation, Kind: kind}
			s.Handle(w, r, s, call, func(body []byte) fakecloud.Reply {
				// Pages that only a fault has made are free, or they alone would use up the limit.
				free := kind == fakecloud.Metadata || s.Faults().PageSize > 0 && r.URL.Query().Has("page")
				switch {
				case !free && !s.allow():
					return s.Failure(call, http.StatusTooManyRequests)
				case s.lacks(scope):
					return s.Failure(call, http.StatusForbidden)
				}
				return answer(r, body)
			})
		})
	}
	route("GET /metadata/{id}/metadata/v1.json", "metadata", fakecloud.Metadata, "", s.metadata)
	route("GET /v2/volumes", "list_volumes", fakecloud.ListVolumes, "block_storage:read", s.listVolumes)
	route("GET /v2/volumes/{id}", "get_volume", fakecloud.Other, "block_storage:read", s.getVolume)
	route("POST /v2/volumes/{id}/actions", "attach_volume", fakecloud.AttachVolume, "block_storage_action:create", s.attach)
	route("GET /v2/volumes/{id}/actions/{action}", "get_action", fakecloud.Other, "block_storage_action:read", s.getAction)
	route("GET /v2/droplets/{id}", "get_droplet", fakecloud.Other, "droplet:read", s.getDroplet)
	route("/", "unknown", fakecloud.Unwanted, "", func(*http.Request, []byte) fakecloud.Reply { return notFound() })
	return s
}

// Deny leaves the token with all scopes but these.
func (s *Sim) Deny(scopes ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.denied = scopes
}

func (s *Sim) lacks(scope string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.denied, scope)
}

// allow counts a request against the limits, even one that it refuses.
func (s *Sim) allow() bool {
	const perHour, perMinute = 5000, 250
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(slices.DeleteFunc(s.requests, func(at time.Time) bool { return time.Since(at) > time.Hour }), time.Now())
	n := len(s.requests)
	if n > perHour || n > perMinute && time.Since(s.requests[n-perMinute-1]) < time.Minute {
		s.overruns++
		return false
	}
	return true
}

// Overruns counts the calls that a rate limit has refused.
func (s *Sim) Overruns() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.overruns
}

// Provider implements fakecloud.Adapter.
func (*Sim) Provider() string { return "do" }

// Env implements fakecloud.Adapter.
func (*Sim) Env(baseURL string) []string {
	return []string{"DIGITALOCEAN_ACCESS_TOKEN=" + Token, "DIGITALOCEAN_API_URL=" + baseURL}
}

// Kops implements fakecloud.Adapter. The API shows each tag's = as a colon.
func (*Sim) Kops(seat fakecloud.Seat) fakecloud.Layout {
	const longestName = 64
	dashed := strings.ReplaceAll(seat.Cluster, ".", "-")
	cluster, index, role := "KubernetesCluster="+dashed, "k8s-index="+seat.Member, "etcdCluster-"+seat.Role
	name := "kops-" + seat.Member + "-etcd-" + seat.Role + "-" + dashed
	return fakecloud.Layout{
		Volume:     fakecloud.Volume{Name: name[:min(len(name), longestName)], Tags: []string{cluster, index, role + "=" + seat.Member}},
		VolumeTags: []string{cluster, "k8s-index"}, NameTag: role, MachineTags: []string{cluster, index},
	}
}

// Names implements fakecloud.Adapter.
func (*Sim) Names(v fakecloud.Volume) (member, mount string) { return v.Name, "master-" + v.ID }

// DevicePath implements fakecloud.Adapter.
func (s *Sim) DevicePath(deviceDir, volumeID string) string {
	v, _ := s.Volume(volumeID)
	return filepath.Join(deviceDir, "by-id", "scsi-0DO_Volume_"+v.Name)
}

// Authenticate implements fakecloud.Protocol. Its refusal quotes the token, which no log may show.
func (*Sim) Authenticate(r *http.Request, _ []byte) (fakecloud.Reply, bool) {
	sent := r.Header.Get("Authorization")
	return refusal(http.StatusUnauthorized, "Unable to authenticate you with "+sent), sent == "Bearer "+Token
}

// Failure implements fakecloud.Protocol.
func (*Sim) Failure(_ fakecloud.Call, status int) fakecloud.Reply {
	return refusal(status, "The request could not be served.")
}

func refusal(status int, message string) fakecloud.Reply {
	return fakecloud.Reply{Status: status, Body: object{"id": strings.ToLower(strings.ReplaceAll(http.StatusText(status), " ", "_")), "message": message}}
}

func notFound() fakecloud.Reply {
	return refusal(http.StatusNotFound, "The resource you were accessing could not be found.")
}
