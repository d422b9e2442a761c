package dev

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"strconv"
	"strings"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/pki"
	"etcd-manager/volumes/local"
)

// DefaultBasePort is the first of the PortCount consecutive ports in use.
const (
	DefaultBasePort = 23790
	PortCount       = nodeCount * portsPerNode
)

const (
	nodeCount    = 3
	portsPerNode = 7
	host         = "127.0.0.1"
)

// cluster is one of the two that every node runs.
type cluster struct {
	name string
	// The offsets of its ports among a node's.
	client, peer, manager int
}

const metricsOffset = 6

func clusters() []cluster { return []cluster{{"main", 0, 1, 2}, {"events", 3, 4, 5}} }

// layout says where everything is. Nodes count from 0.
type layout struct {
	dir      string
	basePort int
}

func nodeName(node int) string { return fmt.Sprintf("node-%d", node+1) }

func (l layout) path(parts ...string) string { return filepath.Join(l.dir, filepath.Join(parts...)) }
func (l layout) stateDir(node int) string    { return l.path(nodeName(node), "state") }
func (l layout) configFile(node int) string  { return l.path(nodeName(node), "config.yaml") }
func (l layout) logFile(node int) string     { return l.path(nodeName(node) + ".log") }
func (l layout) store(c cluster) string      { return l.path("backups", c.name) }
func (l layout) port(node, offset int) int   { return l.basePort + node*portsPerNode + offset }

func (l layout) address(node, offset int) string {
	return net.JoinHostPort(host, strconv.Itoa(l.port(node, offset)))
}

func (l layout) endpoints(c cluster) string {
	var urls []string
	for node := range nodeCount {
		urls = append(urls, "https://"+l.address(node, c.client))
	}
	return strings.Join(urls, ",")
}

// record is what a directory remembers: its members know each other by port.
type record struct {
	BasePort int `json:"basePort"`
}

const recordFile = "dev.json"

// chooseLayout takes the ports that the directory was made with. Asked is zero
// if --base-port was not given.
func chooseLayout(dir string, asked int) (layout, error) {
	l := layout{dir: dir, basePort: cmp.Or(asked, DefaultBasePort)}
	made, err := fsutil.ReadJSON[record](l.path(recordFile))
	switch {
	case errors.Is(err, fs.ErrNotExist): // The directory is new.
	case err != nil:
		return l, err
	case asked != 0 && asked != made.BasePort:
		return l, fmt.Errorf("the cluster in %s was made with --base-port=%d, and its members know each other by port: use that, or another --dir", dir, made.BasePort)
	default:
		l.basePort = made.BasePort
	}
	return l, nil
}

func (l layout) checkPorts() error {
	for offset := range PortCount {
		listener, err := net.Listen("tcp", l.address(0, offset))
		if err != nil {
			return fmt.Errorf("dev needs ports %d to %d: free them, or start in a new --dir with another --base-port: %w", l.basePort, l.basePort+PortCount-1, err)
		}
		listener.Close()
	}
	return nil
}

// prepare makes what is missing, and may be repeated.
func (l layout) prepare() error {
	if err := fsutil.WriteJSON(l.path(recordFile), record{l.basePort}); err != nil {
		return err
	}
	if err := pki.Init(l.path("pki")); err != nil {
		return err
	}
	for node := range nodeCount {
		for _, c := range clusters() {
			// A volume stays with its node, as in kOps: the node's ports are its member's address.
			name := fmt.Sprintf("etcd-%d-%s", node+1, c.name)
			if err := local.Create(l.path("volumes"), name, []string{"cluster=dev", "etcd=" + c.name, "instance-group=" + nodeName(node)}); err != nil {
				return err
			}
		}
		if err := fsutil.WriteFile(l.configFile(node), []byte(l.config(node)), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// config is a node's config file. Go's quoted strings are also YAML's.
func (l layout) config(node int) string {
	var b strings.Builder
	fmt.Fprintf(&b, `# etcd-manager dev writes this file at each start.
address: %[1]s
etcd-address: %[1]s
state-dir: %[2]q
pki-dir: %[3]q
etcd-manager-metrics-port: %[4]d
member-count: %[5]d
volume-provider: local
volume-root: %[6]q
machine-name: %[7]s
volume-tag: [cluster=dev]
volume-name-tag: instance-group=%[7]s
clusters:
`, host, l.stateDir(node), l.path("pki"), l.port(node, metricsOffset), nodeCount, l.path("volumes"), nodeName(node))
	for _, c := range clusters() {
		var others []string
		for other := range nodeCount {
			if other != node {
				others = append(others, strconv.Quote(l.address(other, c.manager)))
			}
		}
		fmt.Fprintf(&b, `  - cluster-name: %[1]s
    volume-tag: [etcd=%[1]s]
    backup-store: %[2]q
    client-urls: https://__address__:%[3]d
    peer-urls: https://__address__:%[4]d
    grpc-port: %[5]d
    join: [%[6]s]
`, c.name, l.store(c), l.port(node, c.client), l.port(node, c.peer), l.port(node, c.manager), strings.Join(others, ", "))
	}
	return b.String()
}
