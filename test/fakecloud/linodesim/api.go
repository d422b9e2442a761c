package linodesim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"etcd-manager/test/fakecloud"
)

// mostVolumes is what is left of eight devices beside a root disk and swap.
const mostVolumes = 6

func metadataTokenOf(r *http.Request) string { return "metadata-token-" + r.PathValue("id") }

func wantsJSON(r *http.Request) bool { return r.Header.Get("Accept") == "application/json" }

func (*Sim) metadataToken(r *http.Request, _ []byte) fakecloud.Reply {
	switch {
	case r.Header.Get("Metadata-Token-Expiry-Seconds") == "":
		return fakecloud.Reply{Status: http.StatusBadRequest}
	case wantsJSON(r):
		return fakecloud.Reply{Status: http.StatusOK, Text: fmt.Sprintf("[%q]", metadataTokenOf(r))}
	}
	return fakecloud.Reply{Status: http.StatusOK, Text: metadataTokenOf(r)}
}

func (s *Sim) metadata(r *http.Request, _ []byte) fakecloud.Reply {
	m, found := s.Machine(r.PathValue("id"))
	switch {
	case !found || r.Header.Get("Metadata-Token") != metadataTokenOf(r):
		return fakecloud.Reply{Status: http.StatusUnauthorized}
	case wantsJSON(r):
		return fakecloud.OK(object{"id": json.Number(m.ID), "label": m.Name, "region": m.Zone, "tags": m.Tags})
	}
	return fakecloud.Reply{Status: http.StatusOK, Text: fmt.Sprintf("id: %s\nlabel: %s\nregion: %s\n", m.ID, m.Name, m.Zone)}
}

// sees is false of a volume in another Project, which is then not found rather than forbidden.
func (s *Sim) sees(v fakecloud.Volume) bool { return v.Project == "" && !s.access.Load().Foreign }

// describe names the holder from the start of an attach to the end of a detach, and has no io_ready.
func describe(v fakecloud.Volume) object {
	var holder any
	if v.Holder != "" {
		holder = json.Number(v.Holder)
	}
	status := string(v.State)
	switch v.State {
	case fakecloud.Free, fakecloud.Attaching, fakecloud.Attached, fakecloud.Detaching, fakecloud.Releasing:
		status = "active"
	}
	return object{
		"id": json.Number(v.ID), "label": v.Name, "status": status, "region": v.Zone, "size": v.Size >> 30, "tags": v.Tags,
		"linode_id": holder, "filesystem_path": link("/dev/disk", v), "created": "2018-01-02T03:04:05", "hardware_type": "nvme",
	}
}

func (s *Sim) listVolumes(r *http.Request, _ []byte) fakecloud.Reply {
	number, badNumber := strconv.Atoi(cmp.Or(r.FormValue("page"), "1"))
	size, badSize := strconv.Atoi(cmp.Or(r.FormValue("page_size"), "100"))
	if badNumber != nil || badSize != nil || number < 1 || size < 25 || size > 500 {
		return refusal(http.StatusBadRequest, "Must be 25-500")
	}
	all := []object{}
	for _, v := range s.Volumes() {
		if s.sees(v) {
			all = append(all, describe(v))
		}
	}
	size = min(size, cmp.Or(s.Faults().PageSize, size))
	return fakecloud.OK(object{"data": fakecloud.Page(s.Cloud, all, number, size), "page": number, "pages": max(1, (len(all)+size-1)/size), "results": len(all)})
}

func (s *Sim) getVolume(r *http.Request, _ []byte) fakecloud.Reply {
	v, found := s.Volume(r.PathValue("id"))
	if !found || !s.sees(v) {
		return notFound()
	}
	return fakecloud.OK(describe(v))
}

func (s *Sim) attach(r *http.Request, body []byte) fakecloud.Reply {
	if scopes := s.access.Load().Scopes; scopes != "*" && (!strings.Contains(scopes, "volumes:read_write") || !strings.Contains(scopes, "linodes:read_write")) {
		return refusal(http.StatusUnauthorized, "Your OAuth token is not authorized to use this endpoint.")
	}
	var request map[string]int64 // Which refuses persist_across_boots.
	if json.Unmarshal(body, &request) != nil || len(request) != 1 {
		return refusal(http.StatusBadRequest, "linode_id is required")
	}
	if reply := s.getVolume(r, nil); reply.Status != http.StatusOK {
		return reply
	}
	switch err := s.StartAttach(fmt.Sprint(request["linode_id"]), r.PathValue("id"), mostVolumes, func(error) {}); {
	case errors.Is(err, fakecloud.ErrAttaching):
		return refusal(http.StatusBadRequest, "Linode busy.")
	case errors.Is(err, fakecloud.ErrTaken):
		return refusal(http.StatusBadRequest, "The volume is already attached to a Linode.")
	case err != nil:
		return refusal(http.StatusBadRequest, err.Error())
	}
	return s.getVolume(r, nil)
}

func (s *Sim) instance(r *http.Request) (fakecloud.Machine, bool) {
	m, found := s.Machine(r.PathValue("id"))
	return m, found && !s.access.Load().Foreign
}

// getInstance does not show an address in a VPC.
func (s *Sim) getInstance(r *http.Request, _ []byte) fakecloud.Reply {
	m, found := s.instance(r)
	if !found {
		return notFound()
	}
	addresses := []string{}
	if m.Public.Is4() {
		addresses = append(addresses, m.Public.String())
	}
	return fakecloud.OK(object{"id": json.Number(m.ID), "label": m.Name, "region": m.Zone, "status": "running", "ipv4": addresses})
}

// getAddresses has the private address in a VPC, as under kOps, after a range and not active.
func (s *Sim) getAddresses(r *http.Request, _ []byte) fakecloud.Reply {
	m, found := s.instance(r)
	if !found {
		return notFound()
	}
	id, public, vpc, vpc6 := json.Number(m.ID), []object{}, []object{}, []object{}
	if m.Public.Is4() {
		public = append(public, object{"address": m.Public.String(), "type": "ipv4", "public": true, "linode_id": id})
	}
	if m.Private.IsValid() {
		vpc = append(vpc,
			object{"address": nil, "address_range": "192.0.2.0/28", "active": true, "linode_id": id},
			object{"address": m.Private.String(), "address_range": nil, "active": false, "linode_id": id})
	}
	if m.IPv6.IsValid() {
		vpc6 = append(vpc6, object{"address": nil, "ipv6_addresses": []object{{"slaac_address": m.IPv6.String()}}, "linode_id": id})
	}
	return fakecloud.OK(object{"ipv4": object{"public": public, "private": []object{}, "vpc": vpc}, "ipv6": object{"vpc": vpc6}})
}
