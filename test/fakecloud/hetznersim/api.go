package hetznersim

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/test/fakecloud"
)

const (
	mostVolumes = 16
	created     = "2026-01-01T00:00:00Z"
)

func location(name string) object {
	return object{"id": 1, "name": name, "description": name, "city": "Falkenstein", "country": "DE", "latitude": 50.5, "longitude": 12.4, "network_zone": "eu-central"}
}

// volume names its server at the start of an attach if its ID is even, and else at the end. Either may be true.
func (s *Sim) volume(v fakecloud.Volume) object {
	out := object{
		"id": json.Number(v.ID), "name": v.Name, "labels": v.Labels(), "location": location(v.Zone), "server": nil, "status": "available",
		"size": v.Size >> 30, "created": created, "format": nil, "linux_device": s.DevicePath("/dev/disk", v.ID), "protection": object{"delete": false},
	}
	if v.State == fakecloud.Creating {
		out["status"] = "creating"
	}
	if early := v.ID[len(v.ID)-1]%2 == 0; v.Holder != "" && (early || v.State != fakecloud.Attaching) {
		out["server"] = json.Number(v.Holder)
	}
	return out
}

func (s *Sim) listVolumes(r *http.Request, _ []byte) fakecloud.Reply {
	all := slices.DeleteFunc(s.Volumes(), func(v fakecloud.Volume) bool { return v.Project != "" || uses(r, OtherToken) })
	if r.URL.Query().Has("label_selector") {
		for term := range strings.SplitSeq(r.FormValue("label_selector"), ",") {
			key, want, exact := strings.Cut(term, "=")
			if key == "" {
				return refusal(http.StatusBadRequest, "invalid_input")
			}
			all = slices.DeleteFunc(all, func(v fakecloud.Volume) bool {
				value, has := v.Labels()[key]
				return !has || exact && value != want
			})
		}
	}
	slices.SortFunc(all, func(a, b fakecloud.Volume) int { return cmp.Compare(a.ID, b.ID) })
	// What is no number stands for the default.
	number, _ := strconv.Atoi(r.FormValue("page"))
	size, _ := strconv.Atoi(r.FormValue("per_page"))
	number, size = max(number, 1), min(cmp.Or(size, 25), 50)
	items := []object{}
	for _, v := range fakecloud.Page(s.Cloud, all, number, size) {
		items = append(items, s.volume(v))
	}
	at := object{"page": number, "per_page": size, "previous_page": nil, "next_page": nil, "last_page": nil, "total_entries": len(all)}
	if len(fakecloud.Page(s.Cloud, all, number+1, size)) > 0 {
		at["next_page"] = number + 1
	}
	return fakecloud.OK(object{"volumes": items, "meta": object{"pagination": at}})
}

func (s *Sim) getVolume(r *http.Request, _ []byte) fakecloud.Reply {
	if v, found := s.Volume(r.PathValue("id")); found && v.Project == "" {
		return fakecloud.OK(object{"volume": s.volume(v)})
	}
	return notFound()
}

// action is an attach. Its ID is its place in the list, from 1.
type action struct {
	server, status string
	err            error
}

func (s *Sim) attachVolume(r *http.Request, body []byte) fakecloud.Reply {
	var asked struct {
		Server    json.Number
		Automount bool
	}
	if json.Unmarshal(body, &asked) != nil || asked.Automount {
		return refusal(http.StatusUnprocessableEntity, "invalid_input")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	server, id := asked.Server.String(), len(s.actions)+1
	if slices.Contains(s.actions, action{server: server, status: "running"}) {
		return refusal(http.StatusLocked, "locked")
	}
	err := s.StartAttach(server, r.PathValue("id"), mostVolumes, func(err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.actions[id-1] = (action{server, "success", err}); err != nil {
			s.actions[id-1].status = "error"
		}
	})
	// The statuses of these refusals are not known.
	s.refusals++
	status := []int{http.StatusConflict, http.StatusUnprocessableEntity, http.StatusForbidden}[s.refusals%3]
	switch {
	case errors.Is(err, fakecloud.ErrTaken):
		return refusal(status, "volume_already_attached")
	case errors.Is(err, fakecloud.ErrFull):
		return refusal(status, "limit_exceeded_error")
	case errors.Is(err, fakecloud.ErrAttaching):
		return refusal(http.StatusLocked, "locked")
	case err != nil:
		return notFound()
	}
	s.actions = append(s.actions, action{server: server, status: "running"})
	return fakecloud.Reply{Status: http.StatusCreated, Body: s.actions[id-1].reply(id)}
}

func (a action) reply(id int) object {
	out := object{
		"id": id, "command": "attach_volume", "status": a.status, "progress": 0, "started": created, "finished": nil, "error": nil,
		"resources": []object{{"id": json.Number(a.server), "type": "server"}},
	}
	if a.err != nil {
		out["error"] = object{"code": "unknown_error", "message": a.err.Error()}
	}
	return object{"action": out}
}

func (s *Sim) getAction(r *http.Request, _ []byte) fakecloud.Reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	if id, err := strconv.Atoi(r.PathValue("id")); err == nil && id > 0 && id <= len(s.actions) {
		return fakecloud.OK(s.actions[id-1].reply(id))
	}
	return notFound()
}

func (s *Sim) getServer(r *http.Request, _ []byte) fakecloud.Reply {
	m, found := s.Machine(r.PathValue("id"))
	if !found {
		return notFound()
	}
	private, public := []object{}, object{"floating_ips": []int{}, "ipv4": nil, "ipv6": nil}
	if m.Private.IsValid() {
		private = append(private, object{"ip": m.Private.String(), "network": Network})
	}
	if m.Public.Is4() {
		public["ipv4"] = object{"ip": m.Public.String(), "blocked": false, "dns_ptr": ""}
	} else if m.Public.Is6() {
		public["ipv6"] = object{"ip": netip.PrefixFrom(m.Public, 64).Masked().String(), "blocked": false, "dns_ptr": nil}
	}
	status := "running"
	if m.State != status {
		status = "off"
	}
	return fakecloud.OK(object{"server": object{
		"id": json.Number(m.ID), "name": m.Name, "status": status, "location": location(m.Zone), "private_net": private, "public_net": public,
		"created": created, "labels": object{}, "locked": false, "rescue_enabled": false, "primary_disk_size": 40, "protection": object{"delete": false, "rebuild": false},
		"backup_window": nil, "image": nil, "iso": nil, "included_traffic": nil, "ingoing_traffic": nil, "outgoing_traffic": nil,
		"server_type": object{
			"id": 1, "name": "cx23", "description": "CX23", "architecture": "x86", "cores": 2, "cpu_type": "shared", "memory": 4, "disk": 40,
			"storage_type": "local", "deprecated": false, "locations": []object{}, "prices": []object{},
		},
	}})
}
