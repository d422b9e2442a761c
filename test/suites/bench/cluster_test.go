package bench

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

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
		closeAll(all)

		e := newBare(b, 3)
		all, began = clients(e.Cluster), time.Now()
		e.start()
		hand = append(hand, untilServing(b, began, all...))
		kill(e.Cluster)
		closeAll(all)
	}
	record(b, figure{Name: "Three empty nodes serve", Unit: "s", Ours: ours, Bare: hand, Target: "at most 1.5 s later", Met: median(ours)-median(hand) <= 1.5})
}

// BenchmarkRestartAll gives one member a head start, as a power cut would.
func BenchmarkRestartAll(b *testing.B) {
	restart := func(c *rig.Cluster, start func(*rig.Node)) float64 {
		all := clients(c)
		defer closeAll(all)
		defer kill(c)
		untilServing(b, time.Now(), all...)
		kill(c)
		start(c.Nodes[0])
		settle(b)
		began, rest := time.Now(), clients(c)
		defer closeAll(rest)
		for _, n := range c.Nodes[1:] {
			start(n)
		}
		return untilServing(b, began, rest...)
	}
	var ours, hand []float64
	for range samples(5) {
		ours = append(ours, restart(rig.StartCluster(b, 5), (*rig.Node).Start))
		e := startBare(b, 5)
		hand = append(hand, restart(e.Cluster, func(n *rig.Node) { e.start(n) }))
	}
	record(b, level("Five members serve again after all were killed", ours, hand, 25))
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

		e := startBare(b, 3)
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

func leader(b *testing.B, c *rig.Cluster) *rig.Node {
	others := followers(b, c)
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *rig.Node) bool { return !slices.Contains(others, n) })]
}

func BenchmarkStopLeader(b *testing.B) {
	stall := func(c *rig.Cluster) float64 {
		n := leader(b, c)
		w := rig.Write(b, c.Client())
		terminate(n.Process)
		w.Verify()
		kill(c)
		return w.LongestStall().Seconds()
	}
	var ours, hand []float64
	for range samples(5) {
		ours = append(ours, stall(rig.StartCluster(b, 3)))
		hand = append(hand, stall(startBare(b, 3).Cluster))
	}
	record(b, figure{Name: "Longest write stall at SIGTERM to the leader", Unit: "s", Ours: ours, Bare: hand, Target: "under 0.5 s", Met: slices.Max(ours) < 0.5})
}

// BenchmarkStatus compares with "etcdctl endpoint status" of every member, with its
// default timeouts.
func BenchmarkStatus(b *testing.B) {
	measure := func(c *rig.Cluster, argv ...string) (whole, frozen []float64) {
		defer kill(c)
		ask := func() {
			// The exit code tells of the cluster's health, so only the output shows an answer.
			if out, err := rig.Command(b.Context(), rig.Env(), argv...); !strings.Contains(out, c.Nodes[1].Address.String()) {
				b.Fatalf("no account of a healthy peer: %v\n%s", err, out)
			}
		}
		for range samples(5) {
			whole = append(whole, timed(ask))
		}
		// A stopped process takes connections and never answers, which is the slowest way to be unreachable.
		c.Nodes[2].Signal(syscall.SIGSTOP)
		for range samples(3) {
			frozen = append(frozen, timed(ask))
		}
		return whole, frozen
	}
	c := rig.StartCluster(b, 3)
	whole, frozen := measure(c, c.Binary, "status", "--state-dir="+c.Nodes[0].StateDir)
	e := startBare(b, 3)
	bareWhole, bareFrozen := measure(e.Cluster, append(etcdctl(b, e.Cluster, e.Nodes...), "endpoint", "status")...)
	record(b, figure{Name: "status answers", Unit: "s", Ours: whole, Bare: bareWhole, Target: "within 1 s", Met: slices.Max(whole) <= 1})
	record(b, figure{Name: "status answers with a peer frozen", Unit: "s", Ours: frozen, Bare: bareFrozen, Target: "within 3 s", Met: slices.Max(frozen) <= 3})
}
