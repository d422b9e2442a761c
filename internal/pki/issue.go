package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// backdate lets a machine whose clock is behind accept a new certificate.
const backdate = 24 * time.Hour

// subject is what a certificate says of its holder.
type subject struct {
	name    string
	cluster string // Only managers' certificates have one.
	dns     []string
	ips     []net.IP
	server  bool                    // Every certificate allows client use.
	keyKind x509.PublicKeyAlgorithm // Of a new key; ECDSA if zero.
}

// withHosts adds host names and addresses, sorted and without repeats.
func (s subject) withHosts(hosts ...string) subject {
	var addresses []netip.Addr
	for _, host := range hosts {
		if address, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
			addresses = append(addresses, address.Unmap().WithZone(""))
		} else if name := strings.TrimSuffix(host, "."); name != "" {
			s.dns = append(s.dns, strings.ToLower(name))
		}
	}
	slices.Sort(s.dns)
	s.dns = slices.Compact(s.dns)
	slices.SortFunc(addresses, netip.Addr.Compare)
	for _, address := range slices.Compact(addresses) {
		s.ips = append(s.ips, address.AsSlice())
	}
	return s
}

func (s subject) describes(cert *x509.Certificate) bool {
	return cert.Subject.CommonName == s.name && slices.Equal(cert.DNSNames, s.dns) && slices.EqualFunc(cert.IPAddresses, s.ips, net.IP.Equal)
}

// leaf is an issued certificate with its key.
type leaf struct {
	cert   *x509.Certificate
	key    crypto.Signer
	signer *x509.Certificate
}

type lifetime struct{ duration, minLeft time.Duration }

// due reports whether l, which may be nil, must be issued again by k.
func (t lifetime) due(l *leaf, k *keyset, now time.Time) bool {
	if l == nil || !l.signer.Equal(k.signer) || now.Before(l.cert.NotBefore) {
		return true
	}
	left := l.cert.NotAfter.Sub(now)
	if left > t.duration+time.Minute { // The lifetime was shortened, or the clock was ahead.
		return true
	}
	// A leaf ends with its CA, and issuing it again would gain nothing.
	return left < t.minLeft && l.cert.NotAfter.Before(k.signer.NotAfter)
}

// issue makes a certificate for key, or for a new key if that is nil.
func (k *keyset) issue(s subject, key crypto.Signer, duration time.Duration) (l *leaf, err error) {
	if key == nil {
		if key, err = newKey(s.keyKind); err != nil {
			return nil, err
		}
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: s.name},
		DNSNames:              s.dns,
		IPAddresses:           s.ips,
		NotBefore:             now.Add(-backdate),
		NotAfter:              k.endAfter(now, duration),
		KeyUsage:              usageOf(key),
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	if s.cluster != "" {
		template.Subject.OrganizationalUnit = []string{s.cluster}
	}
	if s.server {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	cert, err := sign(template, k.signer, key.Public(), k.key)
	if err != nil {
		return nil, err
	}
	return &leaf{cert: cert, key: key, signer: k.signer}, nil
}

// endAfter is when a certificate that is issued now ends: with its CA at the latest.
func (k *keyset) endAfter(now time.Time, duration time.Duration) time.Time {
	return slices.MinFunc([]time.Time{now.Add(duration), k.signer.NotAfter}, time.Time.Compare)
}

func sign(template, parent *x509.Certificate, public crypto.PublicKey, key crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, key)
	if err != nil {
		return nil, fmt.Errorf("issuing a certificate for %s: %w", template.Subject.CommonName, err)
	}
	return x509.ParseCertificate(der)
}

func (k *keyset) signed(cert *x509.Certificate) bool {
	return bytes.Equal(cert.RawIssuer, k.signer.RawSubject) && cert.CheckSignatureFrom(k.signer) == nil
}

const rsaBits = 2048

// keyFor chooses the kind of key with which etcd can serve these cipher suites. Under
// TLS 1.2 a suite names the server's kind of key; the CA's does not matter. ECDSA is
// taken where it will do, since making an RSA key delays the start.
func keyFor(suites []string) x509.PublicKeyAlgorithm {
	// HTTP/2, and so gRPC, allows only these.
	modern := slices.DeleteFunc(slices.Clone(suites), func(s string) bool {
		return !strings.Contains(s, "_ECDHE_") || !strings.Contains(s, "_GCM_") && !strings.Contains(s, "_CHACHA20_")
	})
	for _, list := range [][]string{modern, suites} {
		switch names := strings.Join(list, ","); {
		case strings.Contains(names, "_ECDSA_"):
			return x509.ECDSA
		case strings.Contains(names, "_RSA_"):
			return x509.RSA
		}
	}
	return x509.ECDSA
}

func newKey(kind x509.PublicKeyAlgorithm) (crypto.Signer, error) {
	if kind == x509.RSA {
		return rsa.GenerateKey(rand.Reader, rsaBits)
	}
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// usageOf lets an RSA key also serve the suites in which it decrypts the session's key.
func usageOf(key crypto.Signer) x509.KeyUsage {
	if _, isRSA := key.(*rsa.PrivateKey); isRSA {
		return x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment
	}
	return x509.KeyUsageDigitalSignature
}
