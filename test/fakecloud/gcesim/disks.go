package gcesim

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"etcd-manager/test/fakecloud"
)

const (
	projectURL = "https://www.googleapis.com/compute/v1/projects/" + Project
	zonesURL   = projectURL + "/zones/"
)

var term = regexp.MustCompile(`^\(?(name|labels\.[^ ]+) = "([^"]*)"(?:\) ?|$)`)

// page applies a listing's filter, and cuts a page out of the rest. Its token is the last name, as Google's is.
func (s *Sim) page(r *http.Request, inZone func(string) bool) (disks []fakecloud.Volume, reply object, ok bool) {
	position := func(v fakecloud.Volume) string { return v.Zone + "/" + v.Name + "/" + v.ID }
	after, err := base64.StdEncoding.DecodeString(r.FormValue("pageToken"))
	disks = slices.DeleteFunc(s.Volumes(), func(v fakecloud.Volume) bool {
		return !inZone(v.Zone) || v.Project != "" || position(v) <= string(after)
	})
	for filter := r.FormValue("filter"); filter != ""; {
		match := term.FindStringSubmatch(filter)
		if match == nil {
			return nil, nil, false
		}
		filter = filter[len(match[0]):]
		disks = slices.DeleteFunc(disks, func(v fakecloud.Volume) bool {
			if key, ok := strings.CutPrefix(match[1], "labels."); ok {
				return v.Labels()[key] != match[2]
			}
			return v.Name != match[2]
		})
	}
	slices.SortFunc(disks, func(a, b fakecloud.Volume) int { return cmp.Compare(position(a), position(b)) })
	page, reply := fakecloud.Page(s.Cloud, disks, 1, 500), object{}
	if len(page) < len(disks) {
		reply["nextPageToken"] = base64.StdEncoding.EncodeToString([]byte(position(page[len(page)-1])))
	}
	return page, reply, err == nil
}

func invalid(field string) fakecloud.Reply {
	return refusal(http.StatusBadRequest, "invalid", "Invalid value for field '"+field+"'.")
}

func (s *Sim) listDisks(r *http.Request, _ []byte) fakecloud.Reply {
	disks, reply, ok := s.page(r, func(zone string) bool { return zone == r.PathValue("zone") })
	if !ok {
		return invalid("filter")
	}
	var items []object
	for _, v := range disks {
		d := s.disk(v)
		if r.PathValue("version") == "beta" {
			s.locked(func() { d["multiWriter"] = s.multiWriter[v.ID] })
		}
		items = append(items, d)
	}
	if reply["kind"] = "compute#diskList"; len(items) > 0 {
		reply["items"] = items
	}
	return fakecloud.OK(reply)
}

// listAllDisks answers 200 while a zone is down, if it is asked to.
func (s *Sim) listAllDisks(r *http.Request, _ []byte) fakecloud.Reply {
	var down string
	if f := s.Faults(); f.Outage != 0 {
		down = f.OutageZone
	}
	disks, reply, ok := s.page(r, func(zone string) bool { return zone != down })
	if !ok {
		return invalid("filter")
	}
	warning := func(code string) object { return object{"warning": object{"code": code, "message": code}} }
	scopes := object{"regions/us-east1": warning("NO_RESULTS_ON_PAGE"), "zones/asia-east1-a": warning("NO_RESULTS_ON_PAGE")}
	byZone := map[string][]object{}
	for _, v := range disks {
		byZone[v.Zone] = append(byZone[v.Zone], s.disk(v))
		scopes["zones/"+v.Zone] = object{"disks": byZone[v.Zone]}
	}
	if down != "" && r.FormValue("returnPartialSuccess") != "true" {
		return s.Failure(fakecloud.Call{}, http.StatusServiceUnavailable)
	} else if down != "" {
		scopes["zones/"+down], reply["unreachables"] = warning("UNREACHABLE"), []string{zonesURL + down}
	}
	reply["kind"], reply["items"] = "compute#diskAggregatedList", scopes
	return fakecloud.OK(reply)
}

// disk names its user from the start of an attach to the end of a detach, and says nothing more of either.
func (s *Sim) disk(v fakecloud.Volume) object {
	d := object{
		"kind": "compute#disk", "id": v.ID, "name": v.Name, "zone": zonesURL + v.Zone, "selfLink": diskURL(v),
		"status": "READY", "sizeGb": fmt.Sprint(v.Size >> 30), "type": zonesURL + v.Zone + "/diskTypes/pd-ssd",
	}
	if v.State == fakecloud.Creating {
		d["status"] = "CREATING"
	}
	if len(v.Tags) > 0 {
		d["labels"] = v.Labels()
	}
	if v.Snapshot != "" {
		d["sourceSnapshotId"] = v.Snapshot
	}
	if v.Shared {
		d["accessMode"] = "READ_WRITE_MANY"
	}
	if v.Holder != "" {
		m, _ := s.Machine(v.Holder)
		d["users"] = []string{zonesURL + v.Zone + "/instances/" + cmp.Or(m.Name, v.Holder)}
		// The fake cloud keeps no times, so this stands for one: it differs between namesakes.
		d["lastAttachTimestamp"] = fmt.Sprintf("2026-01-01T00:00:00.%09d-08:00", crc32.ChecksumIEEE([]byte(v.Holder))%1e9)
	}
	return d
}

func diskURL(v fakecloud.Volume) string { return zonesURL + v.Zone + "/disks/" + v.Name }
