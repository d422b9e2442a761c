package daemon

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"os"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/controller/member"
	"etcd-manager/internal/model"
	"etcd-manager/internal/pki"
)

// kubeadmOf is nil unless the cluster's member was kubeadm's.
func kubeadmOf(c config.Cluster) *member.Kubeadm {
	if !c.Kubeadm() {
		return nil
	}
	return &member.Kubeadm{Name: c.KubeadmMember, Version: c.InitialSpec.EtcdVersion}
}

func inspect(c config.Cluster, dir string) (model.Contents, error) {
	if k := kubeadmOf(c); k != nil {
		return member.InspectKubeadm(dir, c.Name, *k)
	}
	return member.Inspect(dir, c.Name)
}

// checkTakeover fails unless kubeadm's member can be run in its place now. It only reads.
func (n *node) checkTakeover(ctx context.Context, p place) error {
	// A node that `kubeadm reset` has wiped must not join again with the CA that we remember.
	if _, err := pki.Load(n.cfg.PKI()); err != nil {
		return err
	}
	err := member.CheckVacant(ctx, p.dir, n.cfg.URLs(p.name, p.location.Address))
	if err == nil {
		err = kubeadmOf(n.cfg).CheckTakeover(ctx, p.dir, n.cfg.EtcdDir)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", p.dir, err)
	}
	return nil
}

// followMemberList looks for a manager beside each member that etcd lists, on our own port.
func (s *names) followMemberList(m *member.Member) {
	if !s.cfg.Kubeadm() {
		return
	}
	var peers []model.Peer
	for _, e := range m.ListedPeers() {
		for _, text := range e.PeerURLs {
			if u, err := url.Parse(text); err == nil {
				if address, err := netip.ParseAddr(u.Hostname()); err == nil {
					peers = append(peers, model.Peer{Name: e.Name, Endpoint: netip.AddrPortFrom(address, s.cfg.Port)})
				}
			}
		}
	}
	s.discovery.Listed(peers)
}

// manifestWarnings tells of a static pod that competes for the member.
func (n *node) manifestWarnings() []string {
	if !n.cfg.Kubeadm() {
		return nil
	}
	if _, err := os.Stat(n.daemon.OnHost(config.KubeadmManifest)); err != nil {
		return nil
	}
	return []string{"kubeadm's static pod takes the member back whenever etcd stops here: run `mv " + config.KubeadmManifest + " /etc/kubernetes/` on that node"}
}
