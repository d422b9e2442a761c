package fakecloud

import (
	"cmp"
	"slices"
	"strings"
)

// State is how far a volume is attached.
type State string

// The states that the cloud itself gives a volume.
const (
	Creating  State = "creating"
	Free      State = "detached"
	Attaching State = "attaching"
	Attached  State = "attached"
	Detaching State = "detaching"
	// Releasing lasts from the deletion of the holder until ReleaseDelay has passed.
	Releasing State = "releasing"
)

// Volume is a block volume.
type Volume struct {
	ID, Name string
	Zone     string // The cloud's by default.
	Project  string // Empty for that of the account's key.
	Tags     []string
	Size     int64  // In bytes, and 10 GiB by default.
	Snapshot string // The ID of the one from which it was made, if any.
	State    State  // Free by default.
	Holder   string // A machine's ID.
	// Slot is where its last holder plugged it in, counted from 0: a LUN, say.
	Slot int
	// Shared is for the adapter to report as multi-attach.
	Shared bool
}

// Labels are the tags, on a cloud where each has a key and a value.
func (v Volume) Labels() map[string]string {
	labels := map[string]string{}
	for _, tag := range v.Tags {
		key, value, _ := strings.Cut(tag, "=")
		labels[key] = value
	}
	return labels
}

// AddVolume adds a volume under a new ID, which it returns.
func (c *Cloud) AddVolume(v Volume) string {
	v.ID, v.Zone, v.Size, v.State = c.newID(c.volumeID), cmp.Or(v.Zone, c.zone), cmp.Or(v.Size, 10<<30), cmp.Or(v.State, Free)
	v.Tags = append([]string{}, v.Tags...)
	c.locked(func() { c.volumes = append(c.volumes, &v) })
	return v.ID
}

// Volumes lists the volumes, oldest first.
func (c *Cloud) Volumes() (list []Volume) {
	c.locked(func() { list = copies(c.volumes) })
	return list
}

// Volume finds a volume by its ID.
func (c *Cloud) Volume(id string) (Volume, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.volume(id); v != nil {
		return *v, true
	}
	return Volume{}, false
}

// DeleteVolume deletes a volume, even one that is attached.
func (c *Cloud) DeleteVolume(id string) {
	c.event(func() {
		c.removeDevice(id)
		c.locked(func() {
			gone := known(c.volume(id), id)
			c.volumes = slices.DeleteFunc(c.volumes, func(v *Volume) bool { return v == gone })
		})
	})
}

// RemakeVolume deletes a volume, and adds a free one with its name, zone and tags.
// It returns the new ID.
func (c *Cloud) RemakeVolume(id string) string {
	v, _ := c.Volume(id)
	c.DeleteVolume(id)
	v.State, v.Holder = Free, ""
	return c.AddVolume(v)
}

// SetTags replaces a volume's tags.
func (c *Cloud) SetTags(id string, tags []string) {
	c.locked(func() { known(c.volume(id), id).Tags = append([]string{}, tags...) })
}

// Resize changes the size that the API reports. The device is the test's to grow.
func (c *Cloud) Resize(id string, size int64) {
	c.locked(func() { known(c.volume(id), id).Size = size })
}

// SetVolumeState changes nothing but the state. It may be one that only the adapter's
// cloud knows, such as "snapshotting".
func (c *Cloud) SetVolumeState(id string, state State) {
	c.locked(func() { known(c.volume(id), id).State = state })
}

// Holder is the ID of the machine that holds a volume, or empty.
func (c *Cloud) Holder(volumeID string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := known(c.volume(volumeID), volumeID); v.State != Releasing {
		return v.Holder
	}
	return ""
}

// VolumesOf lists the sorted IDs of the volumes attached, or attaching, to a machine.
func (c *Cloud) VolumesOf(machineID string) (ids []string) {
	c.locked(func() {
		for _, v := range c.heldBy(machineID) {
			ids = append(ids, v.ID)
		}
	})
	slices.Sort(ids)
	return ids
}

func (c *Cloud) heldBy(machineID string) (held []*Volume) {
	for _, v := range c.volumes {
		if v.Holder == machineID && v.State != Detaching && v.State != Releasing {
			held = append(held, v)
		}
	}
	return held
}

func (c *Cloud) volume(id string) *Volume {
	for _, v := range c.volumes {
		if v.ID == id {
			return v
		}
	}
	return nil
}
