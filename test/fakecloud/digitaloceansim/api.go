package digitaloceansim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/test/fakecloud"
)

const (
	mostVolumes = 15
	created     = "2026-01-01T00:00:00Z"
)

// spell writes tags as DigitalOcean does, in which a key keeps the capitals of its first use.
func spell(tags []string, key func(string) string) []string {
	spelt := []string{}
	for _, tag := range tags {
		k, value, has := strings.Cut(tag, "=")
		if k = key(k); has {
			k += ":" + value
		}
		spelt = append(spelt, k)
	}
	return spelt
}

// shown are the tags that the API shows to this token.
func (s *Sim) shown(tags []string) []string {
	if s.lacks("tag:read") {
		return []string{}
	}
	return spell(tags, strings.ToUpper)
}

func regionJSON(slug string) object {
	return object{"name": slug, "slug": slug, "features": []string{"storage"}, "available": true, "sizes": []string{}}
}

func (s *Sim) volumeJSON(v fakecloud.Volume) object {
	var holders []json.Number // Null, for a volume that is free.
	if v.Holder != "" && (v.State != fakecloud.Attaching || s.early) {
		holders = []json.Number{json.Number(v.Holder)}
	}
	return object{
		"id": v.ID, "name": v.Name, "description": "", "size_gigabytes": v.Size >> 30, "created_at": created,
		"region": regionJSON(v.Zone), "droplet_ids": holders, "tags": s.shown(v.Tags),
	}
}

// visible leaves out another team's volumes, and one that is being made, for which the API has no word.
func (s *Sim) visible() []fakecloud.Volume {
	return slices.DeleteFunc(s.Volumes(), func(v fakecloud.Volume) bool { return v.Project != "" || v.State == fakecloud.Creating })
}

func (s *Sim) listVolumes(r *http.Request, _ []byte) fakecloud.Reply {
	number, _ := strconv.Atoi(r.URL.Query().Get("page"))
	size, _ := strconv.Atoi(r.URL.Query().Get("per_page"))
	number, size = max(number, 1), min(cmp.Or(max(size, 0), 20), 200)
	all, found, links := s.visible(), []object{}, object{}
	slices.SortFunc(all, func(a, b fakecloud.Volume) int { return cmp.Compare(a.ID, b.ID) })
	for _, v := range fakecloud.Page(s.Cloud, all, number, size) {
		found = append(found, s.volumeJSON(v))
	}
	if len(fakecloud.Page(s.Cloud, all, number+1, size)) > 0 {
		links["pages"] = object{"next": fmt.Sprintf("https://api.digitalocean.com/v2/volumes?page=%d&per_page=%d", number+1, size)}
	}
	return fakecloud.OK(object{"volumes": found, "links": links, "meta": object{"total": len(all)}})
}

func (s *Sim) getVolume(r *http.Request, _ []byte) fakecloud.Reply {
	v, found := s.Volume(r.PathValue("id"))
	if !found || v.Project != "" {
		return notFound()
	}
	return fakecloud.OK(object{"volume": s.volumeJSON(v)})
}

type action struct{ volume, droplet, status string }

func (a action) reply(status, id int) fakecloud.Reply {
	return fakecloud.Reply{Status: status, Body: object{"action": object{
		"id": id, "status": a.status, "type": "attach_volume", "started_at": created, "resource_id": nil, "resource_type": "volume",
	}}}
}

func (s *Sim) attach(r *http.Request, body []byte) fakecloud.Reply {
	var request struct {
		Type    string `json:"type"`
		Droplet int64  `json:"droplet_id"`
	}
	if json.Unmarshal(body, &request) != nil || request.Type != "attach" {
		return refusal(http.StatusUnprocessableEntity, "The simulator only attaches.")
	}
	a := action{r.PathValue("id"), strconv.FormatInt(request.Droplet, 10), "in-progress"}
	// Held until the action is listed, so that it cannot end before, and no other can begin.
	s.mu.Lock()
	defer s.mu.Unlock()
	err, id := fakecloud.ErrAttaching, len(s.actions)+1
	if !slices.ContainsFunc(s.actions, func(other action) bool { return other.droplet == a.droplet && other.status == a.status }) {
		err = s.StartAttach(a.droplet, a.volume, mostVolumes, func(err error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.actions[id-1].status = "completed"; err != nil {
				s.actions[id-1].status = "errored"
			}
		})
	}
	switch {
	case errors.Is(err, fakecloud.ErrAttaching):
		return refusal(http.StatusUnprocessableEntity, "Droplet already has a pending event.")
	case errors.Is(err, fakecloud.ErrTaken):
		return refusal(http.StatusUnprocessableEntity, "This volume is already attached")
	case errors.Is(err, fakecloud.ErrFull):
		return refusal(http.StatusUnprocessableEntity, "cannot attach more volumes to the Droplet")
	case err != nil:
		return notFound()
	}
	s.actions = append(s.actions, a)
	return a.reply(http.StatusAccepted, id)
}

func (s *Sim) getAction(r *http.Request, _ []byte) fakecloud.Reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	id, _ := strconv.Atoi(r.PathValue("action"))
	if id < 1 || id > len(s.actions) || s.actions[id-1].volume != r.PathValue("id") {
		return notFound()
	}
	return s.actions[id-1].reply(http.StatusOK, id)
}

func networks(kind string, address netip.Addr) []object {
	if !address.IsValid() {
		return []object{}
	}
	return []object{{"ip_address": address, "type": kind}}
}

func (s *Sim) getDroplet(r *http.Request, _ []byte) fakecloud.Reply {
	m, found := s.Machine(r.PathValue("id"))
	if !found {
		return notFound()
	}
	size := object{
		"slug": "s-2vcpu-4gb", "memory": 4096, "vcpus": 2, "disk": 80, "transfer": 4, "price_monthly": 24, "price_hourly": 0.04,
		"regions": []string{m.Zone}, "available": true, "description": "Basic",
	}
	return fakecloud.OK(object{"droplet": object{
		"id": json.Number(m.ID), "name": m.Name, "memory": 4096, "vcpus": 2, "disk": 80, "locked": false, "status": "active", "created_at": created,
		"features": []string{}, "backup_ids": []int{}, "next_backup_window": nil, "snapshot_ids": []int{}, "image": object{},
		"volume_ids": append([]string{}, s.VolumesOf(m.ID)...), "size": size, "size_slug": size["slug"], "region": regionJSON(m.Zone), "tags": s.shown(m.Tags),
		"networks": object{"v4": append(networks("public", m.Public), networks("private", m.Private)...), "v6": networks("public", m.IPv6)},
	}})
}

func (s *Sim) metadata(r *http.Request, _ []byte) fakecloud.Reply {
	m, found := s.Machine(r.PathValue("id"))
	if !found {
		return fakecloud.Reply{Status: http.StatusNotFound}
	}
	interfaces := object{"public": []object{{"ipv4": object{"ip_address": m.Public}, "ipv6": object{"ip_address": m.IPv6}, "type": "public"}}}
	if m.Private.IsValid() {
		interfaces["private"] = []object{{"ipv4": object{"ip_address": m.Private}, "type": "private"}}
	}
	return fakecloud.OK(object{"droplet_id": json.Number(m.ID), "hostname": m.Name, "region": m.Zone, "tags": spell(m.Tags, strings.ToLower), "interfaces": interfaces})
}
