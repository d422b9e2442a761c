package kops

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// What ../shared/testdata/kops-etcd-manager/README.md says of the samples.
const (
	sampleToken     = "xkvWDb8PQJGOIPiMWeQASA"
	sampleClusterID = 916505806487282306
	sampleLease     = 8359704195358245086
	sampleVersion   = "3.6.18"
	sampleCommand   = "control/2026-12-25T09:37:34Z-000000"
	suffix          = ".internal.example.k8s.local"
)

func sampleIDs() map[model.Name]model.MemberID {
	return map[model.Name]model.MemberID{"n1": 1042469694784336899, "n2": 16712328024200254801, "n3": 11310129492469401568}
}

func samplePath(t testing.TB, name string) string {
	t.Helper()
	return need.Shared(t, "kops-etcd-manager/"+name)
}

// unpack extracts a sample, and leaves holes where it has only zeros.
func unpack(t *testing.T, name, dir string) {
	t.Helper()
	unzipped, err := gzip.NewReader(strings.NewReader(read(t, samplePath(t, name))))
	need.NoError(t, err)
	block, zeros := make([]byte, 1<<16), make([]byte, 1<<16)
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		need.NoError(t, err)
		path := filepath.Join(dir, header.Name)
		if header.Typeflag == tar.TypeDir {
			need.NoError(t, os.MkdirAll(path, 0o700))
			continue
		}
		f, err := os.Create(path)
		need.NoError(t, err)
		for at := int64(0); at < header.Size; at += int64(len(block)) {
			part := block[:min(int64(len(block)), header.Size-at)]
			if _, err = io.ReadFull(archive, part); err == nil && !bytes.Equal(part, zeros[:len(part)]) {
				_, err = f.WriteAt(part, at)
			}
			need.NoError(t, err)
		}
		need.NoError(t, errors.Join(f.Truncate(header.Size), f.Close()))
	}
}

// cluster has the names, addresses and flags of the samples' cluster.
type cluster struct {
	*host
	dir, store string
	// members are n1 to n3, and spare is a blank n4.
	members []*member
	spare   *member
	args    []string
}

// member is one volume, and the daemon or the plain etcd that runs on it.
type member struct {
	*rig.Process
	c            *cluster
	name         model.Name
	address, dir string
}

func (h *host) blankCluster() *cluster {
	c := &cluster{host: h, dir: h.t.TempDir(), store: h.t.TempDir()}
	for i := 1; i <= 4; i++ {
		name := fmt.Sprintf("n%d", i)
		m := &member{c: c, name: model.Name(name), address: fmt.Sprintf("127.0.0.%d", 10+i), dir: filepath.Join(c.dir, name)}
		write(h.t, filepath.Join(m.dir, "myid"), name)
		c.members = append(c.members, m)
	}
	c.members, c.spare = c.members[:3], c.members[3]
	return c
}

// sampleCluster has the sample volumes and store, without the queued restore.
func (h *host) sampleCluster() *cluster {
	c := h.blankCluster()
	unpack(h.t, "volumes.tar.gz", c.dir)
	unpack(h.t, "store.tar.gz", c.store)
	need.NoError(h.t, os.RemoveAll(filepath.Join(c.store, sampleCommand)))
	return c
}

// start runs our daemon with the samples' flags. The last two stand in for a
// provider, and for a machine of its own.
func (m *member) start() {
	m.c.t.Helper()
	m.Process = m.c.start(string(m.name), nil, append([]string{
		"--cluster-name=etcd", "--backup-store=file://" + m.c.store, "--backup-interval=25s", "--v=2", "--data-dir=" + m.dir,
		"--address=" + m.address, "--etcd-address=" + m.address, "--grpc-port=3996", "--dns-suffix=" + suffix,
		"--client-urls=https://__name__:4001", "--peer-urls=https://__name__:2380", "--quarantine-client-urls=https://__name__:3994",
		"--join=127.0.0.11,127.0.0.12,127.0.0.13", "--state-dir=" + m.stateDir(),
	}, m.c.args...)...)
}

