//go:build linux

package machines

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
)

// Cloud is a Fleet on the fake cloud, behind any adapter, and tagged as kOps tags it.
type Cloud struct {
	*Fleet
	Sim     *fakecloud.Cloud
	Adapter fakecloud.Adapter
	// URL is where the machines reach the adapter.
	URL string
	// IPv6 gives each new server an IPv6 address too.
	IPv6 bool

	kubernetes string
	// seats has the first slot of each group.
	seats map[string]int

	mu      sync.Mutex
	nodes   map[string]*Node
	volumes map[string]*Volume
}

// Volume is one of the cloud's volumes, and its disk.
type Volume struct {
	*Disk
	ID   string
	Spec fakecloud.Volume
	// Cluster is nil for a volume that AddSlot did not make.
	Cluster *Cluster
	// NoDevice, set before the attach, keeps the device away until Plug is called.
	NoDevice bool

	adapter fakecloud.Adapter
}

// Member is the name of the member that lives on the volume.
func (v *Volume) Member() model.Name {
	member, _ := v.adapter.Names(v.Spec)
	return model.Name(member)
}

// Dir is where a node mounts the volume.
func (v *Volume) Dir(n *Node) string {
	_, mount := v.adapter.Names(v.Spec)
	return filepath.Join(n.MountRoot, mount)
}

// Device is the link by which a node finds the volume.
func (v *Volume) Device(n *Node) string { return v.adapter.DevicePath(n.DeviceDir, v.ID) }

// Plug makes the volume's device appear on a node.
func (v *Volume) Plug(n *Node) { n.Plug(v.Disk, v.Device(n)) }

// Awkward is a service with slow attaches, short pages and throttling.
func Awkward() fakecloud.Faults {
	return fakecloud.Faults{AttachDelay: time.Second, PageSize: 2, Throttle: 0.1}
}

// NewCloud joins a new Fleet to an adapter whose cloud has no machines and no volumes.
func NewCloud(t testing.TB, a fakecloud.Adapter) *Cloud {
	t.Helper()
	w := &Cloud{Fleet: newFleet(t), Sim: a.Fake(), Adapter: a, seats: map[string]int{}, nodes: map[string]*Node{}, volumes: map[string]*Volume{}}
	w.URL = w.Serve(a)
	t.Cleanup(w.Sim.Close)
	w.Flags, w.Env = []string{"--volume-provider=" + a.Provider(), "--cloud-api-url=" + w.URL}, a.Env(w.URL)
	w.SetName("demo.k8s.local")
	// Once the test has ended, its machines are being taken apart.
	w.Sim.OnAttach(func(machine, volume string) {
		if n, v := w.Node(machine), w.Volume(volume); n != nil && v != nil && !v.NoDevice && t.Context().Err() == nil {
			v.Plug(n)
		}
	})
	w.Sim.OnDetach(func(machine, volume string) {
		if n, v := w.Node(machine), w.Volume(volume); n != nil && v != nil && t.Context().Err() == nil {
			n.unplug(v.Disk)
		}
	})
	return w
}

// SetName names the Kubernetes cluster, for the volumes and servers that are yet to be made.
func (w *Cloud) SetName(kubernetes string) {
	w.kubernetes = kubernetes
	for _, c := range w.Clusters {
		c.Tags = w.Adapter.Kops(w.Seat(c, "", 1)).VolumeTags
	}
}

// Seat is the place of one member of a cluster.
func (w *Cloud) Seat(c *Cluster, group string, slot int) fakecloud.Seat {
	return fakecloud.NewSeat(w.kubernetes, c.Role, slot, group)
}

// Node finds a node by its machine's ID, even after its deletion.
func (w *Cloud) Node(id string) *Node {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.nodes[id]
}

// Volume finds a volume by its ID, even after its deletion.
func (w *Cloud) Volume(id string) *Volume {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.volumes[id]
}

// Populate adds the groups cp-1 and onwards, one for each of Members, with a server
// and a volume for each cluster. It starts nothing.
func (w *Cloud) Populate() {
	w.T.Helper()
	for i := 1; i <= w.Members; i++ {
		group := fmt.Sprintf("cp-%d", i)
		w.AddSlot(group, i)
		w.AddServer(group)
	}
}

