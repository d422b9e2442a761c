package bench

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/pki"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// bare is etcd started by hand: at first the release that is built into our binary,
// with the same TLS, on the addresses and directories of a cluster that never starts.
type bare struct {
	*rig.Cluster
	b    *testing.B
	etcd string
	logs string
	// generation counts restores. Each has its own token and data directories.
	generation int
}

func newBare(b *testing.B, members int) *bare {
	b.Helper()
	c := &bare{Cluster: rig.NewCluster(b, members), b: b, logs: rig.Logs(b)}
	c.use(etcdbin.V37)
	for _, n := range c.Nodes {
		c.issue(n)
	}
	return c
}

// startBare is newBare for a cluster that serves.
func startBare(b *testing.B, members int) *bare {
	b.Helper()
	c := newBare(b, members)
	c.start()
	c.await(c.Nodes...)
	return c
}

// use picks the release for later starts.
func (c *bare) use(version string) {
	c.etcd = filepath.Join(etcdbin.Dir(c.b, version), "etcd-v"+version, "etcd")
}

// issue gives a node certificates and bundles of the CAs as they now are.
func (c *bare) issue(n *rig.Node) {
	authority, err := pki.Load(pki.Options{Dir: c.PKI, Etcd: true})
	need.NoError(c.b, err)
	_, _, err = authority.Member(filepath.Join(n.DataDir, "pki"), pki.Identity{Name: n.Name, Address: n.Address}).Start()
	need.NoError(c.b, err)
}

func barePeerURL(n *rig.Node) string {
	return "https://" + netip.AddrPortFrom(n.Address, rig.PeerPort).String()
}

// identity lists the flags that etcd and "etcdutl snapshot restore" share.
func (c *bare) identity(n *rig.Node) []string {
	var initial []string
	for _, peer := range c.Nodes {
		initial = append(initial, fmt.Sprintf("%s=%s", peer.Name, barePeerURL(peer)))
	}
	token := fmt.Sprint("bare", c.generation)
	return []string{
		"--name=" + string(n.Name), "--data-dir=" + filepath.Join(n.DataDir, "data", token), "--initial-cluster-token=" + token,
		"--initial-cluster=" + strings.Join(initial, ","), "--initial-advertise-peer-urls=" + barePeerURL(n),
	}
}

// argv is a member's command line. Flags that are added to it win.
func (c *bare) argv(n *rig.Node) []string {
	file := func(name string) string { return filepath.Join(n.DataDir, "pki", name) }
	return slices.Concat([]string{c.etcd}, c.identity(n), []string{
		"--listen-peer-urls=" + barePeerURL(n), "--listen-client-urls=" + n.ClientURL(), "--advertise-client-urls=" + n.ClientURL(),
		"--client-cert-auth", "--cert-file=" + file("serving.crt"), "--key-file=" + file("serving.key"), "--trusted-ca-file=" + file("serving-ca.crt"),
		"--peer-client-cert-auth", "--peer-cert-file=" + file("peer.crt"), "--peer-key-file=" + file("peer.key"), "--peer-trusted-ca-file=" + file("peer-ca.crt"),
	})
}

func (c *bare) launch(n *rig.Node, flags ...string) {
	n.Process = rig.Start(c.b, filepath.Join(c.logs, string(n.Name)+".log"), rig.Env(), append(c.argv(n), flags...)...)
}

// start runs the given members, or all, and does not wait for them.
func (c *bare) start(nodes ...*rig.Node) {
	if len(nodes) == 0 {
		nodes = c.Nodes
	}
	for _, n := range nodes {
		c.launch(n)
	}
}

// await waits until the members serve.
func (c *bare) await(nodes ...*rig.Node) { awaitServing(c.b, c.Cluster, nodes...) }

// awaitServing ends a timing alike for both sides. A learner does not serve.
func awaitServing(b *testing.B, c *rig.Cluster, nodes ...*rig.Node) {
	var all []*clientv3.Client
	for _, n := range nodes {
		all = append(all, c.Client(n))
	}
	defer closeAll(all)
	untilServing(b, time.Now(), all...)
}

// runOnNode gives a command where an operator would: on the last node, which seldom coordinates.
func runOnNode(c *rig.Cluster, args ...string) {
	c.Run(append(args, "--state-dir="+c.Nodes[len(c.Nodes)-1].StateDir)...)
}

// terminate ends a process in good order. etcd then dies of the signal, so it has no exit code.
func terminate(p *rig.Process) {
	p.Signal(syscall.SIGTERM)
	p.Wait()
}

// kill ends every daemon or bare etcd of a cluster, so that it takes no more CPU.
func kill(c *rig.Cluster) {
	for _, n := range c.Nodes {
		n.Kill()
	}
}

// clients makes one client for each node.
func clients(c *rig.Cluster) (all []*clientv3.Client) {
	for _, n := range c.Nodes {
		all = append(all, c.Client(n))
	}
	return all
}

// untilServing returns the seconds from began until each client's member has
// answered a linearizable read.
func untilServing(b *testing.B, began time.Time, clients ...*clientv3.Client) float64 {
	b.Helper()
	var all sync.WaitGroup
	for _, client := range clients {
		all.Go(func() {
			need.Eventually(b, rig.Patience, "a member to serve", func(ctx context.Context) error {
				ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
				defer cancel()
				_, err := client.Get(ctx, "/probe")
				return err
			})
		})
	}
	all.Wait()
	return time.Since(began).Seconds()
}

func closeAll(clients []*clientv3.Client) {
	for _, client := range clients {
		_ = client.Close()
	}
}

func timed(work func()) (seconds float64) {
	began := time.Now()
	work()
	return time.Since(began).Seconds()
}
