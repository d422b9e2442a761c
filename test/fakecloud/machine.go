package fakecloud

import (
	"cmp"
	"net/netip"
	"slices"
)

// Machine is a server, or an instance.
type Machine struct {
	ID, Name string
	Zone     string // The cloud's by default.
	State    string // "running" by default.
	// Private, if valid, puts the machine in the account's usual private network.
	Private, Public netip.Addr
	// IPv6, if valid, is a further address in that network.
	IPv6 netip.Addr
	Tags []string
}

// AddMachine adds a machine under a new ID, which it returns.
func (c *Cloud) AddMachine(m Machine) string {
	m.ID, m.Zone, m.State = c.newID(c.machineID), cmp.Or(m.Zone, c.zone), cmp.Or(m.State, "running")
	c.locked(func() { c.machines = append(c.machines, &m) })
	return m.ID
}

// Machines lists the machines, oldest first.
func (c *Cloud) Machines() (list []Machine) {
	c.locked(func() { list = copies(c.machines) })
	return list
}

// Machine finds a machine by its ID.
func (c *Cloud) Machine(id string) (Machine, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.machine(id); m != nil {
		return *m, true
	}
	return Machine{}, false
}

// SetMachineState changes nothing but the state, as to "stopped".
func (c *Cloud) SetMachineState(id, state string) {
	c.locked(func() { known(c.machine(id), id).State = state })
}

// SetPrivateAddress moves a machine within the usual private network.
func (c *Cloud) SetPrivateAddress(id string, address netip.Addr) {
	c.locked(func() { known(c.machine(id), id).Private = address })
}

// DeleteMachine deletes a machine. Its volumes are free after ReleaseDelay, but for
// those that are detaching already.
func (c *Cloud) DeleteMachine(id string) {
	c.event(func() {
		c.locked(func() {
			gone := known(c.machine(id), id)
			c.machines = slices.DeleteFunc(c.machines, func(m *Machine) bool { return m == gone })
		})
		delay := c.Faults().ReleaseDelay
		for _, volume := range c.VolumesOf(id) {
			if delay == 0 {
				c.unplug(volume, Free, "")
				continue
			}
			c.unplug(volume, Releasing, id)
			c.After(delay, func() {
				c.locked(func() {
					if v := c.volume(volume); v != nil && v.State == Releasing {
						v.State, v.Holder = Free, ""
					}
				})
			})
		}
	})
}

func (c *Cloud) machine(id string) *Machine {
	for _, m := range c.machines {
		if m.ID == id {
			return m
		}
	}
	return nil
}
