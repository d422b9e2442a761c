//go:build linux

package machines

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/scalewaysim"
)

// Scaleway is a Fleet on the simulated Scaleway, tagged as kOps tags it.
type Scaleway struct {
	*Fleet
	Sim *scalewaysim.Sim
	// URL is where the machines reach the simulator.
	URL string

	mu      sync.Mutex
	servers map[string]*Node
	volumes map[string]*ScalewayVolume
}

// ScalewayVolume is a Block volume and its disk.
type ScalewayVolume struct {
	*Disk
	ID   string
	Spec scalewaysim.Volume
	// NoDevice, set before the attach, keeps the device away until Plug is called.
	NoDevice bool
}

// Member is the name of the member that lives on the volume.
func (v *ScalewayVolume) Member() model.Name { return model.Name("vol-" + v.ID) }

// Dir is where a node mounts the volume.
func (v *ScalewayVolume) Dir(n *Node) string { return filepath.Join(n.MountRoot, "scw-"+v.ID) }

// Plug makes the volume's device appear on a node.
func (v *ScalewayVolume) Plug(n *Node) { n.Plug(v.Disk, scalewaysim.DevicePath(n.DeviceDir, v.ID)) }

// Awkward is a service with slow attaches, short pages and throttling.
func Awkward() scalewaysim.Knobs {
	return scalewaysim.Knobs{AttachDelay: time.Second, PageSize: 2, Throttle: 0.1}
}

// KopsTags are the tags of a cluster's volumes, for a role such as main.
func KopsTags(kubernetesCluster, role string) []string {
	return []string{"noprefix=kops.k8s.io/cluster=" + kubernetesCluster, "noprefix=kops.k8s.io/etcd=" + role, "noprefix=kops.k8s.io/role=ControlPlane"}
}

// GroupTag is the name tag of an instance group's volumes.
func GroupTag(group string) string { return "noprefix=kops.k8s.io/instance-group=" + group }

// NewScaleway makes an account with no servers and no volumes, and a quick and
// willing API. The seed is the simulator's.
func NewScaleway(t testing.TB, seed uint64) *Scaleway {
	t.Helper()
	w := &Scaleway{Fleet: newFleet(t), Sim: scalewaysim.New(seed), servers: map[string]*Node{}, volumes: map[string]*ScalewayVolume{}}
	w.URL = w.Serve(w.Sim)
	t.Cleanup(w.Sim.Close)
	w.Flags, w.Env = []string{"--volume-provider=scaleway"}, scalewaysim.Env(w.URL)
	for _, c := range w.Clusters {
		c.Tags = KopsTags("demo.k8s.local", c.Role)
	}
	w.Sim.OnAttach(func(server, volume string) {
		if n, v := w.find(server, volume); n != nil && v != nil && !v.NoDevice {
			v.Plug(n)
		}
	})
	w.Sim.OnDetach(func(server, volume string) {
		if n, v := w.find(server, volume); n != nil && v != nil {
			n.unplug(v.Disk)
		}
	})
	return w
}

func (w *Scaleway) find(server, volume string) (*Node, *ScalewayVolume) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.servers[server], w.volumes[volume]
}

// Populate adds the groups cp-1 and onwards, one for each of Members, with a server
// and a volume for each cluster. It starts nothing.
func (w *Scaleway) Populate() {
	w.T.Helper()
	for i := 1; i <= w.Members; i++ {
		group := fmt.Sprintf("cp-%d", i)
		w.AddSlot(group, i)
		w.AddServer(group)
	}
}

// Form populates the account, starts the nodes, and waits for health.
func (w *Scaleway) Form() {
	w.T.Helper()
	w.Populate()
	w.Start()
	w.AwaitHealthy()
}

// AddSlot gives a group a blank volume for each cluster, named like etcd-2-main.
func (w *Scaleway) AddSlot(group string, slot int) (volumes []*ScalewayVolume) {
	w.T.Helper()
	for _, c := range w.Clusters {
		spec := scalewaysim.Volume{Name: fmt.Sprintf("etcd-%d-%s", slot, c.Role), Tags: append([]string{GroupTag(group)}, c.Tags...)}
		volumes = append(volumes, w.AddVolume(spec, w.NewDisk(DiskSize)))
	}
	return volumes
}

// AddVolume makes a free volume of a disk.
func (w *Scaleway) AddVolume(spec scalewaysim.Volume, disk *Disk) *ScalewayVolume {
	w.T.Helper()
	spec.Size = disk.Size()
	w.mu.Lock()
	defer w.mu.Unlock()
	v := &ScalewayVolume{Disk: disk, ID: w.Sim.AddVolume(spec), Spec: spec}
	w.volumes[v.ID] = v
	return v
}

// AddServer makes a server of a group, on a new address. Its daemons are not started.
func (w *Scaleway) AddServer(group string) *Node {
	w.T.Helper()
	return w.AddServerAs(group, scalewaysim.Server{Private: w.NewAddress()})
}

// AddServerAs is AddServer for a server with a private address of the caller's
// choice, and perhaps a zone or a public address.
func (w *Scaleway) AddServerAs(group string, spec scalewaysim.Server) *Node {
	w.T.Helper()
	spec.Name = fmt.Sprintf("%s-%d", group, spec.Private.As4()[3])
	n := w.Add(w.newMachine(spec.Name, spec.Private))
	n.ID, n.Group = w.Sim.AddServer(spec), group
	n.Flags = []string{"--metadata-url=" + scalewaysim.MetadataURL(w.URL, n.ID), "--volume-name-tag=" + GroupTag(group)}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.servers[n.ID] = n
	return n
}

// Delete cuts a server's power and deletes it, which frees its volumes.
func (w *Scaleway) Delete(n *Node) {
	w.T.Helper()
	w.Remove(n)
	w.Sim.DeleteServer(n.ID)
}

// Replace deletes a server, and starts another of its group on a new address.
func (w *Scaleway) Replace(old *Node) *Node {
	w.T.Helper()
	w.Delete(old)
	n := w.AddServer(old.Group)
	n.Follows = old.Follows
	n.Start()
	return n
}

// VolumeOf is the volume of a cluster that a node holds. There must be just one.
func (w *Scaleway) VolumeOf(n *Node, c *Cluster) *ScalewayVolume {
	w.T.Helper()
	var found []*ScalewayVolume
	for _, id := range w.Sim.VolumesOf(n.ID) {
		if _, v := w.find("", id); v != nil && hasAll(v.Spec.Tags, c.Tags) {
			found = append(found, v)
		}
	}
	if len(found) != 1 {
		w.T.Fatalf("%s holds %d volumes of %s", n.Name, len(found), c.Name)
	}
	return found[0]
}

func hasAll(tags, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(tag string) bool { return !slices.Contains(tags, tag) })
}
