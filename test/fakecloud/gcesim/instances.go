package gcesim

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"etcd-manager/test/fakecloud"
)

const mostDisks = 127

func nameOf(m fakecloud.Machine) string { return cmp.Or(m.Name, m.ID) }

func (s *Sim) instance(r *http.Request) (fakecloud.Machine, bool) {
	for _, m := range slices.Backward(s.Machines()) {
		if m.Zone == r.PathValue("zone") && nameOf(m) == r.PathValue("name") {
			return m, true
		}
	}
	return fakecloud.Machine{}, false
}

func (s *Sim) getInstance(r *http.Request, _ []byte) fakecloud.Reply {
	m, found := s.instance(r)
	if !found {
		return notFound(r.URL.Path)
	}
	disks := []object{{"source": zonesURL + m.Zone + "/disks/" + nameOf(m), "deviceName": "persistent-disk-0", "boot": true, "autoDelete": true, "mode": "READ_WRITE"}}
	for _, v := range s.Volumes() {
		if a := s.attachment(v); v.Holder == m.ID && v.State == fakecloud.Attached {
			disks = append(disks, object{"source": diskURL(v), "deviceName": a.DeviceName, "autoDelete": a.AutoDelete, "mode": "READ_WRITE"})
		}
	}
	nic := object{"name": "nic0", "network": projectURL + "/global/networks/" + Network}
	if m.Private.IsValid() {
		nic["networkIP"] = m.Private.String()
	}
	if m.IPv6.IsValid() {
		nic["ipv6Address"] = m.IPv6.String()
	}
	if m.Public.IsValid() {
		nic["accessConfigs"] = []object{{"type": "ONE_TO_ONE_NAT", "natIP": m.Public.String()}}
	}
	status := "RUNNING"
	if m.State != "running" {
		status = "TERMINATED"
	}
	return fakecloud.OK(object{"kind": "compute#instance", "name": nameOf(m), "zone": zonesURL + m.Zone, "status": status, "disks": disks, "networkInterfaces": []object{nic}})
}

func (s *Sim) attachDisk(r *http.Request, body []byte) fakecloud.Reply {
	var asked struct {
		Source, DeviceName, Mode string
		AutoDelete, ForceAttach  bool
	}
	if json.Unmarshal(body, &asked) != nil || asked.Mode != "READ_WRITE" || asked.ForceAttach || r.URL.Query().Has("forceAttach") {
		return invalid("resource")
	}
	if !s.allows("compute.disks.use") {
		return forbidden("compute.disks.use")
	}
	m, found := s.instance(r)
	all := s.Volumes()
	i := slices.IndexFunc(all, func(v fakecloud.Volume) bool {
		return strings.HasSuffix(diskURL(v), "/"+strings.TrimPrefix(asked.Source, "https://www.googleapis.com/"))
	})
	if !found || i < 0 {
		return notFound(asked.Source)
	}
	name := "operation-" + cmp.Or(r.URL.Query().Get("requestId"), s.NewID())
	if repeated := s.operation(name); repeated != nil {
		return fakecloud.OK(repeated)
	}
	v, pending := all[i], object{"kind": "compute#operation", "name": name, "status": "PENDING"}
	end := func(err error) { s.locked(func() { s.operations[name] = finished(name, err) }) }
	s.locked(func() { s.operations[name] = pending })
	if v.State == fakecloud.Free {
		s.SetAttachment(v.ID, Attachment{cmp.Or(asked.DeviceName, "persistent-disk-1"), asked.AutoDelete})
	}
	err := s.StartAttach(m.ID, v.ID, mostDisks, end)
	if errors.Is(err, fakecloud.ErrTaken) && s.refusesAtOnce() {
		s.locked(func() { delete(s.operations, name) })
		return refusal(http.StatusBadRequest, "resourceInUseByAnotherResource", inUse)
	} else if err != nil {
		end(err)
	}
	return fakecloud.OK(pending)
}

const inUse = "The disk resource is already being used by another instance"

// refusesAtOnce takes turns, since a refusal may come in the reply or only in the operation.
func (s *Sim) refusesAtOnce() (yes bool) {
	s.locked(func() { s.refusals++; yes = s.refusals%2 == 0 })
	return yes
}

func finished(name string, err error) object {
	op := object{"kind": "compute#operation", "name": name, "status": "DONE"}
	if err == nil {
		return op
	}
	cause := object{"code": "INTERNAL_ERROR", "message": err.Error()}
	switch {
	case errors.Is(err, fakecloud.ErrTaken):
		cause = object{"code": "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "message": inUse}
	case errors.Is(err, fakecloud.ErrAttaching):
		cause["code"] = "RESOURCE_OPERATION_RATE_EXCEEDED"
	case errors.Is(err, fakecloud.ErrNoVolume):
		cause["code"] = "RESOURCE_NOT_FOUND"
	}
	op["error"], op["httpErrorStatusCode"] = object{"errors": []object{cause}}, http.StatusBadRequest
	return op
}

func (s *Sim) operation(name string) (op object) {
	s.locked(func() { op = s.operations[name] })
	return op
}

func (s *Sim) getOperation(r *http.Request, _ []byte) fakecloud.Reply {
	if op := s.operation(r.PathValue("name")); op != nil {
		return fakecloud.OK(op)
	}
	return notFound(r.URL.Path)
}

func (s *Sim) testPermissions(_ *http.Request, body []byte) fakecloud.Reply {
	var asked struct{ Permissions []string }
	if json.Unmarshal(body, &asked) != nil {
		return invalid("permissions")
	}
	if held := slices.DeleteFunc(asked.Permissions, func(p string) bool { return !s.allows(p) }); len(held) > 0 {
		return fakecloud.OK(object{"permissions": held})
	}
	return fakecloud.OK(object{})
}
