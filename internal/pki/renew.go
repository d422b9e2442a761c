package pki

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"etcd-manager/internal/fsutil"
)

// Renewal is a certificate that Renew gave a new end.
type Renewal struct {
	File        string
	IsCA        bool
	Before, End time.Time
}

// Renew signs the client certificate in dir again, and each CA that ends soon. Keys and
// names stay, so all that was issued remains valid, and nodes can be renewed in any order.
// One that cannot be renewed does not hold up the others.
func Renew(dir string) (done []Renewal, err error) {
	lock, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	var errs []error
	found := false
	for _, name := range renewable(dir) {
		path := filepath.Join(dir, name)
		if _, err := os.Lstat(path + ".crt"); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		renew := renewCA
		if name == clientName {
			renew = renewClient
		}
		r, err := renew(path, time.Now())
		found = true
		if err != nil {
			errs = append(errs, err)
		} else if r != nil {
			done = append(done, *r)
		}
	}
	if !found {
		return nil, fmt.Errorf("%s holds no certificate to renew: name the daemon's --pki-dir", dir)
	}
	return done, errors.Join(errs...)
}

func selfSigned(cert *x509.Certificate) bool { return bytes.Equal(cert.RawIssuer, cert.RawSubject) }

// renewCA leaves alone a CA with time left, since etcd must restart to load a new one.
func renewCA(path string, now time.Time) (*Renewal, error) {
	certFile, keyFile, err := readPair(path)
	if err != nil {
		return nil, err
	}
	k, err := findSigner(path, certFile, keyFile, now)
	switch {
	case err != nil || k.signer.NotAfter.Sub(now) >= notice:
		return nil, err
	case !selfSigned(k.signer):
		return nil, fmt.Errorf("%s.crt ends at %s, and is not ours to renew: %s", path, date(k.signer.NotAfter), caFix(path, k.signer))
	}
	template := extended(k.signer, now, now.Add(caDuration))
	template.BasicConstraintsValid, template.IsCA = true, true // A certificate of version 1 says neither.
	cert, err := sign(template, template, k.key.Public(), k.key)
	if err != nil {
		return nil, err
	}
	return &Renewal{path + ".crt", true, k.signer.NotAfter, cert.NotAfter}, replaceCert(path+".crt", certFile, k.signer, cert)
}

// renewClient keeps the subject, which is the user's name to etcd. It also keeps the key:
// clients read the two files at each handshake, and only one can be replaced atomically.
func renewClient(path string, now time.Time) (*Renewal, error) {
	k, err := (&ca{path: filepath.Join(filepath.Dir(path), clientsCA)}).read()
	if err != nil {
		return nil, err
	}
	file, certErr := fsutil.ReadFile(path+".crt", fsutil.MaxKeyFile)
	keyFile, keyErr := fsutil.ReadFile(path+".key", fsutil.MaxKeyFile)
	key, err := parseKey(keyFile)
	if err != nil {
		err = fmt.Errorf("%s.key %w", path, err)
	}
	if err := cmp.Or(errors.Join(certErr, keyErr), err); err != nil {
		return nil, fmt.Errorf("%w: move %s.crt and %[2]s.key away, and run init-pki without --renew for a new pair", err, path)
	}
	chain, err := parseCerts(file)
	if err != nil { // A damaged file has no subject to keep.
		l, err := k.issue(subject{name: clientName}, key, defaultDuration)
		if err != nil {
			return nil, err
		}
		return &Renewal{File: path + ".crt", End: l.cert.NotAfter}, rewrite(path+".crt", encodeCerts(l.cert))
	}
	cert, err := sign(extended(chain[0], now, k.endAfter(now, defaultDuration)), k.signer, key.Public(), k.key)
	if err != nil {
		return nil, err
	}
	return &Renewal{path + ".crt", false, chain[0].NotAfter, cert.NotAfter}, replaceCert(path+".crt", file, chain[0], cert)
}

// extended is the template of a certificate that differs from old only in its dates.
func extended(old *x509.Certificate, now, end time.Time) *x509.Certificate {
	template := *old
	template.SerialNumber, template.SignatureAlgorithm, template.AuthorityKeyId = nil, x509.UnknownSignatureAlgorithm, nil
	template.NotBefore, template.NotAfter = now.Add(-backdate), end
	return &template
}

// replaceCert changes one block of a PEM file, which may also hold other CAs or a key.
func replaceCert(path string, file []byte, old, cert *x509.Certificate) error {
	blocks, err := decodePEM(file)
	if err != nil {
		return fmt.Errorf("%s %w", path, err)
	}
	blocks[slices.IndexFunc(blocks, func(b *pem.Block) bool { return bytes.Equal(b.Bytes, old.Raw) })].Bytes = cert.Raw
	var data []byte
	for _, block := range blocks {
		data = append(data, pem.EncodeToMemory(block)...)
	}
	return rewrite(path, data)
}

// rewrite keeps a file's owner and mode, as its reader may be another user. A link to it stays a link.
func rewrite(path string, data []byte) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if err := fsutil.WriteFile(path, data, info.Mode().Perm()); err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	if err := os.Chown(path, int(owner.Uid), int(owner.Gid)); err != nil {
		return fmt.Errorf("%s is renewed, but has another owner now: %w", path, err)
	}
	return nil
}
