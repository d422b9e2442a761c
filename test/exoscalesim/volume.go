package exoscalesim

import (
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
)

const maxAttachments = 5

// Volume is a Block Storage volume.
type Volume struct {
	ID, Name string
	Labels   map[string]string
	GiB      int
	State    string
	Holder   string // An instance's ID.

	linked *Instance // Where OnAttach ran.
}

// DeviceName is the name of the volume's link in /dev/disk/by-id.
func (v Volume) DeviceName() string { return "virtio-" + v.ID[:20] }

// AddVolume makes a free volume of 10 GiB.
func (s *Sim) AddVolume(name string, labels map[string]string) (added Volume) {
	s.event(func() {
		var v *Volume
		s.locked(func() { v = s.newVolume(name, labels, 10) })
		added = s.finishVolume(v)
	})
	return added
}

// Volumes lists the volumes, oldest first.
func (s *Sim) Volumes() (list []Volume) {
	s.locked(func() { list = copies(s.volumes) })
	return list
}

// Attach gives a volume to an instance at once, and reports whether it could.
func (s *Sim) Attach(volume, instance string) (ok bool) {
	s.event(func() {
		var v *Volume
		s.locked(func() {
			if v = s.volume(volume); v != nil && v.State == "detached" {
				v.State, v.Holder, ok = "attaching", instance, true
			}
		})
		ok = ok && s.finishAttach(v, instance) == nil
	})
	return ok
}

// DeleteVolume detaches and deletes a volume at once.
func (s *Sim) DeleteVolume(id string) {
	s.event(func() {
		s.release(id)
		s.locked(func() { s.volumes = slices.DeleteFunc(s.volumes, func(v *Volume) bool { return v.ID == id }) })
	})
}

// SetVolumeState changes nothing but the state, as to "snapshotting" or "error".
func (s *Sim) SetVolumeState(id, state string) { s.locked(func() { s.volume(id).State = state }) }

func (s *Sim) volume(id string) *Volume {
	return find(s.volumes, func(v *Volume) bool { return v.ID == id })
}

func (s *Sim) heldBy(instance string) (ids []string) {
	for _, v := range s.volumes {
		if v.Holder == instance {
			ids = append(ids, v.ID)
		}
	}
	return ids
}

func (s *Sim) newVolume(name string, labels map[string]string, gib int) *Volume {
	v := &Volume{ID: s.newID(), Name: name, Labels: maps.Clone(labels), GiB: gib, State: "creating"}
	s.volumes = append(s.volumes, v)
	return v
}

func (s *Sim) finishVolume(v *Volume) (made Volume) {
	s.locked(func() { made = *v })
	if s.options.OnCreateVolume != nil {
		s.options.OnCreateVolume(made)
	}
	s.locked(func() { v.State = "detached"; made = *v })
	return made
}

func (s *Sim) finishAttach(v *Volume, instance string) (err error) {
	s.locked(func() {
		if v.Holder != instance {
			err = errors.New("the attach was cancelled")
		} else if s.instance(instance) == nil {
			v.State, v.Holder, err = "detached", "", errors.New("the instance is gone")
		}
	})
	if err != nil {
		return err
	}
	if s.options.DeviceDelay == 0 {
		s.link(v, instance)
	}
	s.locked(func() {
		v.State = "attached"
		if s.options.DeviceDelay > 0 {
			s.later(s.options.DeviceDelay, func() { s.link(v, instance) })
		}
	})
	return nil
}

func (s *Sim) link(v *Volume, instance string) {
	var now Volume
	s.locked(func() {
		if i := s.instance(instance); i != nil && v.Holder == instance && v.linked == nil {
			v.linked = new(*i)
			now = *v
		}
	})
	if now.linked != nil && s.options.OnAttach != nil {
		s.options.OnAttach(now, *now.linked)
	}
}

