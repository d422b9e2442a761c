package scalewaysim

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// The methods in this file run under the lock.

// mostVolumes leaves one of a server's 16 places for its boot volume.
const mostVolumes = 15

func (s *Sim) metadata(r *http.Request, _ []byte) reply {
	srv := s.servers[r.PathValue("id")]
	if srv == nil {
		return reply{status: http.StatusNotFound}
	}
	return reply{http.StatusOK, object{
		"id": srv.id, "name": srv.Name, "hostname": srv.Name, "project": Project, "organization": Project,
		"zone": srv.Zone, "location": object{"zone_id": srv.Zone}, "private_ip": nil, "private_nics": s.nicsJSON(srv),
	}}
}

// page cuts out the page that the request asks for.
func page[T any](s *Sim, r *http.Request, all []T) []T {
	number, _ := strconv.Atoi(r.URL.Query().Get("page"))
	size, _ := strconv.Atoi(r.URL.Query().Get("page_size"))
	size = min(cmp.Or(max(size, 0), 50), cmp.Or(s.knobs.PageSize, 100))
	from := min(len(all), (max(number, 1)-1)*size)
	return all[from:min(len(all), from+size)]
}

// wants is true if the query lacks the filter, or has it with this value.
func wants(r *http.Request, filter, value string) bool {
	got := r.URL.Query().Get(filter)
	return got == "" || got == "unknown_type" || got == value
}

func (s *Sim) listVolumes(r *http.Request, _ []byte) reply {
	tags, project := r.URL.Query()["tags"], r.URL.Query().Get("project_id")
	var found []*volume
	for _, v := range s.volumes {
		anyTag := len(tags) == 0 || slices.ContainsFunc(tags, func(tag string) bool { return slices.Contains(v.Tags, tag) })
		if anyTag && v.Zone == r.PathValue("zone") && (project == "" || project == v.Project) {
			found = append(found, v)
		}
	}
	// IDs come from the seed, so this order is arbitrary and yet stable.
	slices.SortFunc(found, func(a, b *volume) int { return cmp.Compare(a.id, b.id) })
	listed := []object{}
	for _, v := range page(s, r, found) {
		listed = append(listed, volumeJSON(v))
	}
	return reply{http.StatusOK, object{"volumes": listed, "total_count": len(found)}}
}

func (s *Sim) getVolume(r *http.Request, _ []byte) reply {
	v := s.volumes[r.PathValue("id")]
	if v == nil || v.Zone != r.PathValue("zone") {
		return errorReply(http.StatusNotFound, "volume", r.PathValue("id"))
	}
	return reply{http.StatusOK, volumeJSON(v)}
}

func (s *Sim) getServer(r *http.Request, _ []byte) reply {
	srv := s.servers[r.PathValue("id")]
	if srv == nil || srv.Zone != r.PathValue("zone") {
		return errorReply(http.StatusNotFound, "instance_server", r.PathValue("id"))
	}
	return reply{http.StatusOK, object{"server": s.serverJSON(srv)}}
}

func (s *Sim) attachVolume(r *http.Request, body []byte) reply {
	var request struct {
		ID   string `json:"volume_id"`
		Type string `json:"volume_type"`
	}
	if json.Unmarshal(body, &request) != nil {
		return errorReply(http.StatusBadRequest, "volume", "")
	}
	if request.Type != "sbs_volume" {
		return errorReply(http.StatusNotFound, "instance_volume", request.ID)
	}
	serverID, zone := r.PathValue("id"), r.PathValue("zone")
	if s.knobs.LateAttach > 0 {
		s.later(s.knobs.LateAttach, func() []func() {
			s.startAttach(zone, serverID, request.ID)
			return nil
		})
		return reply{status: http.StatusGatewayTimeout}
	}
	out := s.startAttach(zone, serverID, request.ID)
	if out.status == http.StatusOK && s.random.Float64() < s.knobs.LostReplies {
		return reply{}
	}
	return out
}

func (s *Sim) startAttach(zone, serverID, volumeID string) reply {
	srv, v, held := s.servers[serverID], s.volumes[volumeID], s.volumesOf(serverID)
	switch {
	case srv == nil || srv.Zone != zone:
		return errorReply(http.StatusNotFound, "instance_server", serverID)
	case v == nil || v.Zone != zone:
		return errorReply(http.StatusNotFound, "volume", volumeID)
	case v.phase != free || len(held) >= mostVolumes:
		return errorReply(cmp.Or(s.knobs.Refusal, []int{400, 409, 412}[s.random.IntN(3)]), "volume", volumeID)
	case s.knobs.OneAttachAtATime && slices.ContainsFunc(held, func(id string) bool { return s.volumes[id].phase == attaching }):
		return errorReply(http.StatusConflict, "instance_server", serverID)
	}
	v.phase, v.holder = attaching, serverID
	s.later(s.knobs.AttachDelay, func() []func() {
		if v.phase != attaching || v.holder != serverID {
			return nil
		}
		v.phase = attached
		return bind(s.onAttach, serverID, volumeID)
	})
	return reply{http.StatusOK, object{"server": s.serverJSON(srv)}}
}

func (s *Sim) listIPs(r *http.Request, _ []byte) reply {
	found := []object{}
	add := func(srv *server, kind, resource, network string, address ip) {
		zonal := ""
		if network == "" {
			zonal = srv.Zone
		}
		if strings.HasPrefix(srv.Zone, r.PathValue("region")+"-") && wants(r, "project_id", Project) &&
			wants(r, "resource_type", kind) && wants(r, "resource_id", resource) && wants(r, "private_network_id", network) &&
			wants(r, "zonal", zonal) && wants(r, "is_ipv6", strconv.FormatBool(address.address.Is6())) {
			found = append(found, ipJSON(srv, kind, resource, network, address))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(s.servers)) {
		srv := s.servers[id]
		if srv.Public.IsValid() {
			add(srv, "instance_server", id, "", ip{id, srv.Public})
		}
		for _, n := range srv.nics {
			for _, address := range n.ips {
				add(srv, "instance_private_nic", n.id, n.network, address)
			}
		}
	}
	return reply{http.StatusOK, object{"ips": page(s, r, found), "total_count": len(found)}}
}
