package bench

import (
	"testing"

	"etcd-manager/test/etcdbin"
	"etcd-manager/test/rig"
)

func BenchmarkUpkeepStalls(b *testing.B) {
	moveTo := func(version string) func(*rig.Cluster) {
		return func(c *rig.Cluster) {
			c.Run("configure-cluster", "--etcd-version="+version)
			c.Await(rig.Voters(3), rig.Runs(version), rig.Healthy())
		}
	}
	jobs := []struct {
		name   string
		ours   func(*rig.Cluster)
		byHand func(*bare)
	}{
		{"an upgrade", moveTo(etcdbin.V37), func(e *bare) { e.upgrade(etcdbin.V37) }},
		{"a downgrade", moveTo(etcdbin.V36), func(e *bare) { e.downgrade(etcdbin.V36) }},
		{"a defragmentation", func(c *rig.Cluster) { c.Run("defrag", "--wait") }, (*bare).defragment},
		{"a CA rotation", func(c *rig.Cluster) { c.RotateCAs("etcd-manager-ca", "etcd-peers-ca") }, (*bare).rotatePeerCA},
	}
	measure := func(c *rig.Cluster, stalls [][]float64, do func(job int)) {
		defer kill(c)
		client := c.Client()
		defer client.Close()
		rig.Fill(b, client, "/fill/", 5000, 2048)
		for i := range jobs {
			w := rig.Write(b, client)
			do(i)
			w.Verify()
			stalls[i] = append(stalls[i], w.LongestStall().Seconds())
		}
	}
	ours, hand := make([][]float64, len(jobs)), make([][]float64, len(jobs))
	for range samples(2) {
		c := rig.NewCluster(b, 3, "--etcd-version="+etcdbin.V36)
		c.EtcdDir = etcdbin.Dir(b, etcdbin.V36)
		c.Form(3)
		measure(c, ours, func(i int) { jobs[i].ours(c) })

		e := newBare(b, 3)
		e.use(etcdbin.V36)
		e.start()
		e.awaitStorage(etcdbin.V36)
		measure(e.Cluster, hand, func(i int) { jobs[i].byHand(e) })
	}
	for i, job := range jobs {
		record(b, level("Longest write stall in "+job.name, ours[i], hand[i], 1))
	}
}
