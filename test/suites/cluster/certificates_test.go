package cluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// A lifetime of seconds stands for one of years.
func TestCertificatesAreRenewed(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3)
	c.Env = []string{"ETCD_MANAGER_CERT_DURATION=20s"}
	first := c.Form(3).Members[0].CertExpiry
	if time.Until(first) > 20*time.Second {
		t.Fatalf("the certificates last until %s", first)
	}
	w, down, pid := rig.Write(t, c.Client()), c.Nodes[2], c.Nodes[0].EtcdPID()
	down.Stop()
	need.NoError(t, wait.For(t.Context(), 21*time.Second)) // Until the certificates on its disk have expired.

	// It boots with expired ones, and must make new connections to the others.
	down.Start()
	c.Await(rig.Voters(3), rig.That("every certificate is renewed", func(s model.Status) bool {
		return s.Members[0].CertExpiry.After(first) && s.Members[1].CertExpiry.After(first) && s.Members[2].CertExpiry.After(first)
	}))
	for _, n := range c.Nodes {
		rig.Put(t, c.Client(n), "/fresh", "connection")
	}
	w.Verify()
	if c.Nodes[0].EtcdPID() != pid {
		t.Error("a renewal restarted etcd")
	}
}

func TestCAsAreRotatedUnderWrites(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	names := []string{"etcd-manager-ca", "etcd-peers-ca", "etcd-clients-ca"}
	fresh := rig.PKI(t)
	old, next := rig.ClientTLS(t, c.PKI), rig.ClientTLS(t, fresh)
	for _, dir := range []string{c.PKI, fresh} {
		ca, err := os.ReadFile(filepath.Join(dir, "etcd-clients-ca.crt"))
		need.NoError(t, err)
		old.RootCAs.AppendCertsFromPEM(ca)
		next.RootCAs.AppendCertsFromPEM(ca)
	}
	var endpoints []string
	for _, n := range c.Nodes {
		endpoints = append(endpoints, n.ClientURL())
	}

	before := rig.Write(t, rig.Dial(t, old, endpoints))
	c.AddCAs(fresh, names...)
	after := rig.Write(t, rig.Dial(t, next, endpoints))
	c.PromoteCAs(fresh, names...)
	before.Verify()
	c.DropOldCAs(fresh, names...)
	after.Verify()

	// TLS 1.2 tells of a refused certificate within the handshake.
	old.MaxVersion, next.MaxVersion = tls.VersionTLS12, tls.VersionTLS12
	for _, n := range c.Nodes {
		if err := handshake(t.Context(), n, next); err != nil {
			t.Errorf("%s refuses the new CA: %v", n.Name, err)
		}
		if handshake(t.Context(), n, old) == nil {
			t.Errorf("%s still trusts the old CA", n.Name)
		}
	}
}

func handshake(ctx context.Context, n *rig.Node, config *tls.Config) error {
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", netip.AddrPortFrom(n.Address, rig.ClientPort).String())
	if err != nil {
		return fmt.Errorf("handshake: %w", err)
	}
	return conn.Close()
}
