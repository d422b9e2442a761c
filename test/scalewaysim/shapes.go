package scalewaysim

import (
	"net/http"
	"net/netip"
	"strconv"
)

// object is JSON that is written without the SDK's types, so that a mistake in
// them cannot cancel out.
type object = map[string]any

const (
	created = "2026-07-30T12:53:27.439581Z"
	mac     = "02:00:00:1a:8b:52"
)

func errorReply(status int, resource, id string) reply {
	return reply{status, map[int]object{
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

func volumeJSON(v *volume) object {
	status, references := "in_use", []object{}
	if v.phase == free {
		status = "available"
	}
	if v.holder != "" {
		references = append(references, object{
			"id": v.id, "product_resource_type": "instance_server", "product_resource_id": v.holder,
			"created_at": created, "type": "exclusive", "status": v.phase,
		})
	}
	var parent *string
	if v.Snapshot != "" {
		parent = &v.Snapshot
	}
	return object{
		"id": v.id, "name": v.Name, "type": "sbs_5k", "size": v.Size, "project_id": v.Project, "created_at": created, "updated_at": created,
		"references": references, "parent_snapshot_id": parent, "status": status, "tags": v.Tags,
		"specs": object{"perf_iops": 5000, "class": "sbs"}, "last_detached_at": nil, "kms_key_id": nil, "zone": v.Zone,
	}
}

// nicsJSON lists the NICs in a new order each time.
func (s *Sim) nicsJSON(srv *server) []object {
	nics := []object{}
	for _, i := range s.random.Perm(len(srv.nics)) {
		n, ids := srv.nics[i], []string{}
		for _, address := range n.ips {
			ids = append(ids, address.id)
		}
		nics = append(nics, object{
			"id": n.id, "private_network_id": n.network, "server_id": srv.id, "mac_address": mac, "state": "available",
			"creation_date": created, "modification_date": created, "zone": srv.Zone, "tags": []string{}, "ipam_ip_ids": ids,
		})
	}
	return nics
}

func (s *Sim) serverJSON(srv *server) object {
	disks := object{}
	for i, id := range append([]string{srv.id}, s.volumesOf(srv.id)...) {
		disks[strconv.Itoa(i)] = object{"boot": false, "volume_type": "sbs_volume", "id": id, "state": "available", "zone": srv.Zone}
	}
	public := []object{}
	if srv.Public.IsValid() {
		family := map[bool]string{true: "inet", false: "inet6"}[srv.Public.Is4()]
		public = append(public, object{"id": srv.id, "address": srv.Public, "family": family, "state": "attached"})
	}
	none := []string{}
	return object{
		"id": srv.id, "name": srv.Name, "arch": "x86_64", "commercial_type": "DEV1-S", "boot_type": "local", "organization": Project,
		"project": Project, "hostname": srv.Name, "image": nil, "volumes": disks, "tags": none, "state": "running", "protected": false,
		"state_detail": "booted", "public_ip": nil, "public_ips": public, "mac_address": mac, "routed_ip_enabled": true, "ipv6": nil,
		"extra_networks": none, "dynamic_ip_required": false, "enable_ipv6": false, "private_ip": nil, "creation_date": created,
		"modification_date": created, "bootscript": nil, "security_group": object{"id": Project, "name": "Default security group"},
		"location": nil, "maintenances": none, "allowed_actions": none, "placement_group": nil, "private_nics": s.nicsJSON(srv),
		"zone": srv.Zone, "filesystems": none, "end_of_service": false, "dns": srv.id + ".pub.instances.scw.cloud",
	}
}

func ipJSON(srv *server, kind, resource, network string, a ip) object {
	bits := 22
	if a.address.Is6() {
		bits = 64
	}
	prefix := netip.PrefixFrom(a.address, bits)
	out := object{
		"id": a.id, "address": prefix, "project_id": Project, "is_ipv6": a.address.Is6(), "created_at": created, "updated_at": created,
		"source": object{"subnet_id": network}, "resource": object{"type": kind, "id": resource, "mac_address": mac, "name": srv.Name},
		"tags": []string{}, "reverses": []string{}, "region": srv.Zone[:len(srv.Zone)-2], "zone": nil,
	}
	if network == "" {
		out["source"], out["zone"], out["address"] = object{"zonal": srv.Zone}, srv.Zone, netip.PrefixFrom(a.address, 32)
		if a.address.Is6() {
			out["address"] = prefix.Masked()
		}
	}
	return out
}
