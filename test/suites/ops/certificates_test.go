package ops

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/pki"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func caNames() []string { return []string{"etcd-manager-ca", "etcd-peers-ca", "etcd-clients-ca"} }

func writePEM(t *testing.T, path, kind string, der []byte) {
	t.Helper()
	write(t, path, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
}

// rsaPKI has CAs as kOps makes them.
func rsaPKI(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range caNames() {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		need.NoError(t, err)
		ca := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().AddDate(10, 0, 0), KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true}
		der, err := x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key)
		need.NoError(t, err)
		writePEM(t, filepath.Join(dir, name+".crt"), "CERTIFICATE", der)
		writePEM(t, filepath.Join(dir, name+".key"), "RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))
	}
	need.NoError(t, pki.Init(dir))
	return dir
}

func TestEveryoneIsServedUnderEtcdsTLSSettings(t *testing.T) {
	t.Parallel()
	const (
		rsaOnly   = "ETCD_CIPHER_SUITES=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"
		ecdsaOnly = "ETCD_CIPHER_SUITES=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
		only12    = "ETCD_TLS_MAX_VERSION=TLS1.2"
	)
	for name, dir := range map[string]string{"RSA CAs": rsaPKI(t), "the CAs of init-pki": rig.PKI(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := rig.NewCluster(t, 2)
			c.PKI = dir
			c.Form(2) // With two, each write needs the peers' port. Both now hold P-256 keys.
			for _, env := range [][]string{{rsaOnly}, {rsaOnly, only12}, {ecdsaOnly, only12}, {"ETCD_TLS_MIN_VERSION=TLS1.3"}} {
				for _, n := range c.Nodes {
					n.Kill()
				}
				c.Env = env
				for _, n := range c.Nodes {
					n.Start()
				}
				c.Await(rig.Voters(2), rig.Healthy())
				config := rig.ClientTLS(t, dir)
				if strings.HasPrefix(env[0], "ETCD_CIPHER_SUITES") {
					config.MaxVersion = tls.VersionTLS12
				}
				for _, n := range c.Nodes {
					conn, err := (&tls.Dialer{Config: config}).DialContext(t.Context(), "tcp", strings.TrimPrefix(n.ClientURL(), "https://"))
					if err != nil {
						t.Fatalf("with %s: %v", env, err)
					}
					need.NoError(t, conn.Close())
					rig.Put(t, rig.Dial(t, config, []string{n.ClientURL()}), "/served", env[0])
				}
			}
		})
	}
}

// endAt signs a certificate of the directory again, with another end.
func endAt(t *testing.T, dir, name, signer string, end time.Time) {
	t.Helper()
	load := func(name string) tls.Certificate {
		pair, err := tls.LoadX509KeyPair(filepath.Join(dir, name+".crt"), filepath.Join(dir, name+".key"))
		need.NoError(t, err)
		return pair
	}
	pair, ca := load(name), load(signer)
	pair.Leaf.NotAfter = end
	der, err := x509.CreateCertificate(rand.Reader, pair.Leaf, ca.Leaf, pair.PrivateKey.(crypto.Signer).Public(), ca.PrivateKey)
	need.NoError(t, err)
	writePEM(t, filepath.Join(dir, name+".crt"), "CERTIFICATE", der)
}

// paste runs the first command that a text recommends, in a shell.
func paste(t *testing.T, c *rig.Cluster, advice string) {
	t.Helper()
	command := regexp.MustCompile("`(etcd-manager [^`]+)`").FindStringSubmatch(advice)
	if command == nil {
		t.Fatalf("no command in %q", advice)
	}
	run(t, []string{"PATH=" + filepath.Dir(c.Binary) + ":" + os.Getenv("PATH")}, "sh", "-c", command[1])
}

func lastsAYear() rig.Condition {
	return rig.That("no certificate ends within a year", func(s model.Status) bool {
		return len(s.Warnings) == 0 && time.Until(s.Members[0].CertExpiry) > 365*24*time.Hour
	})
}

func TestAnExpiredClientCertificateIsSeenAndRenewed(t *testing.T) {
	t.Parallel()
	port := need.Ports(t, 1)
	c := rig.NewCluster(t, 1, fmt.Sprint("--etcd-manager-metrics-port=", port))
	c.PKI = filepath.Join(t.TempDir(), "an operator's pki")
	need.NoError(t, pki.Init(c.PKI))
	end := time.Now().Add(-time.Hour).Truncate(time.Second)
	c.Form(1)
	n := c.Nodes[0]
	endAt(t, c.PKI, "client", "etcd-clients-ca", end)
	wantFailure(t, examine(t, n, nil), "client.crt expired")
	if t.Failed() {
		return
	}
	s := c.Await(rig.Says("client.crt expired"), rig.That("the end shows", func(s model.Status) bool {
		return s.Members[0].CertExpiry.Equal(end) && s.Verdict == model.Degraded
	}))
	rig.Try(t, "the metric", func(ctx context.Context) error {
		page, err := get(ctx, fmt.Sprintf("http://127.0.0.1:%d/metrics", port))
		if want := fmt.Sprintf(`certificate_expiry_timestamp_seconds{cluster="etcd"} %g`, float64(end.Unix())); err == nil && !strings.Contains(page, want) {
			err = fmt.Errorf("no %s", want)
		}
		return err
	})

	etcd := n.EtcdPID()
	paste(t, c, s.Warnings[0])
	rig.Put(t, c.Client(), "/renewed", "yes")
	c.Await(lastsAYear(), rig.Healthy())
	wantFailure(t, examine(t, n, nil), "")
	if n.EtcdPID() != etcd {
		t.Error("etcd was restarted")
	}
}

func TestCAsAreRenewedBeforeOrAfterTheirEnd(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1)
	n := c.Nodes[0]
	endAll := func(left time.Duration) {
		for _, name := range caNames() {
			endAt(t, c.PKI, name, name, time.Now().Add(left))
		}
	}
	endAll(-time.Hour)
	failed := examine(t, n, nil, "--member-count=1")
	wantFailure(t, failed, "-ca.crt expired")
	paste(t, c, failed)
	wantFailure(t, examine(t, n, nil, "--member-count=1"), "")

	endAll(30 * 24 * time.Hour)
	c.Form(1)
	old, etcd := rig.ClientTLS(t, c.PKI), n.EtcdPID()
	paste(t, c, c.Await(rig.Says("-ca.crt expires")).Warnings[0])
	c.Await(lastsAYear(), rig.Healthy(), rig.That("etcd has loaded the new CAs", func(model.Status) bool { return n.EtcdPID() != etcd }))
	rig.Put(t, rig.Dial(t, old, []string{n.ClientURL()}), "/client", "with the files from before")
	rig.Put(t, c.Client(), "/client", "with the renewed files")
}
