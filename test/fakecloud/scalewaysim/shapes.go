package scalewaysim

import (
	"cmp"
	"net/http"
	"net/netip"
	"strconv"

	"etcd-manager/test/fakecloud"
)

type object = map[string]any

const (
	created = "2026-07-30T12:53:27.439581Z"
	mac     = "02:00:00:1a:8b:52"
)

func errorReply(status int, resource, id string) fakecloud.Reply {
	return fakecloud.Reply{Status: status, Body: map[int]object{
		http.StatusBadRequest: {"type": "invalid_arguments", "message": "invalid argument(s)", "details": []object{
			{"argument_name": "volume_id", "reason": "constraint", "help_message": "Volume " + id + " cannot be attached"}}},
		http.StatusUnauthorized: {"type": "denied_authentication", "message": "authentication is denied", "method": "api_key", "reason": "not_found"},
		http.StatusForbidden:    {"type": "permissions_denied", "message": "insufficient permissions", "details": []object{{"action": "read", "resource": resource}}},
		http.StatusNotFound:     {"type": "not_found", "message": "resource is not found", "resource": resource, "resource_id": id},
		http.StatusConflict:     {"type": "transient_state", "message": "resource is in a transient state", "resource": resource, "resource_id": id, "current_state": "in_use"},
		http.StatusPreconditionFailed: {"type": "precondition_failed", "message": "precondition is not respected",
			"precondition": "resource_still_in_use", "help_message": "the volume is in use"},
	}[status]}
}

func volumeJSON(v fakecloud.Volume) object {
	status, references := "in_use", []object{}
	if v.State == fakecloud.Free {
		status = "available"
	}
	if v.Holder != "" && v.State != fakecloud.Releasing {
		references = append(references, object{
			"id": v.ID, "product_resource_type": "instance_server", "product_resource_id": v.Holder,
			"created_at": created, "type": "exclusive", "status": v.State,
		})
	}
	var parent *string
	if v.Snapshot != "" {
		parent = &v.Snapshot
	}
	return object{
		"id": v.ID, "name": v.Name, "type": "sbs_5k", "size": v.Size, "project_id": cmp.Or(v.Project, Project), "created_at": created, "updated_at": created,
		"references": references, "parent_snapshot_id": parent, "status": status, "tags": v.Tags,
		"specs": object{"perf_iops": 5000, "class": "sbs"}, "last_detached_at": nil, "kms_key_id": nil, "zone": v.Zone,
	}
}

// nicsJSON lists the NICs in a new order each time.
func (s *Sim) nicsJSON(srv fakecloud.Machine) []object {
	all, nics := s.nicsOf(srv), []object{}
	for _, i := range s.Perm(len(all)) {
		n, ids := all[i], []string{}
		for _, address := range n.addresses {
			ids = append(ids, idOf(n.id, address))
		}
		nics = append(nics, object{
			"id": n.id, "private_network_id": n.network, "server_id": srv.ID, "mac_address": mac, "state": "available",
			"creation_date": created, "modification_date": created, "zone": srv.Zone, "tags": []string{}, "ipam_ip_ids": ids,
		})
	}
	return nics
}

func (s *Sim) serverJSON(srv fakecloud.Machine) object {
	disks := object{}
	for i, id := range append([]string{srv.ID}, s.VolumesOf(srv.ID)...) {
		disks[strconv.Itoa(i)] = object{"boot": false, "volume_type": "sbs_volume", "id": id, "state": "available", "zone": srv.Zone}
	}
	public := []object{}
	if srv.Public.IsValid() {
		family := map[bool]string{true: "inet", false: "inet6"}[srv.Public.Is4()]
		public = append(public, object{"id": srv.ID, "address": srv.Public, "family": family, "state": "attached"})
	}
	none := []string{}
	return object{
		"id": srv.ID, "name": srv.Name, "arch": "x86_64", "commercial_type": "DEV1-S", "boot_type": "local", "organization": Project,
		"project": Project, "hostname": srv.Name, "image": nil, "volumes": disks, "tags": none, "state": "running", "protected": false,
		"state_detail": "booted", "public_ip": nil, "public_ips": public, "mac_address": mac, "routed_ip_enabled": true, "ipv6": nil,
		"extra_networks": none, "dynamic_ip_required": false, "enable_ipv6": false, "private_ip": nil, "creation_date": created,
		"modification_date": created, "bootscript": nil, "security_group": object{"id": Project, "name": "Default security group"},
		"location": nil, "maintenances": none, "allowed_actions": none, "placement_group": nil, "private_nics": s.nicsJSON(srv),
		"zone": srv.Zone, "filesystems": none, "end_of_service": false, "dns": srv.ID + ".pub.instances.scw.cloud",
	}
}

func ipJSON(srv fakecloud.Machine, kind, resource, network string, address netip.Addr) object {
	bits := 22
	if address.Is6() {
		bits = 64
	}
	prefix := netip.PrefixFrom(address, bits)
	out := object{
		"id": idOf(resource, address), "address": prefix, "project_id": Project, "is_ipv6": address.Is6(), "created_at": created, "updated_at": created,
		"source": object{"subnet_id": network}, "resource": object{"type": kind, "id": resource, "mac_address": mac, "name": srv.Name},
		"tags": []string{}, "reverses": []string{}, "region": srv.Zone[:len(srv.Zone)-2], "zone": nil,
	}
	if network == "" {
		out["source"], out["zone"], out["address"] = object{"zonal": srv.Zone}, srv.Zone, netip.PrefixFrom(address, 32)
		if address.Is6() {
			out["address"] = prefix.Masked()
		}
	}
	return out
}
