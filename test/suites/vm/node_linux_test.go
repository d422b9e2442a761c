package vm

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/vm"
)

const (
	stateDir = "/var/lib/etcd-manager"
	pkiDir   = "/etc/etcd-manager/pki"
)

// node is a guest, with the certificates of its clusters.
type node struct {
	*vm.Guest
	t   *testing.T
	pki string
}

func newNode(t *testing.T) *node {
	t.Helper()
	return &node{Guest: vm.New(t), t: t, pki: rig.PKI(t)}
}

func seat(role string) fakecloud.Seat { return fakecloud.NewSeat("demo.k8s.local", role, 1, "cp-1") }

// buildPackage makes a .deb with the scripts of a source tree.
func buildPackage(t *testing.T, source, binary, version string) string {
	t.Helper()
	need.Program(t, "rpmbuild")
	dist := t.TempDir()
	vm.Host(t, []string{"VERSION=v" + version, "TARGETS=linux/amd64", "BINARY=" + binary, "DIST=" + dist, "COMPRESSION=0"}, filepath.Join(source, "deploy/dist.sh"))
	return filepath.Join(dist, "etcd-manager_"+version+"_amd64.deb")
}

func currentPackage(t *testing.T) string { return buildPackage(t, rig.Root(), rig.Binary(t), "2.0.0") }

func (n *node) install(deb string) {
	n.t.Helper()
	n.Copy(deb, "/root/package.deb")
	n.Run("dpkg -i /root/package.deb")
}

func (n *node) copyPKI(to string) {
	n.t.Helper()
	files, err := os.ReadDir(n.pki)
	need.NoError(n.t, err)
	for _, file := range files {
		n.Copy(filepath.Join(n.pki, file.Name()), filepath.Join(to, file.Name()))
	}
}

// settings are the keys of a config file.
type settings map[string]any

// configure writes the config file of a cluster of one, as JSON, which is YAML too.
func (n *node) configure(s settings, variables ...string) {
	n.t.Helper()
	s["cluster-name"], s["member-count"], s["pki-dir"], s["env-file"] = "etcd", 1, pkiDir, "/etc/etcd-manager/env"
	data, err := json.Marshal(s)
	need.NoError(n.t, err)
	n.Write("/etc/etcd-manager/config.yaml", string(data))
	n.Write("/etc/etcd-manager/env", strings.Join(variables, "\n"))
}

func onVolume(c *vm.Cloud, v vm.Volume) settings {
	return settings{"volume-provider": c.Provider(), "volume-tag": v.VolumeTags, "volume-name-tag": v.NameTag, "backup-store": "/var/backups/" + c.Provider()}
}

func (n *node) serving(conditions ...rig.Condition) model.Status {
	n.t.Helper()
	return n.AwaitStatus(stateDir, "etcd", append(conditions, rig.Voters(1))...)
}

// client is for one boot: a connection hears nothing of a power cut.
func (n *node) client(port uint16) *clientv3.Client {
	return rig.Dial(n.t, rig.ClientTLS(n.t, n.pki), []string{"https://" + n.HostPort(port)}, n.DialOption())
}

// ledger has the writes that a cluster has acknowledged.
type ledger struct {
	n    *node
	port uint16
	keys []string
}

func (n *node) newLedger(port uint16) *ledger { return &ledger{n: n, port: port} }

// during writes while f runs, and a little before.
func (l *ledger) during(f func()) {
	l.n.t.Helper()
	client := l.n.client(l.port)
	defer client.Close()
	w := rig.WriteEvery(l.n.t, client, 100*time.Millisecond)
	f()
	w.Stop()
	for _, ack := range w.Acks() {
		l.keys = append(l.keys, ack.Key)
	}
}

func (l *ledger) write() { l.during(func() {}) }

// check waits for etcd, and fails if it lacks an acknowledged write.
func (l *ledger) check() {
	t := l.n.t
	t.Helper()
	client := l.n.client(l.port)
	defer client.Close()
	values := map[string]string{}
	l.n.Await("a read", func(ctx context.Context) error {
		r, err := client.Get(ctx, "/writer/", clientv3.WithPrefix())
		if err == nil {
			for _, kv := range r.Kvs {
				values[string(kv.Key)] = string(kv.Value)
			}
		}
		return err
	})
	for _, key := range l.keys {
		if values[key] != key {
			t.Fatalf("of %d acknowledged writes %s is lost, and etcd has %d keys", len(l.keys), key, len(values))
		}
	}
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}
