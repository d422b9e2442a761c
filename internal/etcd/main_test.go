package etcd

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	if IsBuiltIn(os.Args) {
		RunBuiltIn()
	}
	os.Exit(m.Run())
}

func release(t testing.TB, version string) model.Binary {
	t.Helper()
	return NewFinder(etcdbin.Dir(t, version)).Binaries(t.Context())[0]
}

// eachVersion runs a test on every minor version, 3.7 being the built-in one.
func eachVersion(t *testing.T, test func(*testing.T, model.Binary)) {
	t.Parallel()
	for _, b := range []model.Binary{release(t, etcdbin.V35), release(t, etcdbin.V36), BuiltIn()} {
		t.Run(b.Actual.Series(), func(t *testing.T) {
			t.Parallel()
			test(t, b)
		})
	}
}

func quiet(t testing.TB) context.Context { return klog.NewContext(t.Context(), logr.Discard()) }

// node is a member on a loopback address of its own.
type node struct {
	t testing.TB
	Config
	*Client
	process *Process
}

func newNode(t testing.TB, b model.Binary, name model.Name) *node {
	host := fmt.Sprintf("http://127.%d.%d.%d", 100+rand.N(100), rand.N(256), 1+rand.N(250))
	peer, client := []string{host + ":12380"}, []string{host + ":12379"}
	c, err := Dial(client[0], nil)
	need.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return &node{t: t, Client: c, Config: Config{
		Binary: b, Name: name, DataDir: filepath.Join(t.TempDir(), "data"), Token: "test",
		PeerURLs: peer, ListenPeerURLs: peer, ClientURLs: client, ListenClientURLs: client,
		Env: []string{"ETCD_HEARTBEAT_INTERVAL=50", "ETCD_ELECTION_TIMEOUT=500"},
	}}
}

func newCluster(t testing.TB, b model.Binary, count int) (nodes []*node) {
	var members []model.EtcdMember
	for i := range count {
		n := newNode(t, b, model.Name(fmt.Sprint("n", i)))
		nodes, members = append(nodes, n), append(members, model.EtcdMember{Name: n.Name, PeerURLs: n.PeerURLs})
	}
	for _, n := range nodes {
		n.InitialCluster = members
		n.start()
	}
	for _, n := range nodes {
		n.serving()
	}
	return nodes
}

func (n *node) start() {
	n.t.Helper()
	p, err := Start(quiet(n.t), n.Config)
	need.NoError(n.t, err)
	n.process = p
	n.t.Cleanup(p.Kill)
}

func (n *node) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	n.process.Stop(ctx)
}

func (n *node) await(what string, ok func(*model.EtcdStatus) bool) (s *model.EtcdStatus) {
	n.t.Helper()
	need.Eventually(n.t, patience, what, func(ctx context.Context) (err error) {
		if exit := n.process.Exit(); exit != (Exit{}) {
			n.t.Fatalf("waiting for %s, %s ended: %+v", what, n.Name, exit)
		}
		if s, err = n.Status(ctx); err == nil && !ok(s) {
			return fmt.Errorf("status is %+v", s)
		}
		return err
	})
	return s
}

func (n *node) serving() *model.EtcdStatus {
	n.t.Helper()
	return n.await("a quorum", func(s *model.EtcdStatus) bool { return s.Quorum })
}

func (n *node) put(count int, value string) {
	n.t.Helper()
	for i := range count {
		need.Eventually(n.t, patience, "a write", func(ctx context.Context) error {
			_, err := n.Raw().Put(ctx, fmt.Sprint("key-", i), value)
			return err
		})
	}
}

// ended waits for etcd to end by itself.
func (n *node) ended() Exit {
	n.t.Helper()
	need.Eventually(n.t, patience, "etcd to end", func(context.Context) error {
		if n.process.Exit() == (Exit{}) {
			return errors.New("it still runs")
		}
		return nil
	})
	return n.process.Exit()
}

// accepted repeats a call for as long as etcd says "not yet".
func accepted(t testing.TB, call func(context.Context) error) {
	t.Helper()
	need.Eventually(t, patience, "etcd to accept a call", func(ctx context.Context) error {
		err := call(ctx)
		if err != nil && !IsNotYet(err) {
			t.Fatal(err)
		}
		return err
	})
}
