package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"etcd-manager/internal/model"
)

// ManagerTLS returns both ends of the managers' mutual TLS. Each accepts only a
// manager of the same cluster, and follows renewals and CA changes by itself.
// Both are nil unless Options.Managers was set.
func (a *Authority) ManagerTLS(cluster string, name model.Name) (server, client *tls.Config) {
	if a.managers == nil {
		return nil, nil
	}
	own := &credential{ca: a.managers, lifetime: a.lifetime, subject: subject{name: string(name), cluster: cluster, server: true}}
	server = &tls.Config{
		MinVersion:             tls.VersionTLS13,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own.get() },
		ClientAuth:             tls.RequireAnyClientCert,
		VerifyConnection:       own.verifier(x509.ExtKeyUsageClientAuth),
		SessionTicketsDisabled: true,
	}
	client = own.client()
	client.MinVersion = tls.VersionTLS13
	return server, client
}

// EtcdClientTLS is for the manager's calls to etcd's client port. It checks the
// CA but not the host name. It is nil unless Options.Etcd was set.
func (a *Authority) EtcdClientTLS() *tls.Config { return a.etcdTLS(a.clients) }

// EtcdPeerTLS is the same for etcd's peer port.
func (a *Authority) EtcdPeerTLS() *tls.Config { return a.etcdTLS(a.peers) }

func (a *Authority) etcdTLS(c *ca) *tls.Config {
	if c == nil {
		return nil
	}
	// It names no host, or etcd's peer port would check our source address against that.
	return (&credential{ca: c, lifetime: a.lifetime, subject: subject{name: "etcd-manager"}}).client()
}

// credential is a certificate that lives in memory, and is renewed when used.
type credential struct {
	ca       *ca
	lifetime lifetime
	subject  subject

	mu   sync.Mutex
	leaf *leaf
}

func (c *credential) get() (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.ca.signing(); c.lifetime.due(c.leaf, k, time.Now()) {
		l, err := k.issue(c.subject, nil, c.lifetime.duration)
		if err != nil {
			return nil, err
		}
		c.leaf = l
	}
	return &tls.Certificate{Certificate: [][]byte{c.leaf.cert.Raw}, PrivateKey: c.leaf.key, Leaf: c.leaf.cert}, nil
}

func (c *credential) client() *tls.Config {
	return &tls.Config{
		MinVersion:           tls.VersionTLS12,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.get() },
		// The built-in check has fixed roots and wants a host name. VerifyConnection takes its place.
		InsecureSkipVerify: true,
		VerifyConnection:   c.verifier(x509.ExtKeyUsageServerAuth),
	}
}

func (c *credential) verifier(usage x509.ExtKeyUsage) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		if len(state.PeerCertificates) == 0 {
			return errors.New("the other end showed no certificate")
		}
		cert, intermediates := state.PeerCertificates[0], x509.NewCertPool()
		for _, other := range state.PeerCertificates[1:] {
			intermediates.AddCert(other)
		}
		options := x509.VerifyOptions{Roots: c.ca.roots(), Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{usage}}
		if _, err := cert.Verify(options); err != nil {
			return fmt.Errorf("checking the other end's certificate against %s.crt: %w", c.ca.path, err)
		}
		want, got := c.subject.cluster, cert.Subject.OrganizationalUnit
		switch {
		case c.subject.server && len(got) == 0:
			return errors.New("the other end's certificate names no cluster: it may be kOps' etcd-manager")
		case c.subject.server && !slices.Equal(got, []string{want}):
			return fmt.Errorf("the other end is a manager of cluster %.80q, not of %q: check --cluster-name and --grpc-port", strings.Join(got, ","), want)
		}
		return nil
	}
}
