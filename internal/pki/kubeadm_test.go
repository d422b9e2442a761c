package pki

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"etcd-manager/test/need"
)

func TestKubeadmsCAGivesTheAPIServerNoSayAmongManagers(t *testing.T) {
	dir := t.TempDir()
	need.NoError(t, Init(dir))
	for _, extension := range []string{".crt", ".key"} {
		need.NoError(t, os.Rename(filepath.Join(dir, clientsCA+extension), filepath.Join(dir, kubeadmCA+extension)))
	}
	a, err := Load(Options{Dir: dir, Managers: true, Etcd: true, Kubeadm: true})
	need.NoError(t, err)
	server, client := a.ManagerTLS("etcd", "cp1")
	manager, err := client.GetClientCertificate(nil)
	need.NoError(t, err)
	need.NoError(t, server.VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{manager.Leaf}}))
	for _, s := range []subject{{name: "kube-apiserver-etcd-client"}, {name: "cp1", server: true}} {
		l, err := a.clients.current().issue(s, nil, defaultDuration)
		need.NoError(t, err)
		if server.VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{l.cert}}) == nil {
			t.Errorf("a manager accepts %s", s.name)
		}
	}
}
