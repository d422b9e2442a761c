package azuresim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"etcd-manager/test/fakecloud"
)

const (
	// mostDisks is the limit of a small machine.
	mostDisks = 8
	// publicURL is in every link, wherever the simulator is served.
	publicURL = "https://management.azure.com"
)

func (s *Sim) diskJSON(v fakecloud.Volume) object {
	location, zone := place(v.Zone)
	s.mu.Lock()
	moved := time.Unix(int64(s.moves[v.ID]), 0).UTC()
	s.mu.Unlock()
	properties := object{
		"uniqueId": v.ID, "diskState": "Unattached", "provisioningState": "Succeeded", "diskSizeBytes": v.Size,
		"creationData": object{"createOption": "Empty"}, "LastOwnershipUpdateTime": moved,
	}
	d := object{"id": resourceID(strings.ToUpper(Group), "Compute/disks/"+v.Name), "name": v.Name, "location": location, "tags": v.Labels(), "properties": properties}
	switch {
	case v.State == fakecloud.Creating:
		properties["provisioningState"] = "Creating"
	case v.State == fakecloud.Free, v.State == fakecloud.Attaching && !s.early:
	case v.Holder == "":
		properties["diskState"] = "ActiveSAS"
	default:
		properties["diskState"], d["managedBy"] = "Attached", s.machineID(strings.ToUpper(Group), v.Holder, scaleSet+"_"+v.Holder)
	}
	if zone != "" {
		d["zones"] = []string{zone}
	}
	if v.Shared {
		properties["maxShares"] = 2
	}
	if v.Snapshot != "" {
		properties["creationData"] = object{"createOption": "Copy", "sourceResourceId": resourceID(Group, "Compute/snapshots/"+v.Snapshot)}
	}
	return d
}

// inGroup takes a volume's project for its resource group.
func (s *Sim) inGroup() []fakecloud.Volume {
	return slices.DeleteFunc(s.Volumes(), func(v fakecloud.Volume) bool { return v.Project != "" })
}

func (s *Sim) listDisks(r *http.Request, _ []byte) fakecloud.Reply {
	const pageSize = 500
	number, _ := strconv.Atoi(r.URL.Query().Get("$skiptoken"))
	all, disks := s.inGroup(), []object{}
	slices.SortFunc(all, func(a, b fakecloud.Volume) int { return cmp.Compare(a.ID, b.ID) })
	for _, v := range fakecloud.Page(s.Cloud, all, number+1, pageSize) {
		disks = append(disks, s.diskJSON(v))
	}
	page := object{"value": disks}
	if len(fakecloud.Page(s.Cloud, all, number+2, pageSize)) > 0 {
		page["nextLink"] = fmt.Sprintf("%s%s?api-version=%s&%%24skiptoken=%d", publicURL, resourceID(Group, "Compute/disks"), r.URL.Query().Get("api-version"), number+1)
	}
	return fakecloud.OK(page)
}

func (s *Sim) diskByID(id string) (fakecloud.Volume, bool) {
	for _, v := range s.inGroup() {
		if strings.EqualFold(id, resourceID(Group, "Compute/disks/"+v.Name)) {
			return v, true
		}
	}
	return fakecloud.Volume{}, false
}

func (s *Sim) getDisk(r *http.Request, _ []byte) fakecloud.Reply {
	if v, found := s.diskByID(r.URL.Path); found {
		return fakecloud.OK(s.diskJSON(v))
	}
	return refusal(http.StatusNotFound, "ResourceNotFound", "The resource "+r.PathValue("disk")+" was not found.")
}

// listed is a machine's list of disks: its own, and those that it failed to get.
func (s *Sim) listed(machine string) []fakecloud.Volume {
	list := slices.DeleteFunc(s.Volumes(), func(v fakecloud.Volume) bool { return v.Holder != machine })
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, failed := range s.failed[machine] {
		if !slices.ContainsFunc(list, func(v fakecloud.Volume) bool { return v.Name == failed.Name || v.Slot == failed.Slot }) {
			list = append(list, failed)
		}
	}
	return list
}

type entry struct {
	DiskID      string `json:"diskId"`
	ManagedDisk struct {
		ID string `json:"id"`
	} `json:"managedDisk"`
	LUN *int `json:"lun"`
}

