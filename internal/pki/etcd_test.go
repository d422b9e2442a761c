package pki

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

const patience = 2 * time.Minute

// node is a real etcd with a pki-dir of its own.
type node struct {
	t         *testing.T
	dir       string
	authority *Authority
	member    *Member
	config    etcd.Config
	process   *etcd.Process
}

func newCluster(t *testing.T, count int, cas string, duration time.Duration) (nodes []*node) {
	binary := etcd.NewFinder(etcdbin.Dir(t, etcdbin.V36)).Binaries(t.Context())[0]
	var members []model.EtcdMember
	for i := range count {
		name, address := model.Name(fmt.Sprint("n", i)), netip.AddrFrom4([4]byte{127, byte(100 + rand.N(100)), byte(rand.N(256)), byte(1 + i)})
		peer, client := []string{fmt.Sprintf("https://%s:13380", address)}, []string{fmt.Sprintf("https://%s:13379", address)}
		n := &node{t: t, dir: t.TempDir(), config: etcd.Config{
			Binary: binary, Name: name, DataDir: t.TempDir(), Token: "test",
			PeerURLs: peer, ListenPeerURLs: peer, ClientURLs: client, ListenClientURLs: client,
		}}
		install(t, n.dir, cas)
		n.authority = load(t, n.dir, duration)
		n.member = n.authority.Member(t.TempDir(), Identity{Name: name, Address: address})
		nodes, members = append(nodes, n), append(members, model.EtcdMember{Name: name, PeerURLs: peer})
	}
	for _, n := range nodes {
		n.config.InitialCluster = members
		n.restart()
	}
	return nodes
}

func (n *node) restart() {
	if n.process != nil {
		n.process.Kill()
	}
	peer, serving, err := n.member.Start()
	need.NoError(n.t, err)
	n.config.PeerTLS, n.config.ClientTLS = (*etcd.TLSFiles)(&peer), (*etcd.TLSFiles)(&serving)
	n.process, err = etcd.Start(klog.NewContext(n.t.Context(), logr.Discard()), n.config)
	need.NoError(n.t, err)
	n.t.Cleanup(n.process.Kill)
}

// put writes over a new connection.
func (n *node) put() {
	n.t.Helper()
	c, err := etcd.Dial(n.config.ClientURLs[0], n.authority.EtcdClientTLS())
	need.NoError(n.t, err)
	defer c.Close()
	need.Eventually(n.t, patience, "a write", func(ctx context.Context) error {
		if s, err := c.Status(ctx); err != nil || !s.Quorum {
			return errors.Join(errors.New("no quorum"), err)
		}
		_, err := c.Raw().Put(ctx, "key", "value")
		return err
	})
}

// call makes a request over a new connection, and returns when the server's certificate ends.
func call(url string, config *tls.Config) (time.Time, error) {
	client := http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := client.Get(url + "/version")
	if err != nil {
		return time.Time{}, err
	}
	return response.TLS.PeerCertificates[0].NotAfter, response.Body.Close()
}

func (n *node) refuses(who string, peer, client *tls.Config) {
	n.t.Helper()
	for url, config := range map[string]*tls.Config{n.config.PeerURLs[0]: peer, n.config.ClientURLs[0]: client} {
		if _, err := call(url, gullible(config)); err == nil {
			n.t.Errorf("%s got in at %s", who, url)
		}
	}
}

func TestEtcdAcceptsOnlyItsOwn(t *testing.T) {
	t.Parallel()
	cas := newDir(t)
	n := newCluster(t, 1, cas, 0)[0]
	n.put()
	if !etcd.Alive(t.Context(), n.config.PeerURLs[0], n.authority.EtcdPeerTLS()) {
		t.Error("the manager cannot reach the peer port")
	}
	pair, err := tls.LoadX509KeyPair(filepath.Join(cas, "client.crt"), filepath.Join(cas, "client.key"))
	need.NoError(t, err)
	_, err = call(n.config.ClientURLs[0], &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: n.authority.clients.roots()})
	need.NoError(t, err)

	other, bare := load(t, newDir(t), 0), &tls.Config{InsecureSkipVerify: true}
	n.refuses("a caller with no certificate", bare, bare)
	n.refuses("another CA", other.EtcdPeerTLS(), other.EtcdClientTLS())
	n.refuses("the other port's certificate", n.authority.EtcdClientTLS(), n.authority.EtcdPeerTLS())

	// Replacing the CAs outright must not lock the manager out before etcd restarts.
	install(t, n.dir, newDir(t))
	need.NoError(t, n.member.Renew())
	n.put()
	if !n.member.TrustStale() {
		t.Error("no restart is asked for")
	}
	n.restart()
	n.put()
	old := load(t, cas, 0)
	n.refuses("the replaced CA", old.EtcdPeerTLS(), old.EtcdClientTLS())
}

func TestRenewalUnderARunningEtcd(t *testing.T) {
	t.Parallel()
	n := newCluster(t, 1, newDir(t), 8*time.Second)[0]
	first := n.member.Expiry()
	need.Eventually(t, patience, "both ports to outlast the first certificates", func(context.Context) error {
		need.NoError(t, n.member.Renew())
		for url, config := range map[string]*tls.Config{n.config.PeerURLs[0]: n.authority.EtcdPeerTLS(), n.config.ClientURLs[0]: n.authority.EtcdClientTLS()} {
			if end, err := call(url, config); err != nil || !end.After(first) || time.Now().Before(first.Add(time.Second)) {
				return errors.Join(fmt.Errorf("%s shows one that ends at %s", url, end), err)
			}
		}
		return nil
	})
}

func TestAddPromoteAndDropACA(t *testing.T) {
	t.Parallel()
	old, next := newDir(t), newDir(t)
	nodes := newCluster(t, 3, old, 0)
	nodes[0].put()
	for step, stage := range [][]string{{old, next}, {next, old}, {next}} {
		for _, n := range nodes {
			install(t, n.dir, stage...)
			need.NoError(t, n.member.Renew())
			if stale := n.member.TrustStale(); stale != (step != 1) {
				t.Fatalf("step %d: only a change of trust needs a restart, but stale is %v", step, stale)
			} else if stale {
				n.restart()
			}
			for _, other := range nodes {
				other.put()
			}
			for _, other := range nodes {
				_, err := call(other.config.PeerURLs[0], n.authority.EtcdPeerTLS())
				need.NoError(t, err)
			}
		}
	}
	dropped := load(t, old, 0)
	for _, n := range nodes {
		n.refuses("the dropped CA", dropped.EtcdPeerTLS(), dropped.EtcdClientTLS())
	}
}
