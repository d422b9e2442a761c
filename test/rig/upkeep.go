package rig

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// Runs wants every voter on the etcd version.
func Runs(version string) Condition {
	return That("every voter runs "+version, func(s model.Status) bool {
		return !slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return m.Role.Votes() && m.Version.String() != version })
	})
}

// Fill writes so many keys of a size, with values that compress to about half.
func Fill(t testing.TB, client *clientv3.Client, prefix string, keys, size int) {
	t.Helper()
	random := rand.NewChaCha8([32]byte{})
	raw, batch := make([]byte, size/2), min(100, max(1, (1<<20)/size))
	for first := 0; first < keys; first += batch {
		var puts []clientv3.Op
		for i := first; i < min(first+batch, keys); i++ {
			_, _ = random.Read(raw)
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("%s%08d", prefix, i), fmt.Sprintf("%x", raw)))
		}
		Try(t, "a batch of writes", func(ctx context.Context) error {
			_, err := client.Txn(ctx).Then(puts...).Commit()
			return err
		})
	}
}

// AnonymousMemory is the process's resident memory that no file backs, in bytes.
func (p *Process) AnonymousMemory() int64 { return anonymousMemory(p.PID()) }

// FamilyMemory is the AnonymousMemory of the process and its children.
func (p *Process) FamilyMemory() int64 {
	size := p.AnonymousMemory()
	for _, pid := range p.Children() {
		size += anonymousMemory(pid)
	}
	return size
}

func anonymousMemory(pid int) (size int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	_, _ = fmt.Sscan(rest, &size)
	return size << 10
}

// RotateCAs replaces the named CAs as an operator does: add the new one to the
// bundle, sign with it, drop the old one. It returns the new PKI directory, whose
// client certificate is good if the clients' CA was among them.
func (c *Cluster) RotateCAs(names ...string) (fresh string) {
	c.T.Helper()
	fresh = PKI(c.T)
	c.AddCAs(fresh, names...)
	c.PromoteCAs(fresh, names...)
	c.DropOldCAs(fresh, names...)
	return fresh
}

// AddCAs adds certificates of another PKI directory to the bundles.
func (c *Cluster) AddCAs(fresh string, names ...string) {
	c.T.Helper()
	c.afterRestarts(func() {
		for _, name := range names {
			c.InstallPKI(name+".crt", c.PKI, fresh)
		}
	})
}

// PromoteCAs makes the added CAs sign, and waits until every member presents a
// peer certificate of the new one.
func (c *Cluster) PromoteCAs(fresh string, names ...string) {
	c.T.Helper()
	for _, name := range names {
		c.InstallPKI(name+".key", fresh)
	}
	if slices.Contains(names, "etcd-peers-ca") {
		c.awaitSigner(PeerPort, filepath.Join(fresh, "etcd-peers-ca.crt"))
	}
	if slices.Contains(names, "etcd-clients-ca") {
		c.awaitSigner(ClientPort, filepath.Join(fresh, "etcd-clients-ca.crt"))
	}
}

// DropOldCAs leaves only the added CAs in the bundles.
func (c *Cluster) DropOldCAs(fresh string, names ...string) {
	c.T.Helper()
	c.afterRestarts(func() {
		for _, name := range names {
			c.InstallPKI(name+".crt", fresh)
		}
	})
}

// InstallPKI makes a file of the cluster's PKI the concatenation of its namesakes.
func (c *Cluster) InstallPKI(file string, from ...string) {
	var content []byte
	for _, dir := range from {
		data, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil {
			c.T.Fatal(err)
		}
		content = append(content, data...)
	}
	if err := fsutil.WriteFile(filepath.Join(c.PKI, file), content, 0o600); err != nil {
		c.T.Fatal(err)
	}
}

// afterRestarts makes a change, and waits until every etcd has restarted for it.
func (c *Cluster) afterRestarts(change func()) {
	c.T.Helper()
	old := map[*Node]int{}
	for _, n := range c.Nodes {
		old[n] = n.EtcdPID()
	}
	change()
	c.Await(That("every etcd has restarted", func(model.Status) bool {
		return !slices.ContainsFunc(c.Nodes, func(n *Node) bool { return n.EtcdPID() == old[n] })
	}), Voters(len(c.Nodes)))
	c.Await(Voters(len(c.Nodes)), Healthy())
}
