package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
	"etcd-manager/volumes/local"
)

// The ports of every node, as kOps has them for the main cluster.
const (
	ClientPort  = 4001
	PeerPort    = 2380
	ManagerPort = 3996
)

// Cluster is one etcd cluster whose nodes are daemons with --data-dir, each on a
// loopback address of its own. It needs no root. Change its fields before Start.
type Cluster struct {
	Driver
	T     testing.TB
	Nodes []*Node
	// Store is the --backup-store, PKI the --pki-dir, and EtcdDir the --etcd-dir.
	Store, PKI, EtcdDir string
	// Args and Env are added to every daemon's. Env is also the commands'.
	Args, Env []string
	Binary    string

	// Dir holds the store, and the nodes' directories or volumes.
	Dir string

	logs      string
	subnet    [3]byte
	onVolumes bool
}

// Node is one daemon, running or not.
type Node struct {
	*Process
	Name              model.Name
	Address           netip.Addr
	DataDir, StateDir string
	// Args and Env are added to the cluster's, at the next Start.
	Args, Env []string
	// Binary, if set, is run in place of the cluster's from the next Start.
	Binary string

	c *Cluster
}

// NewCluster prepares so many nodes, called n1 and onwards. None is started.
func NewCluster(t testing.TB, nodes int, args ...string) *Cluster {
	t.Helper()
	c := &Cluster{T: t, Binary: Binary(t), logs: Logs(t), Dir: t.TempDir(), PKI: PKI(t), subnet: claimSubnet(t), Args: args}
	c.Driver = NewDriver(t, c.daemons, func() (env, argv []string) { return c.Env, []string{c.Binary, "--backup-store=" + c.Store} })
	c.Store, c.EtcdDir = filepath.Join(c.Dir, "store"), filepath.Join(c.Dir, "opt")
	for i := 1; i <= nodes; i++ {
		name := fmt.Sprintf("n%d", i)
		n := &Node{Name: model.Name(name), Address: c.Address(10 + i), DataDir: filepath.Join(c.Dir, name), StateDir: filepath.Join(c.Dir, name+"-state"), c: c}
		n.Wipe()
		c.Nodes = append(c.Nodes, n)
	}
	return c
}

// MoveTo gives a cluster that has not started the addresses of a fixed subnet, for data
// that names them. It waits while another test has that subnet.
func (c *Cluster) MoveTo(subnet [3]byte) {
	c.T.Helper()
	need.Eventually(c.T, Patience, "the subnet to be free", func(context.Context) error { return reserve(c.T, subnet) })
	c.subnet = subnet
	for i, n := range c.Nodes {
		n.Address = c.Address(11 + i)
	}
}

// UseVolumes gives each node of a cluster that has not started a volume of the local
// provider, in place of --data-dir.
func (c *Cluster) UseVolumes() {
	c.T.Helper()
	root := filepath.Join(c.Dir, "volumes")
	c.onVolumes, c.Args = true, append(c.Args, "--volume-provider=local", "--volume-tag=etcd=main", "--volume-root="+root)
	for _, n := range c.Nodes {
		tag := "node=" + string(n.Name)
		need.NoError(c.T, errors.Join(os.RemoveAll(n.DataDir), local.Create(root, string(n.Name), []string{"etcd=main", tag})))
		n.DataDir, n.Args = filepath.Join(root, string(n.Name), "mnt"), append(n.Args, "--volume-name-tag="+tag)
	}
}

// StartCluster starts a cluster of so many voters, and waits until it is healthy.
func StartCluster(t testing.TB, voters int, args ...string) *Cluster {
	t.Helper()
	c := NewCluster(t, voters, args...)
	c.Form(voters)
	return c
}

// Form starts the first nodes with a spec of as many, and waits for health.
func (c *Cluster) Form(voters int) model.Status {
	c.T.Helper()
	c.Args = append(c.Args, fmt.Sprintf("--member-count=%d", voters))
	for _, n := range c.Nodes[:voters] {
		n.Start()
	}
	return c.Await(Voters(voters), Healthy())
}

// reserve takes a /24 of the loopback range, by listening in it.
func reserve(t testing.TB, subnet [3]byte) error {
	t.Helper()
	l, err := net.Listen("tcp", fmt.Sprintf("127.%d.%d.1:%d", subnet[1], subnet[2], ManagerPort-1000))
	if errors.Is(err, syscall.EADDRINUSE) {
		return err
	} else if err != nil {
		need.Missing(t, "the whole loopback range")
	}
	t.Cleanup(func() { _ = l.Close() })
	return nil
}

