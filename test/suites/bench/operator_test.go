package bench

// This file is what a careful operator's script does to bare etcd. It knows the
// cluster, so it has nothing to find out, and it tries again at once.

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"etcd-manager/internal/wait"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func run(b *testing.B, argv ...string) {
	b.Helper()
	_, err := rig.Command(b.Context(), rig.Env(), argv...)
	need.NoError(b, err)
}

// etcdctl is the start of a command line that reaches the nodes.
func etcdctl(b *testing.B, c *rig.Cluster, nodes ...*rig.Node) []string {
	var urls []string
	for _, n := range nodes {
		urls = append(urls, n.ClientURL())
	}
	return []string{
		etcdbin.Tool(b, "etcdctl"), "--endpoints=" + strings.Join(urls, ","),
		"--cacert=" + filepath.Join(c.PKI, "etcd-clients-ca.crt"), "--cert=" + filepath.Join(c.PKI, "client.crt"), "--key=" + filepath.Join(c.PKI, "client.key"),
	}
}

// insist repeats a call without backing off, until it succeeds or says that it is already done.
func (c *bare) insist(what string, call func(context.Context) error, done ...error) {
	c.b.Helper()
	for deadline := time.Now().Add(rig.Patience); ; {
		ctx, cancel := context.WithTimeout(c.b.Context(), time.Second)
		err := call(ctx)
		cancel()
		if err == nil || slices.ContainsFunc(done, func(d error) bool { return errors.Is(err, d) }) {
			return
		}
		if time.Now().After(deadline) || wait.For(c.b.Context(), 20*time.Millisecond) != nil {
			c.b.Fatalf("%s: %v", what, err)
		}
	}
}

func (c *bare) memberID(admin *clientv3.Client, n *rig.Node) (id uint64) {
	c.insist("finding a member", func(ctx context.Context) error {
		list, err := admin.MemberList(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(list.Members, func(m *pb.Member) bool { return slices.Contains(m.PeerURLs, barePeerURL(n)) })
		if i < 0 {
			return fmt.Errorf("%s is not listed", n.Name)
		}
		id = list.Members[i].ID
		return nil
	})
	return id
}

func (c *bare) remove(admin *clientv3.Client, n *rig.Node) {
	id := c.memberID(admin, n)
	c.insist("removing a member", func(ctx context.Context) error {
		_, err := admin.MemberRemove(ctx, id)
		return err
	}, rpctypes.ErrMemberNotFound)
}

// join makes a voter of a blank node, by way of a learner. The node is already in c.Nodes.
// By chance, etcd loses the learner's announcement, and serves only after a retry 7 s later.
func (c *bare) join(admin *clientv3.Client, n *rig.Node) {
	c.insist("adding a learner", func(ctx context.Context) error {
		_, err := admin.MemberAddAsLearner(ctx, []string{barePeerURL(n)})
		return err
	}, rpctypes.ErrPeerURLExist)
	id := c.memberID(admin, n)
	c.launch(n, "--initial-cluster-state=existing")
	c.insist("promoting a learner", func(ctx context.Context) error {
		_, err := admin.MemberPromote(ctx, id)
		return err
	}, rpctypes.ErrMemberNotLearner)
	c.await(n)
}

// install gives all members new data directories from a snapshot, side by side.
func (c *bare) install(snapshot string) {
	c.generation++
	restore := []string{etcdbin.Tool(c.b, "etcdutl"), "snapshot", "restore", snapshot, "--bump-revision=1000000000", "--mark-compacted"}
	var group errgroup.Group
	for _, n := range c.Nodes {
		group.Go(func() error {
			_, err := rig.Command(c.b.Context(), rig.Env(), slices.Concat(restore, c.identity(n))...)
			return err
		})
	}
	need.NoError(c.b, group.Wait())
}

// inTurn works on one member at a time, and never on the leader, which hands over first.
func (c *bare) inTurn(work func(*rig.Node)) {
	order := append(followers(c.b, c.Cluster), leader(c.b, c.Cluster))
	for i, n := range order {
		if n == leader(c.b, c.Cluster) {
			client := c.Client(n)
			heir := c.memberID(client, order[(i+1)%len(order)])
			c.insist("moving the leadership", func(ctx context.Context) error {
				_, err := client.MoveLeader(ctx, heir)
				return err
			}, rpctypes.ErrNotLeader)
			_ = client.Close()
		}
		work(n)
		c.await(n)
	}
}

func (c *bare) roll() {
	c.inTurn(func(n *rig.Node) {
		terminate(n.Process)
		c.issue(n)
		c.start(n)
	})
}

// series is a release's minor version, as etcd names the formats of its storage.
func series(version string) string { return version[:strings.LastIndex(version, ".")] + ".0" }

func (c *bare) awaitStorage(version string) {
	admin := c.Client()
	defer admin.Close()
	for _, n := range c.Nodes {
		c.insist("the storage of "+version, func(ctx context.Context) error {
			s, err := admin.Status(ctx, n.ClientURL())
			if err == nil && s.StorageVersion != series(version) {
				return fmt.Errorf("%s has that of %s", n.Name, s.StorageVersion)
			}
			return err
		})
	}
}

func (c *bare) upgrade(version string) {
	c.use(version)
	c.roll()
	c.awaitStorage(version)
}

func (c *bare) downgrade(version string) {
	admin := c.Client()
	defer admin.Close()
	c.insist("enabling a downgrade", func(ctx context.Context) error {
		_, err := admin.Downgrade(ctx, clientv3.DowngradeEnable, series(version))
		return err
	}, rpctypes.ErrDowngradeInProcess)
	c.awaitStorage(version)
	c.use(version)
	c.roll()
}

func (c *bare) defragment() {
	admin := c.Client()
	defer admin.Close()
	c.inTurn(func(n *rig.Node) {
		_, err := admin.Defragment(c.b.Context(), n.ClientURL())
		need.NoError(c.b, err)
	})
}

// rotatePeerCA trusts both CAs, signs with the new one, and drops the old. etcd needs a
// restart for a new bundle, and none for a new certificate.
func (c *bare) rotatePeerCA() {
	fresh := rig.PKI(c.b)
	c.InstallPKI("etcd-peers-ca.crt", c.PKI, fresh)
	c.roll()
	c.InstallPKI("etcd-peers-ca.key", fresh)
	for _, n := range c.Nodes {
		c.issue(n)
	}
	c.InstallPKI("etcd-peers-ca.crt", fresh)
	c.roll()
}
