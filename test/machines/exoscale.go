//go:build linux

package machines

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// Exoscale is a Cloud with Exoscale's pools. Its machines and disks come and go with
// the simulator's instances and volumes, but only within During.
type Exoscale struct {
	*Cloud
	Sim *exoscalesim.Sim
	// Boots makes a new instance start its daemons.
	Boots bool

	// outside is where the pool commands reach the simulator.
	outside string
	network string
	// laptop has only a directory, for the pool commands' --config.
	laptop *Node
	jobs   chan func()
}

// NewExoscale makes an account with a managed private network, and nothing else. It
// sets the options' hooks.
func NewExoscale(t testing.TB, o exoscalesim.Options) *Exoscale {
	t.Helper()
	w := &Exoscale{jobs: make(chan func())}
	o.Hooks = exoscalesim.Hooks{
		OnCreateInstance: func(i exoscalesim.Instance) { w.handOver(func() { w.build(i) }) },
		OnDeleteInstance: func(i exoscalesim.Instance) { w.handOver(func() { w.Remove(w.Node(i.ID)) }) },
		OnCreateVolume:   func(v fakecloud.Volume) { w.handOver(func() { w.keepVolume(v, w.NewDisk(DiskSize)) }) },
	}
	w.Sim = exoscalesim.New(t, o)
	w.Cloud, w.outside = NewCloud(t, w.Sim), w.Sim.Serve()
	w.network = w.Sim.AddNetwork("etcd", netip.MustParsePrefix(Gateway+"/24"))
	w.laptop = &Node{Machine: &Machine{Dir: t.TempDir()}, f: w.Fleet}
	for _, c := range w.Clusters {
		c.Tags = []string{"cluster=demo", "etcd=" + c.Role}
	}
	return w
}

// handOver has the test's goroutine do a job, since only it may make machines.
func (w *Exoscale) handOver(job func()) {
	done := make(chan struct{})
	select {
	case w.jobs <- func() { defer close(done); job() }:
		<-done
	case <-w.T.Context().Done():
	}
}

// During runs what makes or deletes instances or volumes on another goroutine, and
// builds and scraps their hardware until that returns and the pools have settled.
func (w *Exoscale) During(change func()) {
	w.T.Helper()
	done := make(chan struct{})
	go func() { defer close(done); change() }()
	for running := true; running; {
		select {
		case job := <-w.jobs:
			job()
		case <-done:
			running = false
		}
	}
	need.Eventually(w.T, rig.Patience, "the pools to settle", func(context.Context) error {
		select {
		case job := <-w.jobs:
			job()
		default:
		}
		if slices.ContainsFunc(w.Sim.Pools(), func(p exoscalesim.Pool) bool { return p.State != "running" }) {
			return errors.New("one is changing")
		}
		return nil
	})
}

// build makes an instance's machine. A private one has a cidata drive, and gets no
// answer from the metadata service.
func (w *Exoscale) build(i exoscalesim.Instance) {
	n := w.keepNode(i.ID, w.newMachine(i.Name, i.Address))
	n.Follows = true
	if i.Private {
		image := w.Sim.CIData(i)
		drive := w.NewDisk(int64(len(image)))
		_, err := drive.file.WriteAt(image, 0)
		need.NoError(w.T, err)
		n.Plug(drive, filepath.Join(n.DeviceDir, "by-label", "cidata"))
	}
	if w.Boots {
		n.Start()
	}
}

// AddSlots makes Members pairs of blank volumes, named like etcd-2-main. The events
// volumes are made last first, so that pairing by position would mix them.
func (w *Exoscale) AddSlots() {
	w.T.Helper()
	add := func(c *Cluster, slot int) {
		w.Sim.AddLabelled(fmt.Sprintf("etcd-%d-%s", slot, c.Role), map[string]string{"cluster": "demo", "etcd": c.Role})
	}
	w.During(func() {
		for slot := 1; slot <= w.Members; slot++ {
			add(w.Main, slot)
			add(w.Events, w.Members+1-slot)
		}
	})
}

// AddPool makes a pool of Members instances in the private network.
func (w *Exoscale) AddPool(spec exoscalesim.PoolSpec) (p exoscalesim.Pool) {
	w.T.Helper()
	spec.Size, spec.Networks = w.Members, []string{w.network}
	w.During(func() { p = w.Sim.AddPool(spec) })
	return p
}

// AddInstance makes a standalone instance in the private network.
func (w *Exoscale) AddInstance(name string) *Node {
	w.T.Helper()
	w.During(func() { w.Sim.AddInstance(exoscalesim.InstanceSpec{Name: name, Networks: []string{w.network}}) })
	return w.Newest()
}

// Newest is the node that was made last.
func (w *Exoscale) Newest() *Node { return w.Nodes[len(w.Nodes)-1] }

// Delete deletes an instance as the service might. Its pool then makes another.
func (w *Exoscale) Delete(n *Node) {
	w.T.Helper()
	w.During(func() { w.Sim.DeleteInstance(n.ID) })
}

// TryPool runs a pool command as from a laptop: with the API and the stores, and no
// route to the machines.
func (w *Exoscale) TryPool(args ...string) (out string, err error) {
	w.T.Helper()
	argv := slices.Concat([]string{w.Binary, "pool"}, args, w.Flags, []string{
		"--config=" + w.laptop.writeConfig(), "--device-dir=" + w.laptop.Dir, "--metadata-url=" + fakecloud.MetadataURL(w.outside, "none"),
		"--cloud-api-url=" + w.outside,
	})
	if !w.ByAddress {
		argv = append(argv, "--dns-suffix="+DNSSuffix)
	}
	ctx, cancel := context.WithTimeout(w.T.Context(), rig.Patience)
	defer cancel()
	w.During(func() { out, err = rig.Command(ctx, rig.Env(w.Sim.Env(w.outside)...), argv...) })
	return out, err
}

// Pool is TryPool for a command that must succeed.
func (w *Exoscale) Pool(args ...string) string {
	w.T.Helper()
	out, err := w.TryPool(args...)
	return rig.Succeeded(w.T, out, err)
}
