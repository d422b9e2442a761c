package bench

import (
	"path/filepath"
	"testing"
	"time"

	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// settle outlasts etcd's rule that it takes no new member until a majority has been
// connected for 5 s. In a younger cluster, that wait would hide everything else.
func settle(b *testing.B) { need.NoError(b, wait.For(b.Context(), 5500*time.Millisecond)) }

// underWrites times a change of membership, checks that it lost no write and met the conditions, and ends the cluster.
func underWrites(b *testing.B, c *rig.Cluster, prepare, change func(), conditions ...rig.Condition) float64 {
	defer kill(c)
	client := c.Client(c.Nodes[:2]...)
	defer client.Close()
	w := rig.Write(b, client)
	prepare()
	took := timed(change)
	w.Verify()
	if len(conditions) > 0 { // Bare etcd has no status.
		c.Await(conditions...)
	}
	return took
}

// age has etcd compact its Raft log, if inUse is set, as it does every hundred entries. A new member
// then needs a snapshot. It returns the words for that.
func age(b *testing.B, inUse bool, clusters ...*rig.Cluster) string {
	if !inUse {
		return ", in a new cluster"
	}
	for _, c := range clusters {
		client := c.Client(c.Nodes[0])
		for range 300 {
			rig.Put(b, client, "/aged", "")
		}
		_ = client.Close()
	}
	return ", after 300 writes"
}

func BenchmarkReplaceBlankDisk(b *testing.B) {
	replaceBlankDisk(b, false)
	replaceBlankDisk(b, true)
}

// replaceBlankDisk takes a follower's disk, so that no election is timed.
func replaceBlankDisk(b *testing.B, inUse bool) {
	var when string
	var ours, hand []float64
	for range samples(3) {
		c, e := rig.StartCluster(b, 3), startBare(b, 3)
		when = age(b, inUse, c, e.Cluster)
		settle(b)
		n := followers(b, c)[1]
		ours = append(ours, underWrites(b, c, func() { n.Stop(); n.Wipe() }, func() {
			n.Start()
			awaitServing(b, c, n)
		}, rig.Voters(3)))

		n = followers(b, e.Cluster)[1]
		admin := e.Client(leader(b, e.Cluster))
		hand = append(hand, underWrites(b, e.Cluster, func() { terminate(n.Process); n.Wipe(); e.issue(n) }, func() {
			e.remove(admin, n)
			e.join(admin, n)
		}))
		_ = admin.Close()
	}
	record(b, level("Three voters again after a blank disk's start"+when, ours, hand, 10))
}

func BenchmarkGrow(b *testing.B) {
	grow(b, false)
	grow(b, true)
}

func grow(b *testing.B, inUse bool) {
	var when string
	var ours, hand []float64
	for range samples(3) {
		c, e := rig.NewCluster(b, 5), newBare(b, 5)
		spares := e.Nodes[3:]
		e.Nodes = e.Nodes[:3:3]
		e.start()
		c.Form(3)
		for _, n := range c.Nodes[3:] {
			n.Start()
			n.Await(rig.Voters(3))
		}
		when = age(b, inUse, c, e.Cluster)
		admin := e.Client(leader(b, e.Cluster))
		settle(b)
		ours = append(ours, underWrites(b, c, func() {}, func() {
			runOnNode(c, "configure-cluster", "--member-count=5")
			awaitServing(b, c, c.Nodes[3:]...)
		}, rig.Voters(5)))
		hand = append(hand, underWrites(b, e.Cluster, func() {}, func() {
			for _, n := range spares {
				e.Nodes = append(e.Nodes, n)
				e.join(admin, n)
			}
		}))
		_ = admin.Close()
	}
	record(b, level("From three voters to five"+when, ours, hand, 25))
}

// BenchmarkRecover has two members return on blank disks. By hand, all three restore
// the survivor's snapshot. That beats --force-new-cluster, after which etcd makes the
// third member wait for 5 s.
func BenchmarkRecover(b *testing.B) {
	var ours, hand []float64
	c := rig.StartCluster(b, 3, noLog)
	client := c.Client(c.Nodes[2])
	writePods(b, client, podKeys)
	for range samples(3) {
		blankDisks(c, c.Nodes[:2], "recover")
		ours = append(ours, timed(func() {
			runOnNode(c, "recover", "--yes")
			awaitServing(b, c, c.Nodes...)
		}))
		expectPods(b, client, podKeys)
		c.Await(rig.Voters(3), rig.Healthy())
	}
	kill(c)
	_ = client.Close()

	e, file := startBare(b, 3), filepath.Join(b.TempDir(), "snapshot.db")
	survivor := e.Nodes[2]
	client = e.Client(survivor)
	writePods(b, client, podKeys)
	for range samples(3) {
		e.Nodes[0].Kill()
		e.Nodes[1].Kill()
		hand = append(hand, timed(func() {
			run(b, append(etcdctl(b, e.Cluster, survivor), "snapshot", "save", file)...)
			survivor.Kill()
			e.install(file)
			e.start()
			e.await(e.Nodes...)
		}))
		expectPods(b, client, podKeys)
	}
	record(b, noSlower("recover has three voters, with 50,000 keys of 2 KiB", ours, hand))
}
