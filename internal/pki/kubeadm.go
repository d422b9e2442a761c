package pki

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"etcd-manager/internal/fsutil"
)

// kubeadmCA is kubeadm's one CA for etcd, which then stands for all three of ours. It also
// signs the API server's client certificate. That names no cluster, so no manager accepts it.
const kubeadmCA = "ca"

// useKubeadmCA replaces each CA that is needed.
func (a *Authority) useKubeadmCA() error {
	one := &ca{path: filepath.Join(a.dir, kubeadmCA)}
	for _, file := range []string{one.path + ".crt", one.path + ".key"} {
		if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s is missing, and the certificates of etcd and the managers are issued from it: copy it from another control-plane node, or from whoever keeps etcd's CA", file)
		}
	}
	for _, c := range []**ca{&a.managers, &a.peers, &a.clients} {
		if *c != nil {
			*c, a.all = one, []*ca{one}
		}
	}
	return nil
}

// renewable names the pairs in dir that Renew looks at. Any CA may be called "ca", so that
// one counts only beside the certificate that kubeadm makes for etcd's health checks.
func renewable(dir string) []string {
	if _, err := os.Stat(filepath.Join(dir, "healthcheck-client.crt")); err == nil {
		return append(pairNames(), kubeadmCA)
	}
	return pairNames()
}

// Fingerprint is short, public, and the same wherever etcd's peers have the same CA key. It needs Options.Etcd.
func (a *Authority) Fingerprint() string {
	return fmt.Sprintf("%.4x", sha256.Sum256(a.peers.last().signer.RawSubjectPublicKeyInfo))
}

// HostsOf lists the names and addresses of a certificate that ours is to replace. It fails
// unless that is from etcd's CA, since its clients would not trust ours. It needs Options.Etcd.
func (a *Authority) HostsOf(file string) (hosts []string, err error) {
	data, err := fsutil.ReadFile(file, fsutil.MaxKeyFile)
	if err != nil {
		return nil, err
	}
	chain, err := parseCerts(data)
	if err != nil {
		return nil, fmt.Errorf("%s %w", file, err)
	}
	if !a.clients.last().signed(chain[0]) {
		return nil, fmt.Errorf("%s is not signed by %s.key, which will sign its successor: issue it from that CA, and have etcd's clients trust that", file, a.clients.path)
	}
	for _, ip := range chain[0].IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return append(hosts, chain[0].DNSNames...), nil
}
