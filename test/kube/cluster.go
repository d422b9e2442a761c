//go:build linux

package kube

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakeclouds"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/pod"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

// Naming is how etcd's members find each other.
type Naming int

// The namings.
const (
	Gossip Naming = iota // The hosts file, with kOps' arguments as they are.
	DNS                  // A name server.
	NoDNS                // Addresses.
)

// Cluster is a control plane. All of it ends with the test.
type Cluster struct {
	*machines.Cloud
	// Machines has the current machine of each instance group.
	Machines []*Machine

	name     string
	naming   Naming
	zone     *zone
	keys     keys
	releases string
	// storeEnv reaches the store from outside the machines.
	storeEnv []string
}

// Machine is a control-plane machine.
type Machine struct {
	*machines.Node
	API *API
	// Server is the kube-apiserver.
	Server *rig.Process
	pods   []*rig.Process
}

// Up does what "kops update cluster" does, and returns once the cluster validates.
func Up(t testing.TB, cloud string, size int, naming Naming) *Cluster {
	t.Helper()
	need.Root(t)
	need.Program(t, "kube-apiserver")
	need.Program(t, "pivot_root")
	c := &Cluster{Cloud: machines.NewCloud(t, fakeclouds.All()[cloud](t, 1)), name: "demo.k8s.local", naming: naming, keys: newKeys(t), releases: etcdbin.Dir(t, etcdbin.V36)}
	c.Members = size
	if naming != Gossip {
		c.name = "demo.example"
	}
	c.SetName(c.name)
	if naming == DNS {
		c.zone = serveZone(t, c.Listen(53))
	}
	c.createStores()
	for i := 1; i <= size; i++ {
		group := fmt.Sprintf("control-plane-%d", i)
		for _, v := range c.AddSlot(group, i) {
			c.zone.add(v.Member(), group)
		}
		c.Machines = append(c.Machines, c.launch(group))
	}
	for _, m := range c.Machines {
		c.startAPIServer(m)
	}
	c.Validate()
	return c
}

func (c *Cluster) createStores() {
	server := s3server.Start(c.T)
	bucket := server.Bucket(c.T)
	c.storeEnv = s3server.Env(server.URL)
	c.Env = append(c.Env, s3server.Env(server.ProxyOn(c.T, c.Listen(0)).URL)...)
	for _, etcd := range c.Clusters {
		path := c.name + "/backups/etcd/" + etcd.Role
		etcd.Store = "s3://" + bucket + "/" + path
		spec := fmt.Sprintf(`{"memberCount": %d, "etcdVersion": %q}`, c.Members, etcdbin.V36)
		_, err := server.Client.PutObject(c.T.Context(), &s3.PutObjectInput{Bucket: &bucket, Key: aws.String(path + "/control/etcd-cluster-spec"), Body: strings.NewReader(spec)})
		need.NoError(c.T, err)
	}
}

// launch makes a new machine for a group, and starts its etcd pods.
func (c *Cluster) launch(group string) *Machine {
	m := &Machine{Node: c.AddServer(group)}
	c.zone.point(group, m.Address)
	lib := filepath.Join(m.Dir, "lib")
	m.StateDir = filepath.Join(lib, "etcd-manager")
	need.NoError(c.T, errors.Join(os.Mkdir(lib, 0o755), os.Mkdir(filepath.Join(m.MountRoot, "disks"), 0o755)))
	m.Run("mount", "--bind", lib, "/var/lib")
	m.Run("mount", "--bind", m.MountRoot, "/mnt")
	for _, etcd := range c.Clusters {
		p := pod.Pod{
			Root: c.T.TempDir(), Host: filepath.Dir(m.Path("")), Binary: c.Binary, PKI: c.PKI, Releases: c.releases,
			Log: filepath.Join(m.Dir, etcd.Name+".log"), Resolver: c.zone.resolver(),
		}
		// The PID namespace does a container runtime's job of killing a whole pod.
		argv := append([]string{"unshare", "--pid", "--fork", "--kill-child"}, p.Command(c.args(m, etcd)...)...)
		m.pods = append(m.pods, m.Exec(etcd.Role, m.Environ(), argv...))
	}
	return m
}

// args are kOps', and those that point at the simulator.
func (c *Cluster) args(m *Machine, etcd *machines.Cluster) []string {
	args := append(pod.Args(c.Adapter, c.Seat(etcd, m.Group, 1), etcd.Store),
		"--cloud-api-url="+c.URL, "--metadata-url="+fakecloud.MetadataURL(c.URL, m.ID), "--device-dir="+m.DeviceDir)
	switch c.naming {
	case DNS:
		args = append(args, "--hosts-file=")
	case NoDNS:
		args = slices.DeleteFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--dns-suffix=") })
		for i := range args {
			args[i] = strings.Replace(args[i], "__name__", "__address__", 1)
		}
	}
	return args
}

// Validate waits until both etcd clusters are healthy and backed up, and every API
// server is ready.
func (c *Cluster) Validate() {
	c.T.Helper()
	for _, m := range c.Machines {
		for _, etcd := range c.Clusters {
			m.Await(etcd, rig.Voters(c.Members), rig.Healthy(), rig.That("there is a backup", func(s model.Status) bool { return !s.Backup.Taken.IsZero() }))
		}
		rig.Try(c.T, "the API server of "+m.Name, func(ctx context.Context) error {
			if !m.Server.Running() {
				c.T.Fatalf("the API server of %s has ended", m.Name)
			}
			return m.API.Ready(ctx)
		})
	}
}

// Shutdown stops a machine's pods as a clean shutdown does.
func (m *Machine) Shutdown(t testing.TB) {
	t.Helper()
	m.Server.Kill()
	for _, p := range m.pods {
		for _, runner := range p.Children() {
			need.NoError(t, syscall.Kill(runner, syscall.SIGTERM))
		}
	}
	for _, p := range m.pods {
		if code := p.Wait(); code != 0 {
			t.Fatalf("a pod of %s ended with exit code %d", m.Name, code)
		}
	}
}

// Replace cuts a machine's power and deletes it. It makes another at a new address,
// and returns that once the cluster validates.
func (c *Cluster) Replace(old *Machine) *Machine {
	c.T.Helper()
	c.Delete(old.Node)
	m := c.launch(old.Group)
	c.Machines[slices.Index(c.Machines, old)] = m
	c.startAPIServer(m)
	c.Validate()
	return m
}

// Down shuts every machine down, and deletes it.
func (c *Cluster) Down() {
	c.T.Helper()
	for _, m := range c.Machines {
		m.Shutdown(c.T)
		c.Delete(m.Node)
	}
	c.Machines = nil
}

// Leader is the machine of the main cluster's leader.
func (c *Cluster) Leader() (leader *Machine) {
	c.T.Helper()
	c.Machines[0].Await(c.Main, rig.That("there is a leader", func(s model.Status) bool {
		for _, m := range c.Machines {
			if slices.ContainsFunc(s.Members, func(r model.MemberStatus) bool { return r.Role == model.RoleLeader && r.Address == m.Address }) {
				leader = m
			}
		}
		return leader != nil
	}))
	return leader
}

// Command runs the command line against the main cluster's store.
func (c *Cluster) Command(ctx context.Context, args ...string) (string, error) {
	return rig.Command(ctx, rig.Env(c.storeEnv...), append([]string{c.Binary, "--backup-store=" + c.Main.Store}, args...)...)
}
