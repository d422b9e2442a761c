//go:build linux

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/test/machines"
)

// untilBothServe starts the nodes, and measures until each serves both clusters.
// Only a voter serves.
func untilBothServe(b *testing.B, f *machines.Fleet, nodes ...*machines.Node) float64 {
	var all []*clientv3.Client
	for _, c := range f.Clusters {
		for _, n := range nodes {
			all = append(all, c.Client(n))
		}
	}
	defer closeAll(all)
	began := time.Now()
	for _, n := range nodes {
		n.Start()
	}
	return untilServing(b, began, all...)
}

func scrap(f *machines.Fleet) {
	for _, n := range f.Nodes {
		f.Remove(n)
	}
}

// recordBoots boots a fleet for each sample, and replaces one of its machines.
func recordBoots(b *testing.B, where string, count int, limit float64, build func(sample int) (f *machines.Fleet, replace func(*machines.Node) *machines.Node)) {
	var boots, rejoins, afterDevice, bareBoots, bareRejoins []float64
	for i := range count {
		f, replace := build(i)
		boots = append(boots, untilBothServe(b, f, f.Nodes...))
		f.AwaitHealthy()
		n := replace(f.Nodes[i%3])
		rejoins = append(rejoins, untilBothServe(b, f, n))
		afterDevice = append(afterDevice, time.Since(n.LastPlugged()).Seconds())
		scrap(f)

		boot, rejoin := bareBoot(b, i%3)
		bareBoots, bareRejoins = append(bareBoots, boot), append(bareRejoins, rejoin)
	}
	target := fmt.Sprintf("within %g s", limit)
	record(b, figure{Name: "Both clusters serve after boot, " + where, Unit: "s", Ours: boots, Bare: bareBoots, Target: target, Met: slices.Max(boots) <= limit})
	record(b, figure{Name: "A replacement machine votes in both, " + where, Unit: "s", Ours: rejoins, Bare: bareRejoins, Target: target, Met: slices.Max(rejoins) <= limit})
	record(b, figure{Name: "A replacement machine votes after its second device appears, " + where, Unit: "s", Ours: afterDevice, Target: "at most 0.5 s", Met: median(afterDevice) <= 0.5})
}

// bareBoot is the floor under recordBoots, with no disk to attach, format or mount:
// two clusters start at once, and then one member of each is killed and started again.
func bareBoot(b *testing.B, victim int) (boot, rejoin float64) {
	main, events := newBare(b, 3), newBare(b, 3)
	defer kill(main.Cluster)
	defer kill(events.Cluster)
	all := append(clients(main.Cluster), clients(events.Cluster)...)
	defer closeAll(all)
	began := time.Now()
	main.start()
	events.start()
	boot = untilServing(b, began, all...)

	main.Nodes[victim].Kill()
	events.Nodes[victim].Kill()
	began = time.Now()
	main.start(main.Nodes[victim])
	events.start(events.Nodes[victim])
	return boot, untilServing(b, began, all[victim], all[3+victim])
}

// recordManyVolumes boots fleets of one daemon a machine, in accounts whose other
// volumes share the cluster's tag, as those of its pods do.
func recordManyVolumes(b *testing.B, cloud string, build func(seed uint64, unrelated int) (f *machines.Fleet, calls func() int)) {
	var took, asked, memory growth
	for i := range samples(3) {
		for size, unrelated := range []int{100, 1000} {
			f, calls := build(uint64(i), unrelated)
			began := time.Now()
			f.Start()
			memory.add(size, peakMemory(f.Nodes[0].Daemon(f.Main).AnonymousMemory, func() { awaitPeers(f) }))
			took.add(size, time.Since(began).Seconds())
			asked.add(size, float64(calls())/float64(len(f.Nodes)))
			scrap(f)
		}
	}
	among := "100 and 1,000 unrelated volumes on " + cloud + ": "
	took.record(b, among+"every node has claimed its own and found its peers", "s")
	asked.record(b, among+"a node's calls until then", "calls")
	memory.record(b, among+"a daemon's peak memory", "MiB")
}

// awaitPeers does not wait for etcd, whose election would hide what is measured. A
// member answers only once it has its volume.
func awaitPeers(f *machines.Fleet) {
	for _, n := range f.Nodes {
		for _, c := range f.Clusters {
			n.Await(c, everyMemberAnswers(len(f.Nodes)))
		}
	}
}
