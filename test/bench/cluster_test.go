package bench

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func BenchmarkStart(b *testing.B) {
	var ours, hand []float64
	for range samples(7) {
		c := rig.NewCluster(b, 3, "--member-count=3")
		all, began := clients(c), time.Now()
		for _, n := range c.Nodes {
			n.Start()
		}
		ours = append(ours, untilServing(b, began, all...))
		kill(c)

		e := newBare(b, 3)
		all, began = clients(e.Cluster), time.Now()
		e.start()
		hand = append(hand, untilServing(b, began, all...))
		kill(e.Cluster)
		closeAll(all)
	}
	record(b, figure{Name: "Three empty nodes serve", Unit: "s", Ours: ours, Bare: hand, Target: "at most 1.5 s later", Met: median(ours)-median(hand) <= 1.5})
}

// BenchmarkKilledEtcd kills each follower once, since a second crash within ten
// seconds would measure the backoff.
func BenchmarkKilledEtcd(b *testing.B) {
	var ours, hand []float64
	for range samples(3) {
		c := rig.StartCluster(b, 3)
		for _, n := range followers(b, c) {
			client, pid := c.Client(n), n.EtcdPID()
			untilServing(b, time.Now(), client)
			began := time.Now()
			_ = syscall.Kill(pid, syscall.SIGKILL)
			need.Eventually(b, rig.Patience, "etcd to end", func(context.Context) error {
				if syscall.Kill(pid, 0) == nil {
					return errors.New("it runs")
				}
				return nil
			})
			ours = append(ours, untilServing(b, began, client))
		}
		kill(c)

		e := newBare(b, 3)
		e.start()
		for _, n := range followers(b, e.Cluster) {
			client := e.Client(n)
			untilServing(b, time.Now(), client)
			began := time.Now()
			n.Kill()
			e.start(n)
			hand = append(hand, untilServing(b, began, client))
		}
		kill(e.Cluster)
	}
	record(b, figure{Name: "A killed etcd serves again", Unit: "s", Ours: ours, Bare: hand, Target: "at most 0.5 s later", Met: median(ours)-median(hand) <= 0.5})
}

// followers asks etcd itself, so it works on a bare cluster too.
func followers(b *testing.B, c *rig.Cluster) []*rig.Node {
	all := clients(c)
	defer closeAll(all)
	untilServing(b, time.Now(), all...)
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *rig.Node) bool {
		s, err := all[0].Status(b.Context(), n.ClientURL())
		return err != nil || s.Leader == s.Header.MemberId
	})
}

func BenchmarkStopLeader(b *testing.B) {
	stall := func(c *rig.Cluster) float64 {
		others := followers(b, c)
		leader := c.Nodes[slices.IndexFunc(c.Nodes, func(n *rig.Node) bool { return !slices.Contains(others, n) })]
		w := rig.Write(b, c.Client())
		leader.Signal(syscall.SIGTERM)
		leader.Wait()
		w.Verify()
		kill(c)
		return w.LongestStall().Seconds()
	}
	var ours, hand []float64
	for range samples(5) {
		ours = append(ours, stall(rig.StartCluster(b, 3)))
		e := newBare(b, 3)
		e.start()
		hand = append(hand, stall(e.Cluster))
	}
	record(b, figure{Name: "Longest write stall at SIGTERM to the leader", Unit: "s", Ours: ours, Bare: hand, Target: "under 0.5 s", Met: slices.Max(ours) < 0.5})
}

func BenchmarkReplaceBlankDisk(b *testing.B) {
	var ours []float64
	for range samples(3) {
		c := rig.StartCluster(b, 3)
		w, n := rig.Write(b, c.Client()), c.Nodes[2]
		n.Stop()
		n.Wipe()
		began := time.Now()
		n.Start()
		c.Await(rig.Voters(3))
		ours = append(ours, time.Since(began).Seconds())
		w.Verify()
		kill(c)
	}
	record(b, figure{Name: "Three voters again after a blank disk's start", Unit: "s", Ours: ours, Target: "within 10 s", Met: slices.Max(ours) <= 10})
}

func BenchmarkGrow(b *testing.B) {
	var ours []float64
	for range samples(3) {
		c := rig.NewCluster(b, 5)
		c.Form(3)
		for _, n := range c.Nodes[3:] {
			n.Start()
			n.Await(rig.Voters(3))
		}
		w, began := rig.Write(b, c.Client(c.Nodes[:3]...)), time.Now()
		c.Run("configure-cluster", "--member-count=5")
		c.Await(rig.Voters(5))
		ours = append(ours, time.Since(began).Seconds())
		w.Verify()
		kill(c)
	}
	record(b, figure{Name: "From three voters to five", Unit: "s", Ours: ours, Target: "within 25 s", Met: slices.Max(ours) <= 25})
}

func BenchmarkUpkeepStalls(b *testing.B) {
	moveTo := func(version string) func(*rig.Cluster) {
		return func(c *rig.Cluster) {
			c.Run("configure-cluster", "--etcd-version="+version)
			c.Await(rig.Voters(3), rig.Runs(version), rig.Healthy())
		}
	}
	operations := []struct {
		name string
		run  func(*rig.Cluster)
	}{
		{"an upgrade", moveTo(etcdbin.V37)},
		{"a downgrade", moveTo(etcdbin.V36)},
		{"a defragmentation", func(c *rig.Cluster) { c.Run("defrag", "--wait") }},
		{"a CA rotation", func(c *rig.Cluster) { c.RotateCAs("etcd-manager-ca", "etcd-peers-ca") }},
	}
	stalls := make([][]float64, len(operations))
	for range samples(2) {
		c := rig.NewCluster(b, 3, "--etcd-version="+etcdbin.V36)
		c.EtcdDir = etcdbin.Dir(b, etcdbin.V36)
		c.Form(3)
		client := c.Client()
		rig.Fill(b, client, "/fill/", 5000, 2048)
		for i, op := range operations {
			w := rig.Write(b, client)
			op.run(c)
			w.Verify()
			stalls[i] = append(stalls[i], w.LongestStall().Seconds())
		}
		kill(c)
	}
	for i, op := range operations {
		record(b, figure{Name: "Longest write stall in " + op.name, Unit: "s", Ours: stalls[i], Target: "at most 1 s", Met: slices.Max(stalls[i]) <= 1})
	}
}

func BenchmarkStatus(b *testing.B) {
	c := rig.StartCluster(b, 3)
	measure := func() (took []float64) {
		for range samples(5) {
			began := time.Now()
			_, _ = rig.Command(b.Context(), rig.Env(), c.Binary, "status", "--state-dir="+c.Nodes[0].StateDir)
			took = append(took, time.Since(began).Seconds())
		}
		return took
	}
	took := measure()
	record(b, figure{Name: "status answers", Unit: "s", Ours: took, Target: "within 1 s", Met: slices.Max(took) <= 1})
	// A stopped process takes connections and never answers, which is the slowest way to be unreachable.
	c.Nodes[2].Signal(syscall.SIGSTOP)
	took = measure()
	c.Await(rig.That("the peer is missed", func(s model.Status) bool { return !rig.Member(s, c.Nodes[2].Name).Answers }))
	record(b, figure{Name: "status answers with a peer unreachable", Unit: "s", Ours: took, Target: "within 3 s", Met: slices.Max(took) <= 3})
}