func (s *Sim) attachOne(m fakecloud.Machine, body []byte) fakecloud.Reply {
	var request struct {
		Attach []entry `json:"dataDisksToAttach"`
	}
	switch {
	case s.Options().ListOnly:
		return refusal(http.StatusBadRequest, "OperationNotAllowed", "This operation is not supported for this machine.")
	case json.Unmarshal(body, &request) != nil || len(request.Attach) != 1:
		return refusal(http.StatusBadRequest, "InvalidParameter", "The simulator attaches one disk at a time.")
	}
	return s.attach(m, request.Attach[0].DiskID, request.Attach[0].LUN)
}

// replaceList detaches every disk that the new list leaves out.
func (s *Sim) replaceList(m fakecloud.Machine, body []byte) fakecloud.Reply {
	var request struct {
		Properties struct{ StorageProfile struct{ DataDisks []entry } }
	}
	if json.Unmarshal(body, &request) != nil {
		return refusal(http.StatusBadRequest, "InvalidRequestContent", "The request is no JSON.")
	}
	left, reply := s.VolumesOf(m.ID), fakecloud.OK(object{})
	for _, e := range request.Properties.StorageProfile.DataDisks {
		v, _ := s.diskByID(e.ManagedDisk.ID)
		if i := slices.Index(left, v.ID); i >= 0 {
			left = slices.Delete(left, i, i+1)
		} else {
			reply = s.attach(m, e.ManagedDisk.ID, e.LUN)
		}
	}
	for _, id := range left {
		s.Detach(id)
	}
	return reply
}

// attach refuses a disk that is another machine's only in the operation.
func (s *Sim) attach(m fakecloud.Machine, diskID string, lun *int) fakecloud.Reply {
	v, found := s.diskByID(diskID)
	if !found {
		return refusal(http.StatusNotFound, "NotFound", "Disk "+diskID+" is not found.")
	}
	v.Slot = *cmp.Or(lun, new(fakecloud.AnySlot))
	err := fakecloud.ErrSlotTaken
	number := s.startOperation()
	if !slices.ContainsFunc(s.listed(m.ID), func(other fakecloud.Volume) bool { return other.Slot == v.Slot && other.Name != v.Name }) {
		err = s.StartAttachAt(m.ID, v.ID, v.Slot, mostDisks, func(err error) { s.endOperation(number, err, "OperationPreempted") })
	}
	switch {
	case errors.Is(err, fakecloud.ErrSlotTaken):
		return refusal(http.StatusBadRequest, "InvalidParameter", fmt.Sprintf("A disk at LUN %d already exists.", v.Slot))
	case errors.Is(err, fakecloud.ErrNoVolume):
		return refusal(http.StatusBadRequest, "BadRequest", "Disk "+diskID+" is not in the same zone as the machine.")
	case errors.Is(err, fakecloud.ErrFull):
		return refusal(http.StatusConflict, "OperationNotAllowed", fmt.Sprintf("A machine of this size takes at most %d data disks.", mostDisks))
	case errors.Is(err, fakecloud.ErrTaken) && v.Holder != m.ID:
		s.endOperation(number, fmt.Errorf("disk %s is attached to another machine", v.Name), "ConflictingUserInput")
	case err != nil:
		return refusal(http.StatusConflict, "Conflict", "The request failed due to conflict with a concurrent request.")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.moves[v.ID]++
		s.failed[m.ID] = slices.DeleteFunc(s.failed[m.ID], func(other fakecloud.Volume) bool { return other.Name == v.Name })
	} else if lun != nil {
		s.failed[m.ID] = append(s.failed[m.ID], fakecloud.Volume{Name: v.Name, Slot: v.Slot})
	}
	link := fmt.Sprintf("%s/subscriptions/%s/providers/Microsoft.Compute/locations/eastus/operations/%d?api-version=2024-03-01", publicURL, Subscription, number)
	return fakecloud.Reply{Status: http.StatusAccepted, Header: http.Header{"Azure-Asyncoperation": {link}, "Retry-After": {"1"}}}
}

func (s *Sim) startOperation() (number int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.operations = append(s.operations, object{"status": "InProgress"})
	return len(s.operations) - 1
}

func (s *Sim) endOperation(number int, err error, code string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.operations[number] = object{"status": "Succeeded"}
	if err != nil {
		s.operations[number] = object{"status": "Failed", "error": object{"code": code, "message": err.Error()}}
	}
}

func (s *Sim) getOperation(r *http.Request, _ []byte) fakecloud.Reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	number, err := strconv.Atoi(r.PathValue("number"))
	if err != nil || number < 0 || number >= len(s.operations) {
		return refusal(http.StatusNotFound, "NotFound", "There is no such operation.")
	}
	return fakecloud.Reply{Status: http.StatusOK, Body: s.operations[number], Header: http.Header{"Retry-After": {"2"}}}
}