// claimSubnet reserves any free subnet from 127.64.0 on.
func claimSubnet(t testing.TB) [3]byte {
	t.Helper()
	for {
		subnet := [3]byte{127, byte(64 + rand.N(128)), byte(rand.N(256))}
		if reserve(t, subnet) == nil {
			return subnet
		}
	}
}

// Address is one of the cluster's own loopback addresses. Node i has 10+i.
func (c *Cluster) Address(host int) netip.Addr {
	return netip.AddrFrom4([4]byte{c.subnet[0], c.subnet[1], c.subnet[2], byte(host)})
}

// Argv is the daemon's command line. It joins the nodes that were started before
// it, and the first three.
func (n *Node) Argv() []string {
	var join []string
	for i, peer := range n.c.Nodes {
		if peer != n && (i < 3 || peer.Process != nil) {
			join = append(join, netip.AddrPortFrom(peer.Address, ManagerPort).String())
		}
	}
	argv := []string{
		cmp.Or(n.Binary, n.c.Binary), "--cluster-name=etcd", "--backup-store=" + n.c.Store, "--pki-dir=" + n.c.PKI, "--etcd-dir=" + n.c.EtcdDir,
		"--state-dir=" + n.StateDir, "--address=" + n.Address.String(), "--etcd-address=" + n.Address.String(),
		fmt.Sprintf("--grpc-port=%d", ManagerPort), fmt.Sprintf("--client-urls=https://__address__:%d", ClientPort), fmt.Sprintf("--peer-urls=https://__address__:%d", PeerPort),
	}
	if !n.c.onVolumes {
		argv = append(argv, "--data-dir="+n.DataDir)
	}
	if len(join) > 0 {
		argv = append(argv, "--join="+strings.Join(join, ","))
	}
	return slices.Concat(argv, n.c.Args, n.Args)
}

// Start runs the daemon, and does not wait for it.
func (n *Node) Start() {
	n.c.T.Helper()
	n.Process = Start(n.c.T, filepath.Join(n.c.logs, string(n.Name)+".log"), Env(slices.Concat(n.c.Env, n.Env)...), n.Argv()...)
}

// Wipe leaves a stopped node a blank disk that has only its name.
func (n *Node) Wipe() {
	n.c.T.Helper()
	err := errors.Join(os.RemoveAll(n.DataDir), os.MkdirAll(n.DataDir, 0o700), os.WriteFile(filepath.Join(n.DataDir, "myid"), []byte(n.Name), 0o644))
	if err != nil {
		n.c.T.Fatal(err)
	}
}

// EtcdPID is that of the node's etcd, or 0 while none runs.
func (n *Node) EtcdPID() int { return n.Etcd(n.DataDir) }

// ClientURL is where the node's etcd serves.
func (n *Node) ClientURL() string {
	return "https://" + netip.AddrPortFrom(n.Address, ClientPort).String()
}

// Status is this node's account of the cluster.
func (n *Node) Status(ctx context.Context) (model.Status, error) {
	return StatusOf(ctx, n.StateDir, "etcd")
}

// Await waits until this node's account meets the conditions.
func (n *Node) Await(conditions ...Condition) model.Status {
	n.c.T.Helper()
	return Await(n.c.T, n.Status, conditions...)
}

func (c *Cluster) daemons() (all []Daemon) {
	for _, n := range c.Nodes {
		all = append(all, Daemon{n.Process, n.Status})
	}
	return all
}

// StoredStatus is the coordinator's account, as the store has it.
func (c *Cluster) StoredStatus(ctx context.Context) (model.Status, error) {
	s, err := stores.Open(c.Store, c.Env)
	if err != nil {
		return model.Status{}, err
	}
	return controlfile.New(s).Status(ctx)
}

// Node finds a node by its member's name.
func (c *Cluster) Node(name model.Name) *Node {
	return c.Nodes[slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name })]
}

// WithRole waits for a healthy member in the role, and returns the first.
func (c *Cluster) WithRole(role model.Role) *Node {
	c.T.Helper()
	return c.Node(c.AwaitRole(role, func(model.MemberStatus) bool { return true }).Name)
}

// Client reaches the given nodes, or all.
func (c *Cluster) Client(nodes ...*Node) *clientv3.Client {
	c.T.Helper()
	if len(nodes) == 0 {
		nodes = c.Nodes
	}
	var endpoints []string
	for _, n := range nodes {
		endpoints = append(endpoints, n.ClientURL())
	}
	return Dial(c.T, ClientTLS(c.T, c.PKI), endpoints)
}
