// Package pki issues and renews certificates from the three CAs that kOps
// provides: for the managers, for etcd's peers and for etcd's clients.
package pki

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"etcd-manager/internal/fsutil"
)

const (
	managersCA = "etcd-manager-ca"
	peersCA    = "etcd-peers-ca"
	clientsCA  = "etcd-clients-ca"

	defaultDuration = 2 * 365 * 24 * time.Hour
)

// Options say where the CAs are, and which are needed.
type Options struct {
	Dir            string
	Managers, Etcd bool
	// Kubeadm means that Dir has kubeadm's ca.crt and ca.key, in place of the three.
	Kubeadm bool
	// Duration is the lifetime of issued certificates; two years if zero. They
	// are reissued with MinTimeLeft to go, or at half their life if that is
	// zero or not less than Duration.
	Duration, MinTimeLeft time.Duration
}

// Authority issues certificates for one member. It follows changes to the CA
// files, and keeps the last good ones while they are broken.
type Authority struct {
	managers, peers, clients *ca   // Nil if not needed.
	all                      []*ca // Those that are needed.
	lifetime                 lifetime
	dir                      string

	mu   sync.Mutex
	seen seenClient
}

// Load reads and checks the CAs.
func Load(o Options) (*Authority, error) {
	a := &Authority{dir: o.Dir, lifetime: lifetime{duration: cmp.Or(o.Duration, defaultDuration), minLeft: o.MinTimeLeft}}
	if o.Duration < 0 {
		return nil, fmt.Errorf("the certificate lifetime %s is negative: give one like 8760h", o.Duration)
	}
	if o.MinTimeLeft <= 0 || o.MinTimeLeft >= a.lifetime.duration {
		a.lifetime.minLeft = a.lifetime.duration / 2
	}
	if o.Managers {
		a.managers = &ca{path: filepath.Join(o.Dir, managersCA)}
		a.all = append(a.all, a.managers)
	}
	if o.Etcd {
		a.peers = &ca{path: filepath.Join(o.Dir, peersCA)}
		a.clients = &ca{path: filepath.Join(o.Dir, clientsCA)}
		a.all = append(a.all, a.peers, a.clients)
	}
	if o.Kubeadm {
		if err := a.useKubeadmCA(); err != nil {
			return nil, err
		}
	}
	if err := a.check(); err != nil {
		return nil, err
	}
	_, _ = a.client() // For Expiry. Concerns reports what is wrong with it.
	return a, nil
}

// check reports a CA whose files are now broken, or that has expired.
func (a *Authority) check() error {
	for _, c := range a.all {
		if _, err := c.read(); err != nil {
			return err
		}
	}
	return nil
}

// keyset is one version of a CA's two files. It never changes.
type keyset struct {
	certFile, keyFile []byte
	trusted           []*x509.Certificate
	signer            *x509.Certificate
	key               crypto.Signer
}

func (k *keyset) trusts(cert *x509.Certificate) bool {
	return slices.ContainsFunc(k.trusted, func(t *x509.Certificate) bool {
		return bytes.Equal(t.RawSubject, cert.RawSubject) && bytes.Equal(t.RawSubjectPublicKeyInfo, cert.RawSubjectPublicKeyInfo)
	})
}

// sameTrust ignores order: promoting a CA moves it in kOps' bundle, which needs no restart.
func (k *keyset) sameTrust(o *keyset) bool {
	within := func(a, b []*x509.Certificate) bool {
		return !slices.ContainsFunc(a, func(c *x509.Certificate) bool { return !slices.ContainsFunc(b, c.Equal) })
	}
	return within(k.trusted, o.trusted) && within(o.trusted, k.trusted)
}

// ca follows one CA's files.
type ca struct {
	path string // Without .crt or .key.

	mu   sync.Mutex
	good *keyset
	// loaded is what etcd was given at its last start. etcd never reads it again.
	loaded atomic.Pointer[keyset]
}

// read returns the last good keyset, and what is wrong with the files now.
func (c *ca) read() (*keyset, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	certFile, keyFile, err := readPair(c.path)
	if err != nil {
		return c.good, err
	}
	now := time.Now()
	if k := c.good; k != nil && bytes.Equal(certFile, k.certFile) && bytes.Equal(keyFile, k.keyFile) && validAt(k.signer, now) {
		return k, nil
	}
	k, err := parseKeyset(c.path, certFile, keyFile, now)
	if err == nil {
		c.good = k
	}
	return c.good, err
}

