//go:build linux

package kube

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// keys are what the API servers share. One key serves TLS and signs tokens.
type keys struct {
	cert, key, tokens string
	token             string
	roots             *x509.CertPool
}

func newKeys(t testing.TB) keys {
	dir := t.TempDir()
	save := func(name string, data []byte) string {
		need.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	need.NoError(t, err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	need.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{"kubernetes"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour)}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	need.NoError(t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	k := keys{token: rand.Text(), roots: x509.NewCertPool()}
	k.roots.AppendCertsFromPEM(cert)
	k.cert, k.key = save("server.crt", cert), save("server.key", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}))
	k.tokens = save("tokens.csv", []byte(k.token+",admin,admin,system:masters\n"))
	return k
}

// args make an API server use the keys, and let their holder do anything at any rate.
func (k keys) args() []string {
	return []string{
		"--tls-cert-file=" + k.cert, "--tls-private-key-file=" + k.key, "--token-auth-file=" + k.tokens,
		"--service-account-issuer=https://kubernetes", "--service-account-key-file=" + k.key, "--service-account-signing-key-file=" + k.key,
		"--authorization-mode=AlwaysAllow", "--enable-priority-and-fairness=false", "--profiling=false",
	}
}

// startAPIServer waits for the machine's etcd, since kube-apiserver exits without
// one and no kubelet is there to start it again.
func (c *Cluster) startAPIServer(m *Machine) {
	for _, etcd := range c.Clusters {
		m.Await(etcd, rig.Voters(c.Members))
	}
	argv := []string{
		"kube-apiserver",
		// The flags for etcd are kOps'.
		fmt.Sprintf("--etcd-servers=https://127.0.0.1:%d", c.Main.ClientPort),
		fmt.Sprintf("--etcd-servers-overrides=/events#https://127.0.0.1:%d", c.Events.ClientPort),
		"--etcd-cafile=" + filepath.Join(c.PKI, "etcd-clients-ca.crt"),
		"--etcd-certfile=" + filepath.Join(c.PKI, "client.crt"), "--etcd-keyfile=" + filepath.Join(c.PKI, "client.key"),

		"--advertise-address=" + m.Address.String(), "--secure-port=443", "--service-cluster-ip-range=100.64.0.0/24",
		// These groups only cost time.
		"--runtime-config=apps/v1=false,batch/v1=false,autoscaling/v1=false,autoscaling/v2=false,policy/v1=false,certificates.k8s.io/v1=false,flowcontrol.apiserver.k8s.io/v1=false",
	}
	m.Server = m.Exec("apiserver", rig.Env("GOGC=200"), append(argv, c.keys.args()...)...)
	transport := &http.Transport{DialContext: c.DialContext, TLSClientConfig: &tls.Config{RootCAs: c.keys.roots, ServerName: "kubernetes"}, ForceAttemptHTTP2: true}
	c.T.Cleanup(transport.CloseIdleConnections)
	m.API = &API{t: c.T, url: "https://" + m.HostPort(443), token: c.keys.token, client: &http.Client{Transport: transport}}
}
