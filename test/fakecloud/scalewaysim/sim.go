// Package scalewaysim is the fake cloud's adapter for the parts of Scaleway that the
// provider uses: the Block, Instance and IPAM APIs and the metadata service. Its
// replies have the shapes of recorded ones.
package scalewaysim

import (
	"net/http"
	"path/filepath"
	"sync"

	"etcd-manager/test/fakecloud"
)

// The keys that the simulator accepts, and the defaults of its resources.
const (
	AccessKey = "SCWSIMULATED00000000"
	SecretKey = "5ec2e700-0000-4000-8000-000000000000"
	Project   = "11111111-1111-4111-8111-111111111111"
	Network   = "22222222-2222-4222-8222-222222222222"
	Zone      = "fr-par-1"
)

// Sim is one Scaleway account.
type Sim struct {
	*fakecloud.Cloud
	http.Handler
	// refusals are the statuses of a refused attach, since the real one is not known.
	refusals []int

	mu   sync.Mutex
	nics map[string][]nic // What SetAddresses gave each server.
}

// New makes an empty account. The seed is the fake cloud's.
func New(seed uint64) *Sim {
	mux := http.NewServeMux()
	s := &Sim{Cloud: fakecloud.New(Zone, seed), Handler: mux, refusals: []int{400, 409, 412}, nics: map[string][]nic{}}
	route := func(pattern, operation string, kind fakecloud.Kind, answer func(*http.Request, []byte) fakecloud.Reply) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			call := fakecloud.Call{Operation: operation, Kind: kind, Zone: r.PathValue("zone")}
			s.Handle(w, r, s, call, func(body []byte) fakecloud.Reply { return answer(r, body) })
		})
	}
	route("GET /metadata/{id}/conf", "metadata", fakecloud.Metadata, s.metadata)
	route("GET /block/v1/zones/{zone}/volumes", "list_volumes", fakecloud.ListVolumes, s.listVolumes)
	route("GET /block/v1/zones/{zone}/volumes/{id}", "get_volume", fakecloud.Other, s.getVolume)
	route("GET /instance/v1/zones/{zone}/servers/{id}", "get_server", fakecloud.Other, s.getServer)
	route("POST /instance/v1/zones/{zone}/servers/{id}/attach-volume", "attach_volume", fakecloud.AttachVolume, s.attachVolume)
	route("GET /ipam/v1/regions/{region}/ips", "list_ips", fakecloud.Other, s.listIPs)
	route("/", "unknown", fakecloud.Unwanted, func(*http.Request, []byte) fakecloud.Reply { return fakecloud.Reply{Status: http.StatusNotFound} })
	return s
}

// Provider implements fakecloud.Adapter.
func (*Sim) Provider() string { return "scaleway" }

// Env implements fakecloud.Adapter.
func (*Sim) Env(baseURL string) []string { return Env(baseURL) }

// Tag implements fakecloud.Adapter.
func (*Sim) Tag(key, value string) string { return "noprefix=kops.k8s.io/" + key + "=" + value }

// Kops implements fakecloud.Adapter.
func (s *Sim) Kops(seat fakecloud.Seat) fakecloud.Layout { return seat.GroupLayout(s.Tag) }

// Names implements fakecloud.Adapter.
func (*Sim) Names(v fakecloud.Volume) (member, mount string) { return "vol-" + v.ID, "scw-" + v.ID }

// DevicePath implements fakecloud.Adapter.
func (*Sim) DevicePath(deviceDir, volumeID string) string { return DevicePath(deviceDir, volumeID) }

// Env is the environment of a client of any simulator that is served at baseURL.
func Env(baseURL string) []string {
	return []string{"SCW_ACCESS_KEY=" + AccessKey, "SCW_SECRET_KEY=" + SecretKey, "SCW_DEFAULT_PROJECT_ID=" + Project, "SCW_API_URL=" + baseURL}
}

// DevicePath is the link by which a machine finds a volume, with or without a simulator.
func DevicePath(deviceDir, volumeID string) string {
	return filepath.Join(deviceDir, "by-id", "scsi-0SCW_sbs_volume-"+volumeID)
}

// Authenticate implements fakecloud.Protocol.
func (*Sim) Authenticate(r *http.Request, _ []byte) (fakecloud.Reply, bool) {
	return errorReply(http.StatusUnauthorized, "", ""), r.Header.Get("X-Auth-Token") == SecretKey
}

// Failure implements fakecloud.Protocol.
func (*Sim) Failure(_ fakecloud.Call, status int) fakecloud.Reply {
	if status == http.StatusTooManyRequests {
		return fakecloud.Reply{Status: status, Header: http.Header{"X-Envoy-Ratelimited": {"true"}}}
	}
	return errorReply(status, "volume", "")
}
