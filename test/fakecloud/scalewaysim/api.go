package scalewaysim

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"

	"etcd-manager/test/fakecloud"
)

// mostVolumes leaves one of a server's 16 places for its boot volume.
const mostVolumes = 15

func (s *Sim) metadata(r *http.Request, _ []byte) fakecloud.Reply {
	srv, found := s.Machine(r.PathValue("id"))
	if !found {
		return fakecloud.Reply{Status: http.StatusNotFound}
	}
	return fakecloud.OK(object{
		"id": srv.ID, "name": srv.Name, "hostname": srv.Name, "project": Project, "organization": Project,
		"zone": srv.Zone, "location": object{"zone_id": srv.Zone}, "private_ip": nil, "private_nics": s.nicsJSON(srv),
	})
}

// page answers with the page that the request asks for.
func (s *Sim) page(r *http.Request, key string, all []object) fakecloud.Reply {
	number, _ := strconv.Atoi(r.URL.Query().Get("page"))
	size, _ := strconv.Atoi(r.URL.Query().Get("page_size"))
	return fakecloud.OK(object{key: fakecloud.Page(s.Cloud, all, number, min(cmp.Or(max(size, 0), 50), 100)), "total_count": len(all)})
}

func (s *Sim) listVolumes(r *http.Request, _ []byte) fakecloud.Reply {
	tags, all, found := r.URL.Query()["tags"], s.Volumes(), []object{}
	// IDs come from the seed, so this order is arbitrary and yet stable.
	slices.SortFunc(all, func(a, b fakecloud.Volume) int { return cmp.Compare(a.ID, b.ID) })
	for _, v := range all {
		anyTag := len(tags) == 0 || slices.ContainsFunc(tags, func(tag string) bool { return slices.Contains(v.Tags, tag) })
		if anyTag && v.Zone == r.PathValue("zone") && wants(r, "project_id", cmp.Or(v.Project, Project)) {
			found = append(found, volumeJSON(v))
		}
	}
	return s.page(r, "volumes", found)
}

// wants is true if the query lacks the filter, or has it with this value.
func wants(r *http.Request, filter, value string) bool {
	got := r.URL.Query().Get(filter)
	return got == "" || got == "unknown_type" || got == value
}

func (s *Sim) getVolume(r *http.Request, _ []byte) fakecloud.Reply {
	v, found := s.Volume(r.PathValue("id"))
	if !found || v.Zone != r.PathValue("zone") {
		return errorReply(http.StatusNotFound, "volume", r.PathValue("id"))
	}
	return fakecloud.OK(volumeJSON(v))
}

func (s *Sim) getServer(r *http.Request, _ []byte) fakecloud.Reply {
	srv, found := s.Machine(r.PathValue("id"))
	if !found || srv.Zone != r.PathValue("zone") {
		return errorReply(http.StatusNotFound, "instance_server", r.PathValue("id"))
	}
	return fakecloud.OK(object{"server": s.serverJSON(srv)})
}

func (s *Sim) attachVolume(r *http.Request, body []byte) fakecloud.Reply {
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
	if out := s.getServer(r, nil); out.Status != http.StatusOK {
		return out
	}
	switch err := s.StartAttach(r.PathValue("id"), request.ID, mostVolumes, func(error) {}); {
	case errors.Is(err, fakecloud.ErrNoVolume):
		return errorReply(http.StatusNotFound, "volume", request.ID)
	case errors.Is(err, fakecloud.ErrAttaching):
		return errorReply(http.StatusConflict, "instance_server", r.PathValue("id"))
	case errors.Is(err, fakecloud.ErrTaken), errors.Is(err, fakecloud.ErrFull):
		return errorReply(s.refusals[s.Perm(len(s.refusals))[0]], "volume", request.ID)
	}
	return s.getServer(r, nil)
}
