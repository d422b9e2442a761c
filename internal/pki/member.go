package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// Files are what one of etcd's TLS listeners loads.
type Files struct{ Cert, Key, CA string }

// Identity is what a member's certificates name.
type Identity struct {
	Name                   model.Name
	Address                netip.Addr
	PeerHosts, ClientHosts []string
	// CipherSuites are those to which etcd is limited, if any. They decide the kind of key.
	CipherSuites []string
}

// Member keeps one etcd's certificates in a directory.
type Member struct {
	authority *Authority

	mu            sync.Mutex
	peer, serving pair
}

// pair is one certificate and its key on disk.
type pair struct {
	ca      *ca
	files   Files
	subject subject
	leaf    *leaf // As last seen on disk; nil before the first Start.
	// certFile and keyFile spare Renew from parsing what has not changed.
	certFile, keyFile []byte
}

// Member needs Options.Etcd. It touches nothing before Start.
func (a *Authority) Member(dir string, id Identity) *Member {
	hosts := []string{string(id.Name), "127.0.0.1", "::1"}
	if id.Address.IsValid() {
		hosts = append(hosts, id.Address.String())
	}
	newPair := func(c *ca, name string, more []string) pair {
		base := filepath.Join(dir, name)
		return pair{
			ca:      c,
			files:   Files{Cert: base + ".crt", Key: base + ".key", CA: base + "-ca.crt"},
			subject: subject{name: string(id.Name), server: true, keyKind: keyFor(id.CipherSuites)}.withHosts(slices.Concat(hosts, more)...),
		}
	}
	return &Member{authority: a, peer: newPair(a.peers, "peer", id.PeerHosts), serving: newPair(a.clients, "serving", id.ClientHosts)}
}

func (m *Member) pairs() []*pair { return []*pair{&m.peer, &m.serving} }

// Start issues what is missing or stale, and copies the CA bundles that etcd
// will load. Call it before each start of etcd, while none runs. It writes
// nothing when nothing is due, so etcd can start on a full disk.
func (m *Member) Start() (peer, serving Files, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.pairs() {
		if p.ca == nil {
			return Files{}, Files{}, errors.New("etcd's CAs were not loaded")
		}
		k := p.ca.current()
		if err := p.ensure(k, m.authority.lifetime, false); err != nil {
			return Files{}, Files{}, err
		}
		if err := writeChanged(p.files.CA, encodeCerts(k.trusted...), 0o644); err != nil {
			return Files{}, Files{}, err
		}
		p.ca.loaded.Store(k)
	}
	return m.peer.files, m.serving.files, nil
}

// Renew reissues what is due under a running etcd. It does nothing before Start.
func (m *Member) Renew() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.pairs() {
		if p.leaf != nil {
			err = errors.Join(err, p.ensure(p.ca.signing(), m.authority.lifetime, true))
		}
	}
	return err
}

// TrustStale reports that etcd must restart to trust what the bundles now hold.
func (m *Member) TrustStale() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.pairs(), func(p *pair) bool {
		return p.leaf != nil && p.ca.loaded.Load() != nil && !p.ca.loaded.Load().sameTrust(p.ca.current())
	})
}

// Expiry is when the first of the member's certificates ends, or of those that the Authority watches.
func (m *Member) Expiry() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	first := m.authority.Expiry()
	for _, p := range m.pairs() {
		if p.leaf != nil && p.leaf.cert.NotAfter.Before(first) {
			first = p.leaf.cert.NotAfter
		}
	}
	return first
}

// ensure leaves a good pair on disk. At each handshake etcd reads the two files
// one after the other, so no way of replacing both is atomic: while it runs,
// the key stays and only the certificate changes.
func (p *pair) ensure(k *keyset, t lifetime, running bool) error {
	found := p.read(k)
	if !t.due(found, k, time.Now()) && (running || found.cert.PublicKeyAlgorithm == p.subject.keyKind) {
		p.leaf = found
		return nil
	}
	var key crypto.Signer
	if running {
		key = p.leaf.key
	}
	l, err := k.issue(p.subject, key, t.duration)
	if err == nil {
		err = l.write(p.files.Cert, p.files.Key)
	}
	if err == nil {
		p.leaf, p.certFile = l, nil
		return nil
	}
	if !running && found != nil && validAt(found.cert, time.Now()) {
		// An early renewal must not keep etcd down. Renew tries again, and reports it.
		p.leaf = p.read(k)
		if p.leaf != nil {
			return nil
		}
	}
	return err
}

// read returns the pair on disk if it is whole, names the subject and is signed by k.
func (p *pair) read(k *keyset) *leaf {
	certFile, _ := fsutil.ReadFile(p.files.Cert, fsutil.MaxKeyFile) // What cannot be read is issued again.
	keyFile, _ := fsutil.ReadFile(p.files.Key, fsutil.MaxKeyFile)
	if p.leaf != nil && p.leaf.signer == k.signer && p.certFile != nil && bytes.Equal(certFile, p.certFile) && bytes.Equal(keyFile, p.keyFile) {
		return p.leaf
	}
	p.certFile = nil
	certs, certErr := parseCerts(certFile)
	key, keyErr := parseKey(keyFile)
	if certErr != nil || keyErr != nil || !matches(certs[0], key) || !p.subject.describes(certs[0]) || !k.signed(certs[0]) {
		return nil
	}
	p.leaf, p.certFile, p.keyFile = &leaf{cert: certs[0], key: key, signer: k.signer}, certFile, keyFile
	return p.leaf
}

func (l *leaf) write(certPath, keyPath string) error {
	der, err := x509.MarshalPKCS8PrivateKey(l.key)
	if err != nil {
		return fmt.Errorf("encoding a key: %w", err)
	}
	if err := writeChanged(keyPath, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600); err != nil {
		return err
	}
	return writeChanged(certPath, encodeCerts(l.cert), 0o644)
}

func writeChanged(path string, data []byte, perm fs.FileMode) error {
	if old, err := fsutil.ReadFile(path, fsutil.MaxKeyFile); err == nil && bytes.Equal(old, data) {
		return nil
	}
	return fsutil.WriteFile(path, data, perm)
}
