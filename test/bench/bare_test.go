package bench

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/pki"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// bare is etcd started by hand: the release that is built into our binary, with
// the same TLS, on the addresses and directories of a cluster that never starts.
type bare struct {
	*rig.Cluster
	b     *testing.B
	etcd  string
	logs  string
	flags map[*rig.Node][]string
}

const bareToken = "bare"

func newBare(b *testing.B, members int) *bare {
	b.Helper()
	c := &bare{Cluster: rig.NewCluster(b, members), b: b, logs: rig.Logs(b), flags: map[*rig.Node][]string{}}
	c.etcd = filepath.Join(etcdbin.Dir(b, etcdbin.V37), "etcd-v"+etcdbin.V37, "etcd")
	authority, err := pki.Load(pki.Options{Dir: c.PKI, Etcd: true})
	if err != nil {
		b.Fatal(err)
	}
	for _, n := range c.Nodes {
		hosts := []string{n.Address.String()}
		peer, serving, err := authority.Member(filepath.Join(n.DataDir, "pki"), pki.Identity{Name: n.Name, Address: n.Address, PeerHosts: hosts, ClientHosts: hosts}).Start()
		if err != nil {
			b.Fatal(err)
		}
		c.flags[n] = append(c.identity(n),
			"--listen-peer-urls="+barePeerURL(n), "--listen-client-urls="+n.ClientURL(), "--advertise-client-urls="+n.ClientURL(),
			"--client-cert-auth", "--cert-file="+serving.Cert, "--key-file="+serving.Key, "--trusted-ca-file="+serving.CA,
			"--peer-client-cert-auth", "--peer-cert-file="+peer.Cert, "--peer-key-file="+peer.Key, "--peer-trusted-ca-file="+peer.CA)
	}
	return c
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
	return []string{
		"--name=" + string(n.Name), "--data-dir=" + filepath.Join(n.DataDir, "data", bareToken), "--initial-cluster-token=" + bareToken,
		"--initial-cluster=" + strings.Join(initial, ","), "--initial-advertise-peer-urls=" + barePeerURL(n),
	}
}

// start runs the given members, or all, and does not wait for them.
func (c *bare) start(nodes ...*rig.Node) {
	if len(nodes) == 0 {
		nodes = c.Nodes
	}
	for _, n := range nodes {
		n.Process = rig.Start(c.b, filepath.Join(c.logs, string(n.Name)+".log"), rig.Env(), append([]string{c.etcd}, c.flags[n]...)...)
	}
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
