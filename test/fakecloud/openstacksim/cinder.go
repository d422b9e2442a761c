package openstacksim

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"etcd-manager/test/fakecloud"
)

func (s *Sim) sees(v fakecloud.Volume) bool {
	project, _ := s.login()
	return cmp.Or(v.Project, Project) == project
}

// describe shows an attachment only once it is finished, and with a device name that is wrong.
func describe(v fakecloud.Volume) object {
	status := map[fakecloud.State]string{fakecloud.Free: "available", fakecloud.Attaching: "reserved", fakecloud.Attached: "in-use", fakecloud.Releasing: "in-use"}[v.State]
	attachments := []object{}
	if v.Holder != "" && v.State != fakecloud.Attaching {
		attachments = append(attachments, object{"id": v.ID, "volume_id": v.ID, "server_id": v.Holder, "device": "/dev/vda", "host_name": nil})
	}
	return object{
		"id": v.ID, "name": orNull(v.Name), "status": cmp.Or(status, string(v.State)), "availability_zone": v.Zone, "size": v.Size >> 30,
		"metadata": v.Labels(), "multiattach": v.Shared, "attachments": attachments, "snapshot_id": orNull(v.Snapshot), "source_volid": nil,
		"bootable": "false", "encrypted": false,
	}
}

// listVolumes gives the newest first, and a link after every full page, to a host that serves nothing.
func (s *Sim) listVolumes(r *http.Request, _ []byte) fakecloud.Reply {
	var filter map[string]string
	if text := r.FormValue("metadata"); text != "" && json.Unmarshal([]byte(text), &filter) != nil {
		return fault(http.StatusBadRequest, "Invalid metadata filter.")
	}
	all := s.Volumes()
	slices.Reverse(all)
	if marker := r.FormValue("marker"); marker != "" {
		i := slices.IndexFunc(all, func(v fakecloud.Volume) bool { return v.ID == marker })
		if i < 0 {
			return fault(http.StatusNotFound, "Volume "+marker+" could not be found.")
		}
		all = all[i+1:]
	}
	size, page := cmp.Or(s.Faults().PageSize, 1000), []object{}
	for _, v := range all {
		matches := s.sees(v)
		for key, value := range filter {
			matches = matches && slices.Contains(v.Tags, key+"="+value)
		}
		if matches {
			page = append(page, describe(v))
		}
		if len(page) == size {
			return fakecloud.OK(object{"volumes": page, "volumes_links": []object{{"rel": "next", "href": "http://127.0.0.1:1/v3/volumes/detail?marker=" + v.ID}}})
		}
	}
	return fakecloud.OK(object{"volumes": page})
}

func (s *Sim) getVolume(r *http.Request, _ []byte) fakecloud.Reply {
	v, found := s.Volume(r.PathValue("id"))
	if !found || !s.sees(v) {
		return fault(http.StatusNotFound, "Volume "+r.PathValue("id")+" could not be found.")
	}
	return fakecloud.OK(object{"volume": describe(v)})
}
