package fakecloud

import (
	"errors"
	"slices"
)

// The reasons for which an attach is refused, which an adapter puts in its cloud's words.
var (
	ErrNoMachine = errors.New("there is no such machine")
	ErrNoVolume  = errors.New("there is no such volume in the machine's zone")
	ErrTaken     = errors.New("the volume is not free")
	ErrFull      = errors.New("the machine has no room for another volume")
	ErrAttaching = errors.New("the machine has an attach under way")
	ErrSlotTaken = errors.New("the machine has another volume in that slot")
)

// AnySlot stands for a machine's lowest free slot.
const AnySlot = -1

// OnAttach sets what makes a volume's device appear. It runs before the API reports
// the attachment, but see DeviceDelay. Hooks run one at a time, in the order of events.
// A hook may read the cloud, and must not attach, detach or delete.
func (c *Cloud) OnAttach(hook func(machineID, volumeID string)) {
	c.locked(func() { c.onAttach = hook })
}

// OnDetach sets what runs once for each OnAttach, before the API reports the change.
func (c *Cloud) OnDetach(hook func(machineID, volumeID string)) {
	c.locked(func() { c.onDetach = hook })
}

// StartAttach is an attach through the API, to a machine that can hold so many volumes.
// Unless it is refused, done gets the outcome after AttachDelay.
func (c *Cloud) StartAttach(machineID, volumeID string, most int, done func(error)) error {
	return c.StartAttachAt(machineID, volumeID, AnySlot, most, done)
}

// StartAttachAt is StartAttach on a cloud where the caller picks the slot.
func (c *Cloud) StartAttachAt(machineID, volumeID string, slot, most int, done func(error)) error {
	if err := c.reserve(machineID, volumeID, slot, most); err != nil {
		return err
	}
	c.After(c.Faults().AttachDelay, func() { c.event(func() { done(c.finishAttach(machineID, volumeID)) }) })
	return nil
}

// Attach moves a volume to a machine at once, as an operator might.
func (c *Cloud) Attach(machineID, volumeID string) {
	c.event(func() {
		c.locked(func() { known(c.machine(machineID), machineID) })
		c.unplug(volumeID, Attaching, machineID)
		_ = c.finishAttach(machineID, volumeID) // Only another event could cancel it.
	})
}

// AttachIfFree is Attach for a test that races with the API. It reports whether the
// volume was free, and the machine still there.
func (c *Cloud) AttachIfFree(machineID, volumeID string) (ok bool) {
	c.event(func() {
		ok = c.reserve(machineID, volumeID, AnySlot, len(c.Volumes())) == nil && c.finishAttach(machineID, volumeID) == nil
	})
	return ok
}

// Detach frees a volume at once, whatever state it is in.
func (c *Cloud) Detach(volumeID string) { c.event(func() { c.unplug(volumeID, Free, "") }) }

// HoldDetaching takes an attached volume off its machine, and leaves it detaching
// until Detach is called.
func (c *Cloud) HoldDetaching(volumeID string) {
	c.event(func() { c.unplug(volumeID, Detaching, c.Holder(volumeID)) })
}

func (c *Cloud) reserve(machineID, volumeID string, slot, most int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	m, v, held := c.machine(machineID), c.volume(volumeID), c.heldBy(machineID)
	switch {
	case m == nil:
		return ErrNoMachine
	case v == nil || v.Zone != m.Zone:
		return ErrNoVolume
	case v.State != Free:
		return ErrTaken
	case len(held) >= most:
		return ErrFull
	case c.faults.OneAttachAtATime && slices.ContainsFunc(held, func(v *Volume) bool { return v.State == Attaching }):
		return ErrAttaching
	case c.slotTaken(machineID, slot):
		return ErrSlotTaken
	case slot == AnySlot:
		slot = c.freeSlot(machineID)
	}
	v.State, v.Holder, v.Slot = Attaching, machineID, slot
	return nil
}

func (c *Cloud) slotTaken(machineID string, slot int) bool {
	return slices.ContainsFunc(c.volumes, func(v *Volume) bool { return v.Holder == machineID && v.Slot == slot })
}

func (c *Cloud) freeSlot(machineID string) (slot int) {
	for c.slotTaken(machineID, slot) {
		slot++
	}
	return slot
}

// The methods below run within an event.

func (c *Cloud) finishAttach(machineID, volumeID string) error {
	if v, _ := c.Volume(volumeID); v.State != Attaching || v.Holder != machineID {
		return errors.New("the attach was cancelled")
	}
	if delay := c.Faults().DeviceDelay; delay > 0 {
		c.After(delay, func() { c.event(func() { c.addDevice(machineID, volumeID) }) })
	} else {
		c.addDevice(machineID, volumeID)
	}
	c.SetVolumeState(volumeID, Attached)
	return nil
}

// unplug takes a volume's device away, and then gives the volume a state and a holder.
func (c *Cloud) unplug(volumeID string, next State, holder string) {
	c.removeDevice(volumeID)
	c.locked(func() {
		v := known(c.volume(volumeID), volumeID)
		if holder != "" && holder != v.Holder {
			v.Slot = c.freeSlot(holder)
		}
		v.State, v.Holder = next, holder
	})
}

func (c *Cloud) addDevice(machineID, volumeID string) {
	var hook func(machineID, volumeID string)
	c.locked(func() {
		if c.plugged[volumeID] == "" && slices.Contains(c.heldBy(machineID), c.volume(volumeID)) {
			c.plugged[volumeID], hook = machineID, c.onAttach
		}
	})
	if hook != nil {
		hook(machineID, volumeID)
	}
}

func (c *Cloud) removeDevice(volumeID string) {
	c.mu.Lock()
	machineID, hook := c.plugged[volumeID], c.onDetach
	delete(c.plugged, volumeID)
	c.mu.Unlock()
	if machineID != "" && hook != nil {
		hook(machineID, volumeID)
	}
}
