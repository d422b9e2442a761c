package kops

import (
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"etcd-manager/internal/kopsstate"
	"etcd-manager/internal/model"
	"etcd-manager/internal/pki"
	"etcd-manager/test/need"
)

// plain is an etcd that stands in for a member under kOps' etcd-manager.
type plain struct {
	name    model.Name
	address netip.Addr
	// dir is the volume as etcd sees it, and outside as the test does.
	dir, outside  string
	pki, releases string
}

// command issues certificates, and takes all else from the state file.
func (p plain) command(t *testing.T) []string {
	t.Helper()
	state, err := decodeState(filepath.Join(p.outside, "state"))
	need.NoError(t, err)
	i := slices.IndexFunc(state.Nodes, func(n kopsstate.Node) bool { return n.Name == p.name })
	if i < 0 {
		t.Fatalf("the state of %s lacks its node: %+v", p.name, state)
	}
	node := state.Nodes[i]
	peerURL, err := url.Parse(node.PeerURLs[0])
	need.NoError(t, err)
	authority, err := pki.Load(pki.Options{Dir: p.pki, Etcd: true})
	need.NoError(t, err)
	hosts := []string{peerURL.Hostname()}
	peer, serving, err := authority.Member(t.TempDir(), pki.Identity{Name: p.name, Address: p.address, PeerHosts: hosts, ClientHosts: hosts}).Start()
	need.NoError(t, err)
	return []string{
		filepath.Join(p.releases, "etcd-v"+state.EtcdVersion.String(), "etcd"),
		"--name=" + string(p.name), "--data-dir=" + filepath.Join(p.dir, "data", string(state.Token)), "--initial-cluster-state=existing",
		"--advertise-client-urls=" + strings.Join(node.ClientURLs, ","), "--initial-advertise-peer-urls=" + strings.Join(node.PeerURLs, ","),
		"--listen-client-urls=https://" + p.address.String() + ":4001", "--listen-peer-urls=https://" + p.address.String() + ":2380",
		"--client-cert-auth", "--cert-file=" + serving.Cert, "--key-file=" + serving.Key, "--trusted-ca-file=" + serving.CA,
		"--peer-client-cert-auth", "--peer-cert-file=" + peer.Cert, "--peer-key-file=" + peer.Key, "--peer-trusted-ca-file=" + peer.CA,
	}
}
