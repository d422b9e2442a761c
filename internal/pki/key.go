package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"slices"
	"strings"
)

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