func (s *Sim) release(id string) {
	var v *Volume
	var was Volume
	s.locked(func() {
		if v = s.volume(id); v != nil {
			was = *v
		}
	})
	if was.Holder == "" {
		return
	}
	if was.linked != nil && s.options.OnDetach != nil {
		s.options.OnDetach(was, *was.linked)
	}
	s.locked(func() { v.State, v.Holder, v.linked = "detached", "", nil })
}

func (s *Sim) volumeJSON(v *Volume) object {
	out := object{"id": v.ID, "size": v.GiB, "blocksize": 4096, "state": v.State, "created-at": createdAt}
	if v.Name != "" {
		out["name"] = v.Name
	}
	if len(v.Labels) > 0 {
		out["labels"] = v.Labels
	}
	hidden := s.options.HideHolderInTransit && (v.State == "attaching" || v.State == "detaching")
	if v.Holder != "" && !hidden {
		out["instance"] = object{"id": v.Holder}
	}
	return out
}

func (s *Sim) listVolumes(r request) reply {
	list := []object{}
	for _, v := range s.volumes {
		if id := r.query.Get("instance-id"); id == "" || id == v.Holder {
			list = append(list, s.volumeJSON(v))
		}
	}
	return success(object{"block-storage-volumes": list})
}

func noVolume() reply { return failure(http.StatusNotFound, "Blockstorage Volume not found") }

func (s *Sim) getVolume(r request) reply {
	if v := s.volume(r.ids[0]); v != nil {
		return success(s.volumeJSON(v))
	}
	return noVolume()
}

var strictLabel = regexp.MustCompile(`^[A-Za-z*+!_?-][A-Za-z0-9*+!_?-]{0,127}$`)

func (s *Sim) createVolume(r request) reply {
	for key, value := range r.Labels {
		if s.options.StrictLabels && (!strictLabel.MatchString(key) || !strictLabel.MatchString(value)) {
			return failure(http.StatusBadRequest, "Invalid label %s=%s", key, value)
		}
	}
	if r.Size == 0 {
		return failure(http.StatusBadRequest, "A volume needs a size")
	}
	if s.exceeds(QuotaVolumes, 1) || s.exceeds(QuotaGiB, r.Size) {
		return failure(http.StatusBadRequest, "Block storage quota exceeded")
	}
	v := s.newVolume(r.Name, r.Labels, r.Size)
	return s.begin(v.ID, s.options.OperationDelay, func() error { s.finishVolume(v); return nil })
}

func (s *Sim) attachVolume(r request) reply {
	v, i := s.volume(r.ids[0]), s.instance(r.Instance.ID)
	switch {
	case v == nil:
		return noVolume()
	case i == nil:
		return noInstance()
	case v.State != "detached":
		return s.refuse(v, "Volume is not detached")
	case i.Tiny:
		return s.refuse(v, "Instance type is too small for block storage")
	case len(s.heldBy(i.ID)) >= maxAttachments:
		return s.refuse(v, "Maximum number of attached volumes reached")
	}
	v.State, v.Holder = "attaching", i.ID
	return s.begin(v.ID, s.options.AttachDelay, func() error { return s.finishAttach(v, r.Instance.ID) })
}

func (s *Sim) detachVolume(r request) reply {
	v := s.volume(r.ids[0])
	switch {
	case v == nil:
		return noVolume()
	case v.State != "attached":
		return s.refuse(v, "Volume not attached")
	}
	v.State = "detaching"
	return s.begin(v.ID, s.options.OperationDelay, func() error { s.release(r.ids[0]); return nil })
}

func (s *Sim) refuse(v *Volume, message string) reply {
	switch s.options.Refusal {
	case Refuse409:
		return failure(http.StatusConflict, "%s", message)
	case RefuseInOperation:
		return s.begin(v.ID, s.options.AttachDelay, func() error { return errors.New(message) })
	case RefuseAtOnce:
		op := &operation{id: s.newID(), subject: v.ID, state: "failure", reason: "conflict", message: message}
		s.operations[op.id] = op
		return success(op.json())
	}
	return failure(http.StatusBadRequest, "%s", message)
}