func (c *ca) current() *keyset {
	k, _ := c.read() // Problem reports it.
	return k
}

// last is the keyset that was read last.
func (c *ca) last() *keyset {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.good
}

// signing is the keyset to sign with. A new signer that the running etcd does
// not trust yet waits for etcd's restart, or it would lock us out.
func (c *ca) signing() *keyset {
	k, loaded := c.current(), c.loaded.Load()
	if loaded != nil && !loaded.trusts(k.signer) {
		return loaded
	}
	return k
}

// roots are the bundle's CAs, and those that the running etcd still trusts.
func (c *ca) roots() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, k := range []*keyset{c.current(), c.loaded.Load()} {
		if k != nil {
			for _, cert := range k.trusted {
				pool.AddCert(cert)
			}
		}
	}
	return pool
}

func readPair(path string) (certFile, keyFile []byte, err error) {
	if certFile, err = readFile(path + ".crt"); err != nil {
		return nil, nil, err
	}
	keyFile, err = readFile(path + ".key")
	return certFile, keyFile, err
}

func readFile(path string) ([]byte, error) {
	data, err := fsutil.ReadFile(path, fsutil.MaxKeyFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s is missing: copy the cluster's CAs there, point --pki-dir at them, or for a new cluster run \"etcd-manager init-pki %s\"",
			path, filepath.Dir(path))
	case err != nil:
		return nil, fmt.Errorf("reading a CA: %w: make it a PEM file that this user can read", err)
	}
	return data, nil
}

func parseKeyset(path string, certFile, keyFile []byte, now time.Time) (*keyset, error) {
	k, err := findSigner(path, certFile, keyFile, now)
	switch {
	case err != nil:
		return nil, err
	case now.After(k.signer.NotAfter):
		return nil, ending(path+".crt", k.signer, now, "if the clock is right, "+caFix(path, k.signer))
	case now.Before(k.signer.NotBefore):
		return nil, fmt.Errorf("%s.crt is not valid until %s: correct this machine's clock", path, date(k.signer.NotBefore))
	}
	return k, nil
}

// findSigner is parseKeyset for a CA that may have expired.
func findSigner(path string, certFile, keyFile []byte, now time.Time) (k *keyset, err error) {
	k = &keyset{certFile: certFile, keyFile: keyFile}
	if k.trusted, err = parseCerts(certFile); err != nil {
		return nil, fmt.Errorf("%s.crt %w: replace it with the CA's certificate", path, err)
	}
	if k.key, err = parseKey(keyFile); err != nil {
		return nil, fmt.Errorf("%s.key %w: replace it with the CA's unencrypted key", path, err)
	}
	// A renewed CA may be in the bundle twice. Take the valid one that lasts longest.
	for _, cert := range k.trusted {
		if matches(cert, k.key) && (k.signer == nil || !validAt(k.signer, now) || validAt(cert, now) && cert.NotAfter.After(k.signer.NotAfter)) {
			k.signer = cert
		}
	}
	switch s := k.signer; {
	case s == nil:
		return nil, fmt.Errorf("%[1]s.key matches no certificate in %[1]s.crt: add the key's certificate to that file, or put back the right key", path)
	case s.Version == 3 && !s.IsCA || s.KeyUsage != 0 && s.KeyUsage&x509.KeyUsageCertSign == 0:
		return nil, fmt.Errorf("%s.crt may not sign certificates: replace it and its key with a CA's", path)
	}
	return k, nil
}

func validAt(cert *x509.Certificate, now time.Time) bool {
	return !now.Before(cert.NotBefore) && !now.After(cert.NotAfter)
}

// Secret derives a key for one purpose, which every holder of the same CA shares. It
// changes when that CA's key does, and is nil if TLS is off.
func (a *Authority) Secret(purpose string) []byte {
	for _, c := range a.all {
		if keys, _ := c.read(); keys != nil { // Problem reports files that are broken.
			mac := hmac.New(sha256.New, keys.keyFile)
			mac.Write([]byte(purpose))
			return mac.Sum(nil)
		}
	}
	return nil
}