func (m *member) stateDir() string  { return "/var/lib/" + string(m.name) }
func (m *member) statePath() string { return filepath.Join(m.dir, "state") }

func (m *member) startPlain() {
	m.c.t.Helper()
	p := plain{name: m.name, address: netip.MustParseAddr(m.address), dir: m.dir, outside: m.dir, pki: pkiDir, releases: "/opt"}
	m.Process = rig.Start(m.c.t, filepath.Join(m.c.logs, string(m.name)+"-plain.txt"), rig.Env(), p.command(m.c.t)...)
}

func (m *member) await(conditions ...rig.Condition) model.Status {
	m.c.t.Helper()
	return awaitStatus(m.c.t, m.stateDir(), "etcd", conditions...)
}

func awaitStatus(t *testing.T, stateDir, cluster string, conditions ...rig.Condition) model.Status {
	t.Helper()
	return rig.Await(t, func(ctx context.Context) (model.Status, error) { return rig.StatusOf(ctx, stateDir, cluster) }, conditions...)
}

func (c *cluster) startAll() model.Status {
	c.t.Helper()
	for _, m := range c.members {
		m.start()
	}
	return c.members[0].await(rig.Voters(3), rig.Healthy())
}

func (c *cluster) killAll() {
	for _, m := range c.members {
		m.Kill()
	}
}

func (c *cluster) command(args ...string) string {
	c.t.Helper()
	return c.run(append([]string{"--backup-store=" + c.store}, args...)...)
}

// client reaches the given members, or all.
func (c *cluster) client(members ...*member) *clientv3.Client {
	if len(members) == 0 {
		members = c.members
	}
	var endpoints []string
	for _, m := range members {
		endpoints = append(endpoints, "https://"+m.address+":4001")
	}
	return rig.Dial(c.t, rig.ClientTLS(c.t, pkiDir), endpoints)
}

// wantSample asks each etcd itself for the samples' identity and content.
func (c *cluster) wantSample() {
	c.t.Helper()
	for _, m := range c.members {
		client := c.client(m)
		var list *clientv3.MemberListResponse
		rig.Try(c.t, "the member list", func(ctx context.Context) (err error) {
			list, err = client.MemberList(ctx)
			return err
		})
		ids := map[model.Name]model.MemberID{}
		for _, e := range list.Members {
			ids[model.Name(e.Name)] = model.MemberID(e.ID)
		}
		if list.Header.ClusterId != sampleClusterID || model.MemberID(list.Header.MemberId) != ids[m.name] || !maps.Equal(ids, sampleIDs()) {
			c.t.Fatalf("%s answers as %v, with the members %v", m.name, list.Header, ids)
		}
		wantSampleKeys(c.t, client)
		if aside, _ := os.ReadDir(filepath.Join(m.dir, "data-trashcan")); slices.ContainsFunc(aside, func(e os.DirEntry) bool { return strings.Contains(e.Name(), sampleToken) }) {
			c.t.Fatalf("%s set the sample's data aside", m.name)
		}
	}
}

func wantSampleKeys(t *testing.T, client *clientv3.Client) {
	t.Helper()
	want := map[string]string{"/registry/masterleases/a": "a"}
	for i := range 200 {
		want[fmt.Sprintf("/registry/pods/%03d", i)] = fmt.Sprintf("pod-%03d", i)
	}
	if got := rig.Read(t, client, "/registry/"); !maps.Equal(got, want) {
		t.Fatalf("there are %d keys, which are not the sample's 201", len(got))
	}
	var lease *clientv3.LeaseTimeToLiveResponse
	rig.Try(t, "the lease", func(ctx context.Context) (err error) {
		lease, err = client.TimeToLive(ctx, sampleLease, clientv3.WithAttachedKeys())
		return err
	})
	if lease.GrantedTTL != 100000 || lease.TTL <= 0 || len(lease.Keys) != 1 || string(lease.Keys[0]) != "/registry/masterleases/a" {
		t.Fatalf("the lease is %+v", lease)
	}
}
