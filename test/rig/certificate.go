package rig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/netip"
	"os"
)

// Certificate is the one that the node presents on a port. No client certificate
// is offered, since the server shows its own first.
func (n *Node) Certificate(ctx context.Context, port uint16) (leaf *x509.Certificate, err error) {
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(s tls.ConnectionState) error {
		leaf = s.PeerCertificates[0]
		return errors.New("seen enough")
	}}}
	_, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(n.Address, port).String())
	if leaf != nil {
		return leaf, nil
	}
	return nil, err
}

func (c *Cluster) awaitSigner(port uint16, caFile string) {
	c.T.Helper()
	ca, err := os.ReadFile(caFile)
	if err != nil {
		c.T.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	for _, n := range c.Nodes {
		Try(c.T, "a certificate of the new CA on "+string(n.Name), func(ctx context.Context) error {
			leaf, err := n.Certificate(ctx, port)
			if err == nil {
				_, err = leaf.Verify(x509.VerifyOptions{Roots: roots})
			}
			return err
		})
	}
}
