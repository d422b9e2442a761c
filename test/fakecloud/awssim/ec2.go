package awssim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/test/fakecloud"
)

const (
	mostVolumes = 25
	// Slots count the letters of /dev/xvd? from u, and so reach the root disk's a here.
	rootSlot = 6
)

func deviceName(slot int) string { return fmt.Sprintf("/dev/xvd%c", 'a'+('u'-'a'+slot)%26) }

func labels(v fakecloud.Volume) map[string]string {
	all := v.Labels()
	if v.Name != "" {
		all["Name"] = v.Name
	}
	return all
}

// describeVolumes lists each instance's root disk too, which has the instance's tags.
func (s *Sim) describeVolumes(form url.Values) fakecloud.Reply {
	size, err := strconv.Atoi(cmp.Or(form.Get("MaxResults"), "1000"))
	if err != nil || size < 5 {
		return refuse(http.StatusBadRequest, "InvalidParameterValue", "MaxResults is not valid")
	}
	all := s.Volumes()
	for _, m := range s.Machines() {
		all = append(all, fakecloud.Volume{ID: "vol-f" + m.ID[3:], Zone: m.Zone, Tags: m.Tags, State: fakecloud.Attached, Holder: m.ID, Slot: rootSlot})
	}
	// Of two filters with one name only the last counts, as in moto.
	filters := map[string]string{}
	for i := 1; form.Has(fmt.Sprintf("Filter.%d.Name", i)); i++ {
		filters[form.Get(fmt.Sprintf("Filter.%d.Name", i))] = form.Get(fmt.Sprintf("Filter.%d.Value.1", i))
	}
	after := form.Get("NextToken")
	all = slices.DeleteFunc(all, func(v fakecloud.Volume) bool { return v.ID <= after || !passes(v, filters) })
	slices.SortFunc(all, func(a, b fakecloud.Volume) int { return cmp.Compare(a.ID, b.ID) })
	page, next := fakecloud.Page(s.Cloud, all, 1, size), ""
	if len(page) < len(all) {
		next = leaf("nextToken", page[len(page)-1].ID)
	}
	return succeed("DescribeVolumes", s.volumeSet(page...), next)
}

func passes(v fakecloud.Volume, filters map[string]string) bool {
	for name, value := range filters {
		pattern := regexp.MustCompile("^" + strings.NewReplacer(`\*`, ".*", `\?`, ".?").Replace(regexp.QuoteMeta(value)) + "$")
		matched := name == "availability-zone" && pattern.MatchString(v.Zone)
		for key, has := range labels(v) {
			matched = matched || name == "tag-key" && pattern.MatchString(key) || name == "tag:"+key && pattern.MatchString(has)
		}
		if !matched {
			return false
		}
	}
	return true
}

func (s *Sim) describeVolume(form url.Values) fakecloud.Reply {
	v, found := s.Volume(form.Get("VolumeId.1"))
	switch {
	case form.Has("MaxResults"):
		return refuse(http.StatusBadRequest, "InvalidParameterCombination", "IDs exclude MaxResults")
	case !found:
		return noVolume(form.Get("VolumeId.1"))
	}
	return succeed("DescribeVolumes", s.volumeSet(v))
}

func noVolume(id string) fakecloud.Reply {
	return refuse(http.StatusBadRequest, "InvalidVolume.NotFound", "The volume '"+id+"' does not exist.")
}

func noInstance(id string) fakecloud.Reply {
	return refuse(http.StatusBadRequest, "InvalidInstanceID.NotFound", "The instance ID '"+id+"' does not exist")
}