// Form populates the account, starts the nodes, and waits for health.
func (w *Cloud) Form() {
	w.T.Helper()
	w.Populate()
	w.Start()
	w.AwaitHealthy()
}

// AddSlot gives a group a blank volume for each cluster, named and tagged as kOps does.
func (w *Cloud) AddSlot(group string, slot int) (volumes []*Volume) {
	w.T.Helper()
	for _, c := range w.Clusters {
		volumes = append(volumes, w.addVolume(c, w.Adapter.Kops(w.Seat(c, group, slot)).Volume, w.NewDisk(DiskSize)))
	}
	w.seats[group] = cmp.Or(w.seats[group], slot)
	return volumes
}

// AddVolume makes a free volume of a disk.
func (w *Cloud) AddVolume(spec fakecloud.Volume, disk *Disk) *Volume {
	return w.addVolume(nil, spec, disk)
}

// Remake deletes a volume, and makes another of a disk, with its name and tags.
func (w *Cloud) Remake(old *Volume, disk *Disk) *Volume {
	w.Sim.DeleteVolume(old.ID)
	return w.addVolume(old.Cluster, old.Spec, disk)
}

func (w *Cloud) addVolume(c *Cluster, spec fakecloud.Volume, disk *Disk) *Volume {
	// No daemon may attach it before it has its disk.
	spec.Size, spec.State = disk.Size(), fakecloud.Creating
	spec.ID = w.Sim.AddVolume(spec)
	v := w.keepVolume(spec, disk)
	v.Cluster = c
	w.Sim.SetVolumeState(v.ID, fakecloud.Free)
	return v
}

func (w *Cloud) keepVolume(spec fakecloud.Volume, disk *Disk) *Volume {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.volumes[spec.ID] = &Volume{Disk: disk, ID: spec.ID, Spec: spec, adapter: w.Adapter}
	return w.volumes[spec.ID]
}

// AddServer makes a server of a group, on a new address. Its daemons are not started.
func (w *Cloud) AddServer(group string) *Node {
	w.T.Helper()
	return w.AddServerAs(group, fakecloud.Machine{Private: w.NewAddress()})
}

// AddServerAs is AddServer for a server with a private address of the caller's
// choice, and perhaps a zone or a public address.
func (w *Cloud) AddServerAs(group string, spec fakecloud.Machine) *Node {
	w.T.Helper()
	spec.Name = fmt.Sprintf("%s-%d", group, spec.Private.As4()[3])
	layout := func(c *Cluster) fakecloud.Layout { return w.Adapter.Kops(w.Seat(c, group, max(w.seats[group], 1))) }
	spec.Tags = layout(w.Main).MachineTags
	if w.IPv6 {
		spec.IPv6 = sixOf(spec.Private)
	}
	m := w.newMachine(spec.Name, spec.Private)
	n := w.keepNode(w.Sim.AddMachine(spec), m)
	n.Group, n.PeerAddress = group, cmp.Or(spec.IPv6, spec.Private)
	for _, c := range w.Clusters {
		n.ClusterFlags[c] = []string{"--volume-name-tag=" + layout(c).NameTag}
	}
	return n
}

func (w *Cloud) keepNode(id string, m *Machine) *Node {
	n := w.Add(m)
	n.ID, n.Flags = id, []string{"--metadata-url=" + fakecloud.MetadataURL(w.URL, id)}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodes[id] = n
	return n
}

// Delete cuts a server's power and deletes it, which frees its volumes.
func (w *Cloud) Delete(n *Node) {
	w.T.Helper()
	w.Remove(n)
	w.Sim.DeleteMachine(n.ID)
}

// Replace deletes a server, and starts another of its group on a new address.
func (w *Cloud) Replace(old *Node) *Node {
	w.T.Helper()
	w.Delete(old)
	n := w.AddServer(old.Group)
	n.Follows = old.Follows
	n.Start()
	return n
}

// VolumeOf is the volume of a cluster that a node holds. There must be just one.
func (w *Cloud) VolumeOf(n *Node, c *Cluster) *Volume {
	w.T.Helper()
	var found []*Volume
	for _, id := range w.Sim.VolumesOf(n.ID) {
		if v := w.Volume(id); v != nil && (v.Cluster == c || v.Cluster == nil && hasAll(v.Spec.Tags, c.Tags)) {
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
