package azuresim

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"etcd-manager/test/fakecloud"
)

// resourceID is that of something in a group, which is spelt as given.
func resourceID(group, path string) string {
	return "/subscriptions/" + Subscription + "/resourceGroups/" + group + "/providers/Microsoft." + path
}

// scaleSet has an underscore, which also parts a set's name from an instance's number.
const scaleSet = "Control_Plane.masters"

// machineID ends in the given name for an instance of the set.
func (s *Sim) machineID(group, id, name string) string {
	if s.Options().Standalone {
		return resourceID(group, "Compute/virtualMachines/"+id)
	}
	return resourceID(group, "Compute/virtualMachineScaleSets/"+scaleSet+"/virtualMachines/"+name)
}

// place splits eastus-1 into a region and a zone.
func place(name string) (location, zone string) {
	location, zone, _ = strings.Cut(name, "-")
	return location, zone
}

// guest checks a request to the metadata service.
func (s *Sim) guest(r *http.Request) (m fakecloud.Machine, status int) {
	m, found := s.Machine(r.PathValue("machine"))
	switch {
	case !found:
		return m, http.StatusNotFound
	case r.Header.Get("Metadata") != "true", r.Header.Get("X-Forwarded-For") != "":
		return m, http.StatusBadRequest
	case !s.allow(metadata, m.ID):
		return m, http.StatusTooManyRequests
	}
	return m, http.StatusOK
}

// metadata never catches up with an attach.
func (s *Sim) metadata(r *http.Request, _ []byte) fakecloud.Reply {
	m, status := s.guest(r)
	if status != http.StatusOK {
		return fakecloud.Reply{Status: status}
	}
	location, zone := place(m.Zone)
	set, name := scaleSet, scaleSet+"_"+m.ID
	if s.Options().Standalone {
		set, name = "", m.ID
	}
	family := func(address netip.Addr) object {
		if !address.IsValid() {
			return object{"ipAddress": []object{}}
		}
		return object{"ipAddress": []object{{"privateIpAddress": address, "publicIpAddress": ""}}}
	}
	return fakecloud.OK(object{
		"compute": object{
			"azEnvironment": "AzurePublicCloud", "subscriptionId": Subscription, "resourceGroupName": Group, "resourceId": s.machineID(Group, m.ID, m.ID),
			"vmScaleSetName": set, "name": name, "location": strings.ToUpper(location), "zone": zone,
			"osProfile": object{"computerName": m.Name}, "storageProfile": object{"dataDisks": []object{}},
		},
		"network": object{"interface": []object{{"ipv4": family(m.Private), "ipv6": family(m.IPv6)}}},
	})
}

func (s *Sim) token(r *http.Request, _ []byte) fakecloud.Reply {
	if _, status := s.guest(r); status != http.StatusOK {
		return fakecloud.Reply{Status: status}
	}
	token := "for-another-audience"
	if r.URL.Query().Get("resource") == "https://management.azure.com/" {
		token = s.goodToken()
	}
	return fakecloud.OK(object{"access_token": token, "expires_in": "86400", "token_type": "Bearer"})
}

// onMachine finds the machine that a path names, and charges one of its limits.
func (s *Sim) onMachine(l limit, answer func(fakecloud.Machine, []byte) fakecloud.Reply) handler {
	return func(r *http.Request, body []byte) fakecloud.Reply {
		m, found := s.Machine(r.PathValue("machine"))
		if set := r.PathValue("set"); !found || set != "" && !strings.EqualFold(set, scaleSet) {
			return refusal(http.StatusNotFound, "NotFound", "The entity was not found in this Azure location.")
		}
		if !s.allow(l, m.ID) {
			reply := refusal(http.StatusTooManyRequests, "OperationNotAllowed", "Too many requests have been received for this machine.")
			reply.Header = http.Header{"Retry-After": {fmt.Sprint(60 / l.perMinute)}}
			return reply
		}
		return answer(m, body)
	}
}

func (s *Sim) getMachine(m fakecloud.Machine, _ []byte) fakecloud.Reply {
	state, entries, deletion := "Succeeded", []object{}, "Detach"
	if s.Options().DeleteWithMachine {
		deletion = "Delete"
	}
	for _, v := range s.listed(m.ID) {
		if v.State == fakecloud.Attaching {
			state = "Updating"
		}
		entries = append(entries, object{
			"lun": v.Slot, "name": v.Name, "createOption": "Attach", "caching": "None", "deleteOption": deletion, "toBeDetached": v.State == fakecloud.Detaching,
			"managedDisk": object{"id": resourceID(strings.ToLower(Group), "Compute/disks/"+v.Name), "storageAccountType": "StandardSSD_LRS"},
		})
	}
	return fakecloud.OK(object{"id": s.machineID(Group, m.ID, m.ID), "etag": fmt.Sprintf(`"%d"`, len(entries)), "properties": object{
		"provisioningState": state, "storageProfile": object{"dataDisks": entries},
		"networkProfile": object{"networkInterfaces": []object{{"id": resourceID(Group, "Network/networkInterfaces/"+m.ID)}}},
	}})
}

// interfaceJSON puts the primary address last.
func interfaceJSON(m fakecloud.Machine) object {
	var configurations []object
	if m.IPv6.IsValid() {
		configurations = append(configurations, object{"properties": object{"primary": false, "privateIPAddress": m.IPv6}})
	}
	primary := object{"primary": true, "privateIPAddress": m.Private}
	if m.Public.IsValid() {
		primary["publicIPAddress"] = object{"id": resourceID(Group, "Network/publicIPAddresses/"+m.ID)}
	}
	if m.Private.IsValid() {
		configurations = append(configurations, object{"properties": object{"primary": false, "privateIPAddress": "192.0.2.1"}})
	}
	return object{"properties": object{"primary": true, "ipConfigurations": append(configurations, object{"properties": primary})}}
}

func (*Sim) listInterfaces(m fakecloud.Machine, _ []byte) fakecloud.Reply {
	return fakecloud.OK(object{"value": []object{interfaceJSON(m)}})
}

func (*Sim) getInterface(m fakecloud.Machine, _ []byte) fakecloud.Reply {
	return fakecloud.OK(interfaceJSON(m))
}
