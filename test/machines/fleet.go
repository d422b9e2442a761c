//go:build linux

package machines

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"etcd-manager/internal/model"
	"etcd-manager/test/rig"
)

// DNSSuffix ends the members' names in the hosts files.
const DNSSuffix = ".internal.demo.k8s.local"

// Fleet is the machines of a main and an events cluster, on no cloud in particular.
// Changes to its fields count from each daemon's next start.
type Fleet struct {
	*Network
	Main, Events *Cluster
	// Clusters are those that nodes run: both, unless a test cuts the list short.
	Clusters []*Cluster
	// Nodes are those not deleted, oldest first.
	Nodes []*Node

	// OneDaemon runs all clusters of a node from one --config, not in a daemon each.
	OneDaemon bool
	// ByAddress puts __address__ in the URLs, not names from the hosts file.
	ByAddress bool
	// Members is the --member-count, which is 3 at first. With 0 there is none.
	Members int
	// Flags and Env are added to every daemon's.
	Flags, Env []string
	// CommandEnv is added to that of commands, which run outside the machines.
	CommandEnv           []string
	Binary, PKI, EtcdDir string
}

// Cluster is one etcd cluster of a Fleet, with kOps' name and ports.
type Cluster struct {
	rig.Driver
	Name string // etcd or etcd-events.
	Role string // main or events.
	// A node with one daemon has only the first cluster's MetricsPort.
	ClientPort, PeerPort, ManagerPort, MetricsPort int
	// Store is the --backup-store, at first a directory that all machines share.
	Store string
	// Tags are the --volume-tag values.
	Tags []string
	// Flags are added to this cluster's, each as --name=value.
	Flags []string

	f         *Fleet
	following []*clientv3.Client
}

// newFleet makes a network, certificates and stores, and no node.
func newFleet(t testing.TB) *Fleet {
	t.Helper()
	f := &Fleet{Network: newNetwork(t), Members: 3, Binary: rig.Binary(t), PKI: rig.PKI(t), EtcdDir: t.TempDir()}
	stores := t.TempDir()
	cluster := func(name, role string, i int) *Cluster {
		c := &Cluster{
			Name: name, Role: role, Store: filepath.Join(stores, role), f: f,
			ClientPort: rig.ClientPort + i, PeerPort: rig.PeerPort + i, ManagerPort: rig.ManagerPort + i, MetricsPort: 9300 + i,
		}
		c.Driver = rig.NewDriver(t, c.daemons, func() (env, argv []string) { return f.CommandEnv, []string{f.Binary, "--backup-store=" + c.Store} })
		return c
	}
	f.Main, f.Events = cluster("etcd", "main", 0), cluster("etcd-events", "events", 1)
	f.Clusters = []*Cluster{f.Main, f.Events}
	return f
}

// Start starts every node's daemons, and does not wait.
func (f *Fleet) Start() {
	f.T.Helper()
	for _, n := range f.Nodes {
		n.Start()
	}
}

// AwaitHealthy waits until every cluster is healthy, with Members voters.
func (f *Fleet) AwaitHealthy() {
	f.T.Helper()
	for _, c := range f.Clusters {
		c.Await(rig.Voters(f.Members), rig.Healthy())
	}
}

// Isolate partitions a node from all the others, on all ports or those given.
func (f *Fleet) Isolate(n *Node, ports ...int) {
	f.T.Helper()
	var all []*Machine
	for _, other := range f.Nodes {
		all = append(all, other.Machine)
	}
	f.partition([]*Machine{n.Machine}, all, ports...)
}

func (f *Fleet) setNodes(nodes []*Node) {
	f.Nodes = nodes
	for _, c := range []*Cluster{f.Main, f.Events} {
		for _, client := range c.following {
			client.SetEndpoints(c.Endpoints(nodes...)...)
		}
	}
}

func (c *Cluster) daemons() (all []rig.Daemon) {
	for _, n := range c.f.Nodes {
		all = append(all, rig.Daemon{Process: n.Daemon(c), Status: func(ctx context.Context) (model.Status, error) { return n.Status(ctx, c) }})
	}
	return all
}

// WithRole waits for a healthy member in the role, and returns the first one's node.
func (c *Cluster) WithRole(role model.Role) *Node {
	c.f.T.Helper()
	index := func(m model.MemberStatus) int {
		return slices.IndexFunc(c.f.Nodes, func(n *Node) bool { return n.PeerAddress == m.Address })
	}
	return c.f.Nodes[index(c.AwaitRole(role, func(m model.MemberStatus) bool { return index(m) >= 0 }))]
}

// Endpoints are the nodes' client URLs.
func (c *Cluster) Endpoints(nodes ...*Node) (urls []string) {
	for _, n := range nodes {
		urls = append(urls, "https://"+netip.AddrPortFrom(n.PeerAddress, uint16(c.ClientPort)).String())
	}
	return urls
}

// Client reaches the given nodes. With none it reaches all, as they come and go.
func (c *Cluster) Client(nodes ...*Node) *clientv3.Client {
	f := c.f
	f.T.Helper()
	follows := len(nodes) == 0
	if follows {
		nodes = f.Nodes
	}
	client := rig.Dial(f.T, rig.ClientTLS(f.T, f.PKI), c.Endpoints(nodes...), f.DialOption())
	if follows {
		c.following = append(c.following, client)
	}
	return client
}

// DialOption makes a gRPC client connect from the Gateway.
func (n *Network) DialOption() grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return n.DialContext(ctx, "tcp", address) })
}

// flags are those that differ between clusters.
func (c *Cluster) flags() []string {
	host := "__name__"
	if c.f.ByAddress {
		host = "__address__"
	}
	flags := []string{
		"--cluster-name=" + c.Name, "--backup-store=" + c.Store, fmt.Sprintf("--grpc-port=%d", c.ManagerPort),
		fmt.Sprintf("--client-urls=https://%s:%d", host, c.ClientPort), fmt.Sprintf("--peer-urls=https://%s:%d", host, c.PeerPort),
		fmt.Sprintf("--quarantine-client-urls=https://%s:%d", host, c.ManagerPort-2),
	}
	for _, tag := range c.Tags {
		flags = append(flags, "--volume-tag="+tag)
	}
	return append(flags, c.Flags...)
}
