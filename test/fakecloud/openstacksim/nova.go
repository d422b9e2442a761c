package openstacksim

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"slices"

	"etcd-manager/test/fakecloud"
)

const mostVolumes = 25

// metadata has no zone, as for a server that asked for none.
func (s *Sim) metadata(r *http.Request, _ []byte) fakecloud.Reply {
	m, found := s.Machine(r.PathValue("id"))
	if !found {
		return fakecloud.Reply{Status: http.StatusNotFound}
	}
	return fakecloud.OK(object{"uuid": m.ID, "name": m.Name, "hostname": m.Name + ".novalocal", "project_id": Project, "availability_zone": nil, "launch_index": 0})
}

func (s *Sim) server(r *http.Request) (m fakecloud.Machine, refusal fakecloud.Reply, found bool) {
	m, found = s.Machine(r.PathValue("id"))
	project, _ := s.login()
	return m, fault(http.StatusNotFound, "Instance "+r.PathValue("id")+" could not be found."), found && project == Project
}

func (s *Sim) getServer(r *http.Request, _ []byte) fakecloud.Reply {
	m, refusal, found := s.server(r)
	if !found {
		return refusal
	}
	addresses := map[string][]object{}
	add := func(address netip.Addr, kind string, version int) {
		if address.IsValid() {
			addresses["cluster"] = append(addresses["cluster"], object{"addr": address.String(), "OS-EXT-IPS:type": kind, "version": version})
		}
	}
	add(m.Public, "floating", 4)
	add(m.Private, "fixed", 4)
	add(m.IPv6, "fixed", 6)
	return fakecloud.OK(object{"server": object{
		"id": m.ID, "name": m.Name, "tenant_id": Project, "status": "ACTIVE", "OS-EXT-AZ:availability_zone": m.Zone, "addresses": addresses,
	}})
}

func attachment(server, volume string) object {
	return object{"id": volume, "volumeId": volume, "serverId": server, "device": "/dev/vda"}
}

func (s *Sim) listAttachments(r *http.Request, _ []byte) fakecloud.Reply {
	m, refusal, found := s.server(r)
	if !found {
		return refusal
	}
	attachments := []object{}
	for _, volume := range s.VolumesOf(m.ID) {
		attachments = append(attachments, attachment(m.ID, volume))
	}
	return fakecloud.OK(object{"volumeAttachments": attachments})
}

func (s *Sim) attach(r *http.Request, body []byte) fakecloud.Reply {
	m, refusal, found := s.server(r)
	if !found {
		return refusal
	}
	if _, roles := s.login(); !slices.Contains(roles, "member") {
		return s.Failure(fakecloud.Call{}, http.StatusForbidden)
	}
	var request map[string]map[string]string
	if json.Unmarshal(body, &request) != nil || len(request["volumeAttachment"]) != 1 || r.Header.Get("OpenStack-API-Version") != "" {
		return fault(http.StatusBadRequest, "Invalid input for field/attribute volumeAttachment.")
	}
	id := request["volumeAttachment"]["volumeId"]
	v, found := s.Volume(id)
	switch {
	case !found || !s.sees(v):
		return fault(http.StatusNotFound, "Volume "+id+" could not be found.")
	case v.Shared:
		return fault(http.StatusBadRequest, "Multiattach volumes need a later version of the API.")
	}
	switch err := s.StartAttach(m.ID, id, mostVolumes, func(error) {}); {
	case errors.Is(err, fakecloud.ErrFull):
		return fault(http.StatusForbidden, "The maximum allowed number of disk devices has been exceeded.")
	case errors.Is(err, fakecloud.ErrAttaching):
		return fault(http.StatusConflict, "The instance is busy.")
	case err != nil:
		return fault(http.StatusBadRequest, "Invalid volume: "+err.Error())
	}
	return fakecloud.OK(object{"volumeAttachment": attachment(m.ID, id)})
}
