package exoscalesim

import (
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"

	"etcd-manager/test/fakecloud"
)

const maxAttachments = 5

// AddLabelled makes a free volume of 10 GiB as the API would, with OnCreateVolume.
func (s *Sim) AddLabelled(name string, labels map[string]string) (added fakecloud.Volume) {
	s.event(func() { added = s.finishVolume(s.newVolume(name, labels, 10)) })
	return added
}

func (s *Sim) newVolume(name string, labels map[string]string, gib int) string {
	v := fakecloud.Volume{Name: name, Size: int64(gib) << 30, State: fakecloud.Creating}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		v.Tags = append(v.Tags, s.Tag(key, labels[key]))
	}
	return s.AddVolume(v)
}

func (s *Sim) finishVolume(id string) fakecloud.Volume {
	v, _ := s.Volume(id)
	if s.options.OnCreateVolume != nil {
		s.options.OnCreateVolume(v)
	}
	v.State = fakecloud.Free
	s.SetVolumeState(id, v.State)
	return v
}

// visible is false for the volumes of other zones and other organizations.
func (s *Sim) visible(v fakecloud.Volume) bool { return v.Zone == s.Zone() && v.Project == "" }

func gib(v fakecloud.Volume) int { return int((v.Size + 1<<30 - 1) >> 30) }

func (s *Sim) volumeJSON(v fakecloud.Volume) object {
	out := object{"id": v.ID, "size": gib(v), "blocksize": 4096, "state": v.State, "created-at": createdAt}
	if v.State == fakecloud.Releasing {
		out["state"] = fakecloud.Attached
	}
	if v.Name != "" {
		out["name"] = v.Name
	}
	if len(v.Tags) > 0 {
		out["labels"] = v.Labels()
	}
	hidden := s.options.HideHolderInTransit && (v.State == fakecloud.Attaching || v.State == fakecloud.Detaching)
	if v.Holder != "" && !hidden {
		out["instance"] = object{"id": v.Holder}
	}
	return out
}

func (s *Sim) listVolumes(r request) fakecloud.Reply {
	list := []object{}
	for _, v := range s.Volumes() {
		if id := r.query.Get("instance-id"); s.visible(v) && (id == "" || id == v.Holder) {
			list = append(list, s.volumeJSON(v))
		}
	}
	return fakecloud.OK(object{"block-storage-volumes": list})
}

func noVolume() fakecloud.Reply { return failure(http.StatusNotFound, "Blockstorage Volume not found") }

func (s *Sim) getVolume(r request) fakecloud.Reply {
	if v, found := s.Volume(r.ids[0]); found && s.visible(v) {
		return fakecloud.OK(s.volumeJSON(v))
	}
	return noVolume()
}

var strictLabel = regexp.MustCompile(`^[A-Za-z*+!_?-][A-Za-z0-9*+!_?-]{0,127}$`)

func (s *Sim) createVolume(r request) fakecloud.Reply {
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
	id := s.newVolume(r.Name, r.Labels, r.Size)
	return s.begin(id, s.options.OperationDelay, func() error { s.finishVolume(id); return nil })
}

func (s *Sim) attachVolume(r request) fakecloud.Reply {
	id := r.ids[0]
	if i := s.instances[r.Instance.ID]; i != nil && i.Tiny {
		return s.refuse(id, "Instance type is too small for block storage")
	}
	op := s.newOperation(id)
	switch err := s.StartAttach(r.Instance.ID, id, maxAttachments, func(err error) { s.locked(func() { op.end(err) }) }); {
	case errors.Is(err, fakecloud.ErrNoVolume):
		return noVolume()
	case errors.Is(err, fakecloud.ErrNoMachine):
		return noInstance()
	case errors.Is(err, fakecloud.ErrTaken):
		return s.refuse(id, "Volume is not detached")
	case errors.Is(err, fakecloud.ErrFull):
		return s.refuse(id, "Maximum number of attached volumes reached")
	case err != nil:
		return s.refuse(id, "Instance is busy")
	}
	return op.reply()
}

func (s *Sim) detachVolume(r request) fakecloud.Reply {
	v, found := s.Volume(r.ids[0])
	switch {
	case !found:
		return noVolume()
	case v.State != fakecloud.Attached:
		return s.refuse(v.ID, "Volume not attached")
	}
	s.SetVolumeState(v.ID, fakecloud.Detaching)
	return s.begin(v.ID, s.options.OperationDelay, func() error { s.Detach(v.ID); return nil })
}

func (s *Sim) refuse(volumeID, message string) fakecloud.Reply {
	switch s.options.Refusal {
	case Refuse409:
		return failure(http.StatusConflict, "%s", message)
	case RefuseInOperation:
		return s.begin(volumeID, s.Faults().AttachDelay, func() error { return errors.New(message) })
	case RefuseAtOnce:
		op := s.newOperation(volumeID)
		op.end(errors.New(message))
		return op.reply()
	}
	return failure(http.StatusBadRequest, "%s", message)
}