func (s *Sim) volumeSet(all ...fakecloud.Volume) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var items []string
	for _, v := range all {
		if old, ok := s.stale[v.ID]; ok {
			delete(s.stale, v.ID)
			v.State, v.Holder = old.State, old.Holder
		}
		status, attachment := string(v.State), ""
		if v.Holder != "" {
			status = "in-use"
			attachment = element("item", leaf("volumeId", v.ID), leaf("instanceId", v.Holder), leaf("device", deviceName(v.Slot)),
				leaf("status", strings.Replace(string(v.State), string(fakecloud.Releasing), "detaching", 1)), leaf("deleteOnTermination", s.doomed[v.ID]))
		} else if v.State == fakecloud.Free {
			status = "available"
		}
		var tags []string
		has := labels(v)
		for _, key := range slices.Sorted(maps.Keys(has)) {
			tags = append(tags, element("item", leaf("key", key), leaf("value", has[key])))
		}
		items = append(items, element("item", leaf("volumeId", v.ID), leaf("size", v.Size>>30), leaf("snapshotId", v.Snapshot), leaf("availabilityZone", v.Zone),
			leaf("status", status), element("attachmentSet", attachment), element("tagSet", tags...), leaf("multiAttachEnabled", v.Shared)))
	}
	return element("volumeSet", items...)
}

// attachVolume does not show in the next read, as may be so on EC2.
func (s *Sim) attachVolume(form url.Values) fakecloud.Reply {
	id, instance, device := form.Get("VolumeId"), form.Get("InstanceId"), form.Get("Device")
	slot := 0
	for slot < 26 && deviceName(slot) != device {
		slot++
	}
	if slot == 26 || slot == rootSlot {
		return refuse(http.StatusBadRequest, "InvalidParameterValue", device+" is not a valid EBS device name.")
	}
	before, found := s.Volume(id)
	switch err := s.StartAttachAt(instance, id, slot, mostVolumes, func(error) {}); {
	case errors.Is(err, fakecloud.ErrNoMachine):
		return noInstance(instance)
	case !found:
		return noVolume(id)
	case errors.Is(err, fakecloud.ErrNoVolume):
		return refuse(http.StatusBadRequest, "InvalidVolume.ZoneMismatch", "The volume is not in the instance's availability zone")
	case errors.Is(err, fakecloud.ErrTaken):
		return refuse(http.StatusBadRequest, "VolumeInUse", id+" is already attached to an instance")
	case errors.Is(err, fakecloud.ErrFull):
		return refuse(http.StatusBadRequest, "AttachmentLimitExceeded", "The instance has too many volumes")
	case errors.Is(err, fakecloud.ErrSlotTaken):
		return refuse(http.StatusBadRequest, "InvalidParameterValue", "Attachment point "+device+" is already in use")
	case err != nil:
		return refuse(http.StatusBadRequest, "IncorrectState", err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stale[id] = before
	return succeed("AttachVolume", leaf("volumeId", id), leaf("instanceId", instance), leaf("device", device), leaf("status", "attaching"))
}

func ipv6(m fakecloud.Machine) netip.Addr {
	if m.Private.Is6() {
		return m.Private
	}
	return m.IPv6
}

// describeInstance gives an IPv6 address only on the interface, since the instance need not show it.
func (s *Sim) describeInstance(form url.Values) fakecloud.Reply {
	m, found := s.Machine(form.Get("InstanceId.1"))
	if !found {
		return noInstance(form.Get("InstanceId.1"))
	}
	var private, public, sixes string
	if m.Private.Is4() {
		private = leaf("privateIpAddress", m.Private)
	}
	if m.Public.IsValid() {
		public = leaf("ipAddress", m.Public)
	}
	if ipv6(m).IsValid() {
		sixes = element("item", leaf("ipv6Address", ipv6(m)))
	}
	nic := element("item", element("attachment", leaf("deviceIndex", 0)), private, element("ipv6AddressesSet", sixes))
	instance := element("item", leaf("instanceId", m.ID), element("instanceState", leaf("name", m.State)), private, public, element("networkInterfaceSet", nic))
	return succeed("DescribeInstances", element("reservationSet", element("item", element("instancesSet", instance))))
}
