//go:build linux

package machines

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// Node is a machine of a Fleet, with its daemons.
type Node struct {
	*Machine
	// ID is the cloud's, and Group the instance group.
	ID, Group string
	// PeerAddress is the one that its members are expected to choose.
	PeerAddress netip.Addr
	// Flags and Env are added to the fleet's, and ClusterFlags to one cluster's.
	Flags, Env   []string
	ClusterFlags map[*Cluster][]string
	// Follows gives a separate events daemon --volume-follows-tag.
	Follows bool
	// Binary, if set, replaces the fleet's.
	Binary string

	f       *Fleet
	daemons map[*Cluster]*rig.Process
}

// Add makes a node of a machine. Its daemons are not started.
func (f *Fleet) Add(m *Machine) *Node {
	n := &Node{Machine: m, PeerAddress: m.Address, ClusterFlags: map[*Cluster][]string{}, f: f, daemons: map[*Cluster]*rig.Process{}}
	f.setNodes(append(slices.Clone(f.Nodes), n))
	return n
}

// Remove powers a node off, and forgets it.
func (f *Fleet) Remove(n *Node) {
	f.T.Helper()
	n.PowerOff()
	f.setNodes(slices.DeleteFunc(slices.Clone(f.Nodes), func(other *Node) bool { return other == n }))
}

// Start powers the machine on if need be, and starts the daemons that are not
// running. It does not wait for them.
func (n *Node) Start() {
	n.f.T.Helper()
	n.PowerOn()
	for _, c := range n.f.Clusters {
		n.startDaemon(c)
	}
}

// startDaemon starts the daemon that serves a cluster, unless it runs.
func (n *Node) startDaemon(c *Cluster) {
	n.f.T.Helper()
	if n.Daemon(c).Running() {
		return
	}
	c = n.owner(c)
	label := c.Role
	if n.f.OneDaemon {
		label = "daemon"
	}
	n.daemons[c] = n.Exec(label, n.Environ(), append([]string{cmp.Or(n.Binary, n.f.Binary)}, n.Args(c)...)...)
}

// Reboot cuts the power, and starts the node again.
func (n *Node) Reboot() {
	n.f.T.Helper()
	n.PowerOff()
	n.Start()
}

func (n *Node) owner(c *Cluster) *Cluster {
	if n.f.OneDaemon {
		return n.f.Clusters[0]
	}
	return c
}

// Daemon is the process that last served a cluster here, or nil.
func (n *Node) Daemon(c *Cluster) *rig.Process { return n.daemons[n.owner(c)] }

// Environ is the daemons' whole environment.
func (n *Node) Environ() []string { return rig.Env(slices.Concat(n.f.Env, n.Env)...) }

// Args are the arguments of a cluster's daemon, which doctor and pool take too.
func (n *Node) Args(c *Cluster) []string {
	f := n.f
	args := []string{
		"--pki-dir=" + f.PKI, "--etcd-dir=" + f.EtcdDir, "--state-dir=" + n.StateDir, "--mount-root=" + n.MountRoot, "--device-dir=" + n.DeviceDir,
		fmt.Sprintf("--etcd-manager-metrics-port=%d", n.owner(c).MetricsPort),
	}
	if f.Members > 0 {
		args = append(args, fmt.Sprintf("--member-count=%d", f.Members))
	}
	if !f.ByAddress {
		args = append(args, "--dns-suffix="+DNSSuffix)
	}
	if f.OneDaemon {
		return slices.Concat(args, []string{"--config=" + n.writeConfig()}, f.Flags, n.Flags)
	}
	if n.Follows && c != f.Main {
		for _, tag := range f.Main.Tags {
			args = append(args, "--volume-follows-tag="+tag)
		}
	}
	return slices.Concat(args, c.flags(), f.Flags, n.Flags, n.ClusterFlags[c])
}

// writeConfig writes the clusters' own flags as JSON, which is YAML too.
func (n *Node) writeConfig() string {
	var clusters []map[string]any
	for _, c := range n.f.Clusters {
		keys, tags := map[string]any{}, []string{}
		for _, flag := range append(c.flags(), n.ClusterFlags[c]...) {
			key, value, _ := strings.Cut(strings.TrimLeft(flag, "-"), "=")
			keys[key] = value
			if key == "volume-tag" {
				tags = append(tags, value)
				keys[key] = tags
			}
		}
		clusters = append(clusters, keys)
	}
	data, err := json.MarshalIndent(map[string]any{"clusters": clusters}, "", "  ")
	need.NoError(n.f.T, err)
	path := filepath.Join(n.Dir, "config.yaml")
	need.NoError(n.f.T, os.WriteFile(path, data, 0o644))
	return path
}

// Status is this node's account of a cluster.
func (n *Node) Status(ctx context.Context, c *Cluster) (model.Status, error) {
	return rig.StatusOf(ctx, n.StateDir, c.Name)
}

// Await waits until this node's account of a cluster meets the conditions.
func (n *Node) Await(c *Cluster, conditions ...rig.Condition) model.Status {
	n.f.T.Helper()
	return rig.Await(n.f.T, func(ctx context.Context) (model.Status, error) { return n.Status(ctx, c) }, conditions...)
}

// EtcdPID is that of the node's member of a cluster, or 0 while none runs.
func (n *Node) EtcdPID(c *Cluster) int {
	return n.Daemon(c).Child("ETCD_LISTEN_PEER_URLS", func(urls string) bool { return strings.HasSuffix(urls, fmt.Sprintf(":%d", c.PeerPort)) })
}

// Get asks the metrics port of a cluster's daemon for a path, such as /readyz.
func (n *Node) Get(ctx context.Context, c *Cluster, path string) (code int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.HostPort(n.owner(c).MetricsPort)+path, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := n.f.HTTP.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// Metric sums a cluster's series that have the name and the labels, each given
// like result="ok". It is an error if there is none.
func (n *Node) Metric(ctx context.Context, c *Cluster, name string, labels ...string) (sum float64, err error) {
	_, body, err := n.Get(ctx, c, "/metrics")
	if err != nil {
		return 0, err
	}
	labels = append(slices.Clone(labels), fmt.Sprintf("cluster=%q", c.Name))
	missing := fmt.Errorf("%s has no series %s%v", n.Name, name, labels)
	for line := range strings.Lines(body) {
		if strings.HasPrefix(line, name+"{") && !slices.ContainsFunc(labels, func(l string) bool { return !strings.Contains(line, l) }) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			if err != nil {
				return 0, err
			}
			sum, missing = sum+value, nil
		}
	}
	return sum, missing
}

// Move gives the running machine another address in place of its own.
func (n *Node) Move(address netip.Addr) {
	n.f.T.Helper()
	n.f.script(n.holder, "ip -batch -", fmt.Sprintf("address del %s/24 dev eth0", n.Address), fmt.Sprintf("address add %s/24 dev eth0", address))
	n.Address, n.PeerAddress = address, address
	n.f.setNodes(n.f.Nodes)
}
