//go:build linux

package vm

import (
	"sync"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakeclouds"
)

const diskSize = 1 << 30

// Cloud is an account on the fake cloud, whose one machine is a guest.
type Cloud struct {
	fakecloud.Adapter
	// Variables lead a daemon in the guest to the account's API and metadata service.
	Variables []string

	disks sync.Map // Of *Disk, by volume ID.
}

// Volume is one of the cloud's volumes, and its disk.
type Volume struct {
	*Disk
	fakecloud.Layout
	// Dir is where the daemon mounts it.
	Dir string
}

// Join makes the guest the machine of a seat, in a new account. What the cloud attaches is plugged in.
func (g *Guest) Join(provider string, seat fakecloud.Seat) *Cloud {
	g.T.Helper()
	// The seed decides the IDs, which must differ between a guest's accounts.
	g.accounts++
	c := &Cloud{Adapter: fakeclouds.All()[provider](g.T, g.accounts)}
	sim, url := c.Fake(), g.Serve(c)
	g.T.Cleanup(sim.Close)
	machine := sim.AddMachine(fakecloud.Machine{Name: "guest", Private: g.Address, Tags: c.Kops(seat).MachineTags})
	c.Variables = append(c.Env(url), "ETCD_MANAGER_CLOUD_API_URL="+url, "ETCD_MANAGER_METADATA_URL="+fakecloud.MetadataURL(url, machine))
	sim.OnAttach(func(_, id string) {
		volume, _ := sim.Volume(id)
		disk, _ := c.disks.Load(id)
		g.Plug(disk.(*Disk), Buses()[provider](volume))
	})
	return c
}

// AddVolume makes a seat's blank volume, as kOps does. No daemon may be looking for it yet.
func (c *Cloud) AddVolume(seat fakecloud.Seat) Volume {
	v := Volume{Layout: c.Kops(seat)}
	v.Volume, v.Disk = c.Add(v.Volume)
	_, mount := c.Names(v.Volume)
	v.Dir = "/mnt/" + mount
	return v
}

// Add is AddVolume with a name and tags of the caller's choice.
func (c *Cloud) Add(spec fakecloud.Volume) (fakecloud.Volume, *Disk) {
	made, _ := c.Fake().Volume(c.Fake().AddVolume(spec))
	disk := NewDisk(diskSize)
	c.disks.Store(made.ID, disk)
	return made, disk
}
