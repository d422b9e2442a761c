package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/fsutil"
)

const (
	caDuration = 10 * 365 * 24 * time.Hour
	clientName = "client"
)

// Init creates the three CAs, and client.crt and client.key for etcdctl. It
// keeps each pair that exists and never overwrites a file, so it can be repeated.
func Init(dir string) error {
	if err := fsutil.MkdirAll(dir); err != nil {
		return fmt.Errorf("making %s: %w", dir, err)
	}
	lock, err := lockDir(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	missing, err := missingPairs(dir)
	if err != nil {
		return err
	}
	for _, name := range missing {
		l, err := create(dir, name)
		if err != nil {
			return err
		}
		if err := l.write(filepath.Join(dir, name+".crt"), filepath.Join(dir, name+".key")); err != nil {
			return err
		}
	}
	return nil
}

// lockDir keeps two runs at once from leaving one's key beside the other's certificate.
func lockDir(dir string) (io.Closer, error) {
	d, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("%w: name the directory of the CAs, as a user who may change it", err)
	}
	if err := unix.Flock(int(d.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		d.Close()
		return nil, fmt.Errorf("another process is writing certificates in %s: wait for it", dir)
	}
	return d, nil
}

// pairNames has the client last, since it needs its CA.
func pairNames() []string { return []string{managersCA, peersCA, clientsCA, clientName} }

func missingPairs(dir string) (missing []string, err error) {
	for _, name := range pairNames() {
		var found []string
		for _, path := range []string{filepath.Join(dir, name+".crt"), filepath.Join(dir, name+".key")} {
			if _, err := os.Lstat(path); err == nil {
				found = append(found, path)
			} else if !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
		switch len(found) {
		case 0:
			missing = append(missing, name)
		case 1:
			return nil, fmt.Errorf("%s exists without the other half of its pair: put that back, or move this file away to get a new pair", found[0])
		}
	}
	return missing, nil
}

func create(dir, name string) (*leaf, error) {
	if name != clientName {
		return newCA(name)
	}
	k, err := (&ca{path: filepath.Join(dir, clientsCA)}).read()
	if err != nil {
		return nil, err
	}
	return k.issue(subject{name: name}, nil, defaultDuration)
}

func newCA(name string) (*leaf, error) {
	key, err := newKey(x509.ECDSA)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(caDuration),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	cert, err := sign(template, template, key.Public(), key)
	return &leaf{cert: cert, key: key, signer: cert}, err
}
