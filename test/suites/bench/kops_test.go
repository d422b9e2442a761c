//go:build linux

package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/test/etcdbin"
	"etcd-manager/test/kube"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// BenchmarkRollUnderAPITraffic replaces the machine of the main cluster's leader, which
// is the worst case. Bare etcd then takes over under the same API servers. Its leader is
// ended, or frozen in place of a power cut, and started again on the same machine.
func BenchmarkRollUnderAPITraffic(b *testing.B) {
	c := kube.Up(b, "scaleway", 3, kube.Gossip)
	path := c.Machines[0].API.Namespace("traffic")
	// A sample is the longest that the other machines took no write.
	measure := func(leader func() *kube.Machine, replace func(*kube.Machine)) (seconds []float64) {
		for range samples(3) {
			old := leader()
			place := slices.Index(c.Machines, old)
			var all []*kube.Traffic
			for _, m := range c.Machines {
				if m != old {
					all = append(all, m.API.Traffic(path))
				}
			}
			replace(old)
			var longest time.Duration
			for _, traffic := range all {
				longest = max(longest, traffic.Finish())
				traffic.Verify(c.Machines[place].API)
			}
			seconds = append(seconds, longest.Seconds())
		}
		return seconds
	}
	clean := measure(c.Leader, func(m *kube.Machine) { m.Shutdown(b); c.Replace(m) })
	cut := measure(c.Leader, func(m *kube.Machine) { c.Replace(m) })

	e := handOver(b, c)
	bareClean := measure(e.leader, func(m *kube.Machine) { e.restart(m, syscall.SIGTERM) })
	bareCut := measure(e.leader, func(m *kube.Machine) { e.restart(m, syscall.SIGSTOP) })
	record(b, figure{Name: "Longest API pause while the leader's machine is rolled", Unit: "s", Ours: clean, Bare: bareClean, Target: "at most 1 s", Met: slices.Max(clean) <= 1})
	record(b, figure{Name: "Longest API pause while the leader's machine loses power", Unit: "s", Ours: cut, Bare: bareCut})
}

// bareControlPlane has bare etcd as its main cluster, and no events cluster. Its lists
// are in the order of the machines.
type bareControlPlane struct {
	*bare
	machines []*kube.Machine
	clients  []*clientv3.Client
}

// handOver ends the daemons, and gives their data to bare etcd. The API servers stay.
func handOver(b *testing.B, c *kube.Cluster) *bareControlPlane {
	stream, err := c.Main.Client(c.Machines[0].Node).Snapshot(b.Context())
	need.NoError(b, err)
	defer stream.Close()
	data, err := io.ReadAll(stream)
	need.NoError(b, err)
	file := filepath.Join(b.TempDir(), "snapshot.db")
	need.NoError(b, os.WriteFile(file, data, 0o600))

	e := &bareControlPlane{bare: newBare(b, len(c.Machines)), machines: c.Machines}
	e.PKI = c.PKI
	e.use(etcdbin.V36)
	for i, m := range c.Machines {
		withoutServer := *m
		withoutServer.Server = nil
		withoutServer.Shutdown(b)
		e.Nodes[i].Address = m.Address
		e.issue(e.Nodes[i])
		e.clients = append(e.clients, c.Main.Client(m.Node))
	}
	e.install(file)
	for i := range e.machines {
		e.boot(i)
	}
	untilServing(b, time.Now(), e.clients...)
	for _, m := range c.Machines {
		m.API.Get(m.API.Namespace("on-" + m.Group)) // It has reconnected, and its cache has caught up.
	}
	return e
}

func (e *bareControlPlane) boot(i int) {
	n := e.Nodes[i]
	n.Process = e.machines[i].Exec("bare", rig.Env(), append(e.argv(n), fmt.Sprintf("--listen-client-urls=%s,https://127.0.0.1:%d", n.ClientURL(), rig.ClientPort))...)
}

func (e *bareControlPlane) leader() (found *kube.Machine) {
	e.insist("finding the leader", func(ctx context.Context) error {
		for i, client := range e.clients {
			if s, err := client.Status(ctx, e.Nodes[i].ClientURL()); err == nil && s.Leader == s.Header.MemberId {
				found = e.machines[i]
				return nil
			}
		}
		return errors.New("there is none")
	})
	return found
}

// restart signals a machine's etcd, and starts it again once the others serve without it.
func (e *bareControlPlane) restart(m *kube.Machine, signal syscall.Signal) {
	i := slices.Index(e.machines, m)
	e.Nodes[i].Signal(signal)
	if signal == syscall.SIGTERM {
		e.Nodes[i].Wait()
	}
	untilServing(e.b, time.Now(), slices.Delete(slices.Clone(e.clients), i, i+1)...)
	e.Nodes[i].Kill()
	e.boot(i)
	untilServing(e.b, time.Now(), e.clients...)
	m.API.Namespace(fmt.Sprint("after-", time.Now().UnixNano()))
}
